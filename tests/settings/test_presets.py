"""Each preset acts at the numbers that its tool documents."""

import hashlib
import json

import pytest

from loopbreak.policy.simulate import simulate
from loopbreak.settings.load import load_settings
from loopbreak.settings.presets import PRESETS
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import Call, Message
from loopbreak_detectors.config import all_rules
from loopbreak_detectors.options import levels
from loopbreak_detectors.stream.watcher import scan

OWN_RULES = {
    "pi": "thinking_loop output_loop semantic_loop output_semantic_loop stagnation rederived_reasoning "
    "tool_loop file_scan_loop search_spiral redundant_reread",
    "tota": "identical_calls failing_calls same_tool no_action text_repeat caps",
    "dsh": "chunk_loop whitespace_loop thinking_loop output_loop thinking_phrase_loop output_phrase_loop "
    "thinking_stall",
    "rabadon": "loop-stop",
    "linter": "error_loop",
}
ERROR = "src/app.ts(3,7): error TS2304: Cannot find name 'foo'.\n\nCommand exited with code 2"


def profile(preset, **flags):
    return Profiles(load_settings({"preset": preset, **flags}, environ={})).get()


def words(length, seed=0):
    """Text that never repeats."""
    digests = (hashlib.md5(f"{seed} {n}".encode()).hexdigest() for n in range(length // 9 + 1))
    return " ".join(each[:8].translate(str.maketrans("0123456789", "ghiklmnopr")) for each in digests)[
        :length
    ]


def cut(preset, text, channel="content"):
    return next((found.rule for found in scan(text, channel, config=profile(preset).config)), None)


def step(tool, result=None, text="", reasoning="", failed=False, **arguments):
    return tool, arguments, result, text, reasoning, failed


def verdicts(preset, steps, **flags):
    """(turn, rule, action, message) of each verdict. A step is one call, or a reply that makes none."""
    messages = [Message("user", "Make the build pass.")]
    for n, each in enumerate(steps):
        if isinstance(each, Message):
            messages += [each, Message("user", "continue")]
            continue
        tool, arguments, result, text, reasoning, failed = each
        messages.append(Message("assistant", text, reasoning, (Call(tool, json.dumps(arguments), f"c{n}"),)))
        messages.append(Message("tool", result or words(60, n), call_id=f"c{n}", is_error=failed))
    found = simulate([*messages, Message("assistant", "Done.")], profile(preset, **flags).config)
    rows = [((at + 1) // 2, each.detection.rule, each.action, each.detection.message) for at, each in found]
    return [row for row in rows if row[2] != "remember"]


def first(preset, steps, **flags):
    return next((row[:3] for row in verdicts(preset, steps, **flags)), None)


def bash(command, result=None, **more):
    return step("bash", result, command=command, **more)


def edit(n, path="src/app.ts"):
    return step("edit", "Edited.", path=path, oldText=f"a{n}", newText=f"b{n}")


def varied(count, **more):
    """Calls that differ in tool, arguments and result."""
    return [step(f"tool_{n % 7}", item=words(20, n), **more) for n in range(count)]


@pytest.mark.parametrize("preset", PRESETS)
def test_only_the_tools_own_rules_are_on(preset):
    config = profile(preset).config
    assert {id for id in all_rules() if config.enabled(id)} == set(OWN_RULES[preset].split())


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_pins_what_our_defaults_would_change(preset):
    settings = load_settings({"preset": preset}, environ={})
    for id in OWN_RULES[preset].split():
        fields = all_rules()[id].fields
        moving = {name for name, field in fields.items() if levels(field)}
        ours = set(fields) & {"context", "progress"}
        assert moving | ours <= set(settings.rules[id]), id


@pytest.mark.parametrize(
    ("channel", "rule", "window"), [("reasoning", "thinking_loop", 80), ("content", "output_loop", 100)]
)
def test_pi_cuts_two_copies_of_a_block_within_its_windows(channel, rule, window):
    def twice(length):
        # It looks at every 50th character, so the text ends on one.
        return words(500 - 2 * length % 50 - 1, "start") + "|" + words(length) * 2

    assert [cut("pi", twice(n), channel) for n in (window - 1, window, 4000, 4001)] == [
        None,
        rule,
        rule,
        None,
    ]


@pytest.mark.parametrize(
    ("channel", "rule"), [("reasoning", "semantic_loop"), ("content", "output_semantic_loop")]
)
def test_pi_cuts_the_third_paragraph_with_one_fingerprint(channel, rule):
    def text(count, shared, rest=40):
        return "".join(
            f"{words(shared)}{str(n) * bool(rest)}{words(rest, n + 1)}\n\n{words(90, -n - 1)}\n\n"
            for n in range(count)
        )

    assert [cut("pi", each, channel) for each in (text(2, 60), text(3, 59), text(3, 60))] == [
        None,
        None,
        rule,
    ]
    assert [cut("pi", text(3, length, 0), channel) for length in (39, 40)] == [None, rule]


def test_pi_blocks_a_repeated_call_or_sequence():
    a, b = bash("make"), bash("make test")
    assert first("pi", [a, a]) == (2, "tool_loop", "block")
    assert first("pi", [a, b, a, b]) == (4, "tool_loop", "block")
    assert first("pi", [a, b, a]) is None
    assert first("pi", [a, a], rules={"tool_loop": {"exempt": "Bash,run_tests"}}) is None
    assert first("pi", [a, a], rules={"tool_loop": {"ban": 0}}) is None
    banned = verdicts("pi", [a, a, b, a], rules={"tool_loop": {"ban": 2}})
    assert ([row[0] for row in verdicts("pi", [a, a, b, a])], [row[0] for row in banned]) == ([2], [2, 4])


def test_pi_blocks_reads_and_searches():
    reads = [step("read", path="a.py", offset=n * 50, limit=50) for n in range(40)]
    assert first("pi", reads) == (21, "file_scan_loop", "block")
    assert first("pi", reads, rules={"file_scan_loop": {"limit": 30}})[0] == 31
    assert first("pi", [step("grep", pattern="x", path=f"d{n}") for n in range(5)]) == (
        3,
        "search_spiral",
        "block",
    )
    rereads = [step("read", path=f"{name}.py") for name in "abcdefcadb"]
    assert first("pi", rereads) == (10, "redundant_reread", "block")


def test_pi_sees_stagnation_then_rederived_reasoning():
    found = verdicts("pi", varied(6, reasoning=words(400)))
    assert [(row[0], row[3]) for row in found] == [
        (4, "MSG_STAGNATION"),
        (5, "MSG_REDERIVED"),
        (6, "MSG_STUCK"),
    ]
    assert profile("pi").behaviour.retry.consecutive_limit == 2


@pytest.mark.parametrize(("tool", "bonus"), [("lookup", 0), ("read_file", 2), ("web_search", 2)])
def test_tota_warns_of_identical_calls_and_one_tool(tool, bonus):
    assert first("tota", [step(tool, path="a")] * 15) == (5 + bonus, "identical_calls", "advise")
    assert first("tota", [step(tool, path=f"a{n}") for n in range(15)]) == (10 + bonus, "same_tool", "advise")


def test_tota_warns_of_failures_and_halves_after_three():
    assert first("tota", varied(12, failed=True)) == (8, "failing_calls", "advise")
    same = [step("lookup", path=f"a{n}") for n in range(12)]
    assert first("tota", varied(2, failed=True) + same) == (2 + 10, "same_tool", "advise")
    assert first("tota", varied(3, failed=True) + same) == (3 + 5, "same_tool", "advise")


def test_tota_sees_repeated_text_and_no_action():
    assert first("tota", varied(5, text="Let me look at this again.")) == (3, "text_repeat", "advise")
    found = verdicts("tota", [Message("assistant", words(80, n)) for n in range(11)])
    assert [row[:3] for row in found[:2]] == [(10, "no_action", "advise"), (11, "no_action", "halt")]


def test_tota_stops_at_its_caps():
    assert first("tota", varied(60)) == (51, "caps", "halt")
    assert first("tota", varied(110), rules={"caps": {"steps": 0}}) == (101, "caps", "halt")
    found = verdicts("tota", varied(30, failed=True))
    assert next(row[0] for row in found if row[1] == "caps") == 26


def test_dsh_cuts_cycles_and_does_not_retry():
    phrase = "Good. Execute. Good. "
    assert [cut("dsh", phrase * n, "reasoning") for n in (24, 26)] == [None, "thinking_loop"]
    assert [cut("dsh", phrase * n) for n in (12, 14)] == [None, "output_loop"]
    assert [cut("dsh", words(n) * 3) for n in (512, 513)] == ["output_loop", None]
    assert [cut("dsh", "ok " * n) for n in (59, 70)] == [None, "chunk_loop"]
    assert profile("dsh").behaviour.retry.budget == 0


@pytest.mark.parametrize(
    ("channel", "rule"), [("reasoning", "thinking_phrase_loop"), ("content", "output_phrase_loop")]
)
def test_dsh_cuts_a_shuffled_pool_but_spares_quoted_code(channel, rule):
    def pool(lines):
        return "".join(words(40, hashlib.md5(bytes([n])).digest()[0] % 8) + "\n" for n in range(lines))

    assert [cut("dsh", pool(n), channel) for n in (50, 56)] == [None, rule]
    assert cut("dsh", "".join(words(40, n) + "\n" for n in range(60)) * 3, channel) is None


def test_dsh_steers_after_three_stalled_calls_and_at_most_four_times():
    def idle(length, count):
        return [Message("assistant", reasoning=words(length, n)) for n in range(count)]

    assert [row[:3] for row in verdicts("dsh", idle(2048, 18))] == [
        (turn, "thinking_stall", "advise") for turn in (3, 6, 9, 12)
    ]
    assert first("dsh", idle(2047, 6)) is None
    assert verdicts("dsh", varied(4, reasoning=words(2100)))[0][::3] == (4, "MSG_REPEATED_MATERIAL")


def test_rabadon_refuses_the_third_run_with_no_code_change():
    test = bash("npm test")
    assert first("rabadon", [test] * 3) == (3, "loop-stop", "block")
    assert first("rabadon", [test, bash("ls"), test, bash("git status"), test]) == (5, "loop-stop", "block")
    assert first("rabadon", [test, test, edit(1), test, test]) is None
    assert first("rabadon", [test] * 3, rules={"loop-stop": {"action": "off"}}) is None


@pytest.mark.parametrize("command", ["git status", "ls", "cat a", "grep x a", "find . -name a"])
def test_rabadon_exempts_read_only_commands(command):
    assert first("rabadon", [bash(command, "same")] * 5) is None


def test_the_linter_has_four_tiers():
    # A replay has no clock, so the quiet after tier 3 would never end.
    found = verdicts("linter", [bash("tsc", ERROR)] * 5, rules={"error_loop": {"cooldown_minutes": 0}})
    tiers = [f"MSG_ERROR_{name}" for name in ("NUDGE", "REDIRECT", "SWITCH", "CONSULT")]
    assert [(row[0], row[3]) for row in found] == list(zip((2, 3, 4, 5), tiers, strict=True))
    options = profile("linter").config.options("error_loop")
    assert (options.stale_minutes, options.cooldown_minutes, options.consult_cooldown_minutes) == (5, 2, 3)


def test_the_linter_blocks_edits_sees_ping_pong_and_says_when_an_error_clears():
    fails, other = (
        bash("tsc", ERROR),
        bash("tsc", ERROR.replace("TS2304: Cannot find name", "TS2322: Bad type")),
    )
    found = verdicts("linter", [fails, edit(1), fails, edit(2), fails, edit(3)])
    assert [row[0] for row in found if row[2] == "block"] == [6]
    assert verdicts("linter", [fails, other] * 3)[0][::3] == (5, "MSG_ERROR_PING_PONG")
    found = verdicts("linter", [fails, edit(1), fails, edit(2), bash("tsc", "Found 0 errors.")])
    assert found[-1][::3] == (5, "MSG_ERROR_CLEARED")
