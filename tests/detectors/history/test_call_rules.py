"""loop-stop, the rules on reads and searches, and the rules that only count."""

import pytest

from loopbreak_detectors import Config
from tests.detectors.history.test_healthy import page
from tests.detectors.runs import Run, bash, call, edit, note, only, read


def literal(rule, **options):
    return Run(only(rule, **{"action": "block", "progress": False} | options))


def test_loop_stop_acts_by_default_on_reruns_with_only_reading_in_between():
    run = Run()
    for n in range(5):
        run.step(bash("npm test"), "1 failing")
        run.step(read(f"f{n}.js"), page(n * 100))
    assert run.log == [(9, "loop-stop", "block")]
    assert all(part in note(run.verdicts[-1]) for part in ("loop-stop", "npm test", "Only the user"))


def test_loop_stop_lets_a_changing_result_pass():
    run = Run()
    for n in range(10):
        run.step(bash("./migrate --one"), f"{10 - n} left")
    assert run.log == []


@pytest.mark.parametrize(
    ("between", "third_runs"),
    [
        (bash("git status"), False),
        (read("a.py"), False),
        (edit("docs/a.md", 1), False),
        (edit("src/a.py", 1), True),
        (bash("echo x > src/a.py"), True),
        (bash("npm install"), True),
    ],
)
def test_loop_stop_literally(between, third_runs):
    run = literal("loop-stop", limit=3, code_paths=["^src/"])
    assert all(run.step(made, str(n)) for n, made in enumerate((bash("make"), between, bash("make"))))
    assert run.step(bash("make")) is third_runs
    assert run.step(bash("make")) is False


@pytest.mark.parametrize(
    "command", ["git status", "cd d && ls", "cat a | grep x", "node --check a.js", "pwd"]
)
def test_loop_stop_exempts_read_only_commands(command):
    assert literal("loop-stop", limit=3).repeat(6, bash(command)).log == []


@pytest.mark.parametrize("command", ["echo x > f", "ls && make"])
def test_loop_stop_is_not_fooled_by_a_read_only_start(command):
    assert literal("loop-stop", limit=3).repeat(3, bash(command)).turns("block") == [3]


def test_file_scan_counts_only_reads_that_ran():
    run = literal("file_scan_loop", limit=20).repeat(2, read("a.py"), "Error: busy")
    for n in range(23):
        run.step(read("a.py", offset=n) if n % 2 else bash(f"head -n {n} ./a.py"), page(n * 50))
    assert run.turns("block") == [23, 24, 25]
    assert run.verdicts[-1].detection.details == {"toolName": "bash", "path": "a.py", "count": 20}
    assert run.step(read("b.py"))


def test_file_scan_by_default_notes_reads_that_show_nothing_new():
    run = Run().repeat(1, read("a.py"), page(0, 400))
    for n in range(14):
        run.step(read("a.py", offset=n), page(n))
        run.step(read(f"other{n}.py"), page(1000 + n * 50))
    assert run.log == [(22, "file_scan_loop", "advise")]


def test_rereads_literally():
    run = literal("redundant_reread", window=10, ratio=0.4)
    assert all(run.step(read(path)) for path in "abcdefabc")
    assert not run.step(read("d"))
    assert not run.step(read("d"))
    assert run.verdicts[-1].detection.details == {"toolName": "read", "path": "d", "count": 4, "window": 10}
    assert run.step(read("g"))
    assert run.step(read("d")), "the window starts empty again"


def test_paging_and_reading_after_an_edit_are_no_rereads():
    run = literal("redundant_reread", window=10, ratio=0.4)
    for n in range(12):
        run.step(read("a", offset=n))
    for n in range(12):
        run.step(edit("b", n))
        run.step(read("b"))
    assert run.log == []


def test_rereads_by_default():
    run = Run()
    for n in range(14):
        run.step(read("abc"[n % 3]), page(n % 3 * 100))
        run.step(call("get_record", id=n), f"record {n}")
    assert run.log[0] == (21, "redundant_reread", "advise")


def test_search_spiral_literally():
    run = literal("search_spiral", limit=3)
    assert run.step(call("grep", pattern="x", path="a"), "a:1:x")
    assert run.step(bash("rg x b"))
    assert run.step(call("grep", pattern="x", path="a", glob="*.py"))
    assert run.step(call("grep", pattern="y", path="c"))
    assert not run.step(call("search", query="x"))
    assert run.verdicts[-1].detection.details == {"toolName": "search", "pattern": "x", "paths": 3}


def test_a_fruitless_search_spiral_gets_one_note_by_default():
    run = Run()
    for n in range(12):
        run.step(bash(f"grep -rn loadUser pkg{n}"), "Exit code 1")
    assert run.log == [(6, "search_spiral", "advise")]


def counting(rule, **options):
    return Run(only(rule, **{"action": "advise"} | options))


@pytest.mark.parametrize(
    ("tool", "failures", "expected"),
    [("a", 0, 5), ("read_file", 0, 7), ("a", 2, 5), ("a", 3, 2), ("read_file", 3, 3)],
)
def test_identical_calls_with_the_bonus_and_the_halving(tool, failures, expected):
    run = counting("identical_calls")
    for n in range(failures):
        run.step(call("other", n=n), "Error: no")
    for n in range(9):
        run.step(call(tool), str(n))
    assert run.turns("advise") == [failures + expected]


@pytest.mark.parametrize(("tool", "expected"), [("a", 10), ("web_search", 12)])
def test_one_tool_in_a_row(tool, expected):
    run = counting("same_tool")
    for n in range(15):
        run.step(call(tool, n=n), str(n))
    assert run.turns("advise") == [expected]


def test_failing_calls_and_old_failures():
    run = counting("failing_calls")
    for n in range(14):
        run.step(call(f"t{n}"), "ok" if n == 8 else f"Error: cause {n}")
    assert run.turns("advise") == [8, 13]


def test_a_counting_rule_can_block():
    run = counting("identical_calls", action="block").repeat(6, call("a"))
    assert (run.turns("advise"), run.turns("block")) == ([5], [6])


@pytest.mark.parametrize(
    ("cap", "batch", "result", "last"),
    [("calls", 4, "ok", 25), ("failures", 1, "Error: no", 25), ("steps", 1, "ok", 50)],
)
def test_caps_halt_but_let_an_answer_through(cap, batch, result, last):
    run = Run(only("caps", action="block"))
    for n in range(last + 1):
        run.step([call("a", n=n, part=part) for part in range(batch)], result)
    assert run.log == [(last + 1, "caps", "halt")]
    assert run.verdicts[-1].detection.details["cap"] == cap
    assert run.say("That is as far as I got.", "Now look at the other module.")
    assert run.step(call("a"))


@pytest.mark.parametrize(
    ("rule", "off"),
    [
        ("loop-stop", "limit"),
        ("file_scan_loop", "limit"),
        ("search_spiral", "limit"),
        ("redundant_reread", "window"),
    ],
)
def test_zero_turns_a_rule_off(rule, off):
    def play(run):
        for n in range(25):
            run.step([bash("make"), read("a"), call("grep", pattern="x", path=f"d{n}")])
        return run.log

    assert play(literal(rule))
    assert not play(literal(rule, **{off: 0}))


def test_counting_rules_are_off_by_default():
    assert not any(map(Config().enabled, ("identical_calls", "failing_calls", "same_tool", "caps")))
