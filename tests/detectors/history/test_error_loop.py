import pytest

from loopbreak_detectors import Config, ConfigError
from tests.detectors import formats
from tests.detectors.runs import Run, bash, call, edit, note, only, read

LITERAL = {"progress": False, "nudge": 2, "redirect": 3, "switch": 4, "consult": 5, "block_edits": 3}


def literal(**options):
    return only("error_loop", **LITERAL | {"stale_minutes": 5} | options)


def error(name="x", line=1):
    return f"src/a.ts({line},5): error TS2304: Cannot find name '{name}'.\nExit code 2"


def attempt(run, result=None, path="/w/src/a.ts", check=None):
    run.step(edit(path, run.turn), "Edited.")
    run.step(check or bash("tsc"), error(line=run.turn) if result is None else result)


def notes(run):
    return [verdict for verdict in run.verdicts if verdict.action == "advise"]


def kinds(run):
    return [(each.detection.details["kind"], each.detection.details["count"]) for each in notes(run)]


@pytest.mark.parametrize("agent", [each for each in formats.AGENTS if each is not formats.openai_agents])
def test_the_four_tiers_act_by_default(agent):
    run = Run()
    for n in range(8):
        run.step(edit("src/a.ts", n), "Edited.")
        formats.run(run, agent, "npx tsc", f"src/a.ts({n},5): error TS2304: Cannot find name 'x'.", 2)
    assert kinds(run) == [("nudge", 3), ("redirect", 4), ("switch", 5), ("consult", 6)]
    assert len({each.detection.incident for each in notes(run)}) == 1
    assert not run.step(edit("src/a.ts", "again"))
    run.step(read("src/types.ts"), "declare const y")
    assert run.step(edit("src/a.ts", "y"))


def test_each_tier_lists_what_was_tried_and_asks_for_its_effect():
    run = Run()
    for _ in range(6):
        attempt(run)
    for verdict in notes(run):
        assert all(part in note(verdict) for part in ("TS2304", '"new": "2"', "/w/src/a.ts ("))
        assert verdict.detection.effects.recall == verdict.detection.details["fingerprint"]
        assert "TS2304" not in verdict.detection.summary + str(verdict.detection.details)
    effects = [each.detection.effects for each in notes(run)]
    assert [(each.switch, bool(each.consult)) for each in effects] == [
        (0, False),
        (0, False),
        (120, False),
        (0, True),
    ]
    assert "TS2304" in effects[3].consult


def test_each_tier_can_name_its_model():
    run = Run(
        Config({"error_loop": {f"{tier}_model": tier for tier in ("nudge", "redirect", "switch", "consult")}})
    )
    for _ in range(6):
        attempt(run)
    effects = [(each.detection.effects.model, each.detection.effects.switch) for each in notes(run)]
    assert effects == [("nudge", 120), ("redirect", 120), ("switch", 120), ("consult", 0)]


def test_a_cleared_error_is_announced_and_its_edit_is_kept_for_another_conversation():
    run, later = Run(), Run()
    for _ in range(3):
        attempt(run)
        attempt(later, error(line=70).replace("src/a.ts", "lib/b.ts"), "lib/b.ts")
    run.step(edit("src/a.ts", "import x"), "Edited.")
    run.step(bash("tsc"), "")
    fingerprint, fix = notes(run)[-1].detection.effects.learn
    assert kinds(run) == [("nudge", 3), ("cleared", 3)]
    assert "import x" in fix
    assert "tsc" not in fix
    assert notes(later)[0].detection.effects.recall == fingerprint


def test_a_quick_fix_is_learned_without_a_word():
    run = Run()
    for result in (None, None, "Found 0 errors."):
        attempt(run, result)
    assert run.log == []
    assert run.verdicts[-1].detection.effects.learn


def test_healthy_work_writes_no_marks():
    run = Run()
    for n in range(20):
        attempt(run, error(f"name{n}") if n % 3 else "")
    assert run.marks == []


def test_another_check_that_passes_does_not_clear_the_error():
    run = Run()
    for _ in range(3):
        attempt(run)
        run.step(bash("eslint ."), "")
    assert kinds(run) == [("nudge", 3)]


@pytest.mark.parametrize(
    ("check", "result", "options"),
    [
        (call("lsp_diagnostics", filePath="src/a.ts"), "error[ts] (2304) at 3:1: Cannot find name 'x'.", {}),
        (bash("python repro.py"), "Traceback (most recent call last):\nKeyError: 'x'", {}),
        (bash("./verify"), "mismatch in table 3\nExit code 1", {"build_commands": [r"^\./verify"]}),
    ],
)
def test_what_is_watched(check, result, options):
    run = Run(Config({"error_loop": options}))
    for _ in range(4):
        attempt(run, result, check=check)
    assert kinds(run)[0] == ("nudge", 3)


def test_an_unknown_command_without_error_words_is_not_watched():
    run = Run()
    for _ in range(6):
        attempt(run, "mismatch in table 3\nExit code 1", check=bash("./verify"))
    assert {rule for _, rule, _ in run.log} == {"same_failure"}


def test_diagnostics_that_come_with_an_edit():
    run = Run()
    for n in range(4):
        found = f'LSP errors detected:\n<diagnostics file="a.ts">\nERROR [{n}:1] No x.\n</diagnostics>'
        run.step(edit("a.ts", n), f"Edit applied successfully.\n\n{found}")
    run.step(edit("a.ts", "fixed"), "Edit applied successfully.")
    assert kinds(run) == [("nudge", 3), ("redirect", 4), ("cleared", 4)]


@pytest.mark.parametrize("config", [Config(), literal()])
def test_ping_pong(config):
    run = Run(config)
    for n in range(9):
        attempt(run, error("ab"[n % 2]))
    assert run.log == [(10, "error_loop", "advise")]
    assert kinds(run) == [("ping_pong", 3)]
    assert all(name in note(notes(run)[0]) for name in ("'a'", "'b'"))


def test_literally_cooldowns_keep_it_quiet_while_it_counts():
    run = Run(literal()).repeat(5, bash("tsc"), error())
    assert kinds(run) == [("nudge", 2), ("redirect", 3), ("switch", 4)]
    for seconds in (119, 2, 179, 2):
        run.now += seconds
        run.step(bash("tsc"), error())
    assert kinds(run)[3:] == [("consult", 7), ("consult", 9)]


@pytest.mark.parametrize(("pause", "expected"), [(299, [2, 3, 4]), (301, [2, 2])])
def test_a_long_pause_starts_the_count_again(pause, expected):
    run = Run(literal()).repeat(2, bash("tsc"), error())
    run.now += pause
    run.repeat(2, bash("tsc"), error())
    assert [count for _, count in kinds(run)] == expected


def test_literally_only_the_failing_file_is_blocked_and_not_for_ever():
    run = Run(literal())
    for _ in range(3):
        attempt(run)
    assert not run.step(edit("src/a.ts", "x"))
    assert not run.step(bash("sed -i s/a/b/ /w/src/a.ts"))
    assert run.verdicts[-1].detection.details["path"] == "/w/src/a.ts"
    assert run.step(edit("src/data.ts", "x"))
    run.now += 301
    assert run.step(edit("src/a.ts", "x"))


def test_a_different_error_lifts_the_block():
    run = Run(literal()).repeat(3, bash("tsc"), error()).repeat(1, bash("tsc"), error("y"))
    assert run.step(edit("src/a.ts", "x"))


def test_the_tiers_work_without_marks():
    run = Run(keeps_marks=False)
    for _ in range(6):
        attempt(run)
    assert [kind for kind, _ in kinds(run)] == ["nudge", "redirect", "switch", "consult"]


def test_a_bad_pattern_is_named():
    with pytest.raises(ConfigError, match=r"error_loop.*build_commands.*'\('"):
        Config({"error_loop": {"build_commands": ["("]}})


def test_an_error_that_returns_after_clearing_is_a_new_incident():
    run = Run(literal())
    for result in (error(), error(), "", error(), error()):
        run.step(bash("tsc"), result)
    assert kinds(run) == [("nudge", 2), ("cleared", 2), ("nudge", 2)]
