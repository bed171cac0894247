import itertools

import pytest

from loopbreak_detectors import Config
from tests.detectors.history.test_healthy import page
from tests.detectors.runs import Run, bash, call, edit, read

FLAGS = [
    "",
    "-f",
    "-f -v",
    "-v --force",
    "--force --no-cache",
    "-f --no-cache",
    "--all",
    "-a -v",
    "-q",
    "-qf",
]
STATUSES = [
    f"The {a} is {b}." for a, b in itertools.product(("fix", "change", "patch"), ("done", "in", "ready"))
]
QUERIES = [" ".join(each) for each in itertools.permutations(("retry", "limit", "setting", "where"), 3)]
STALLS = {
    "one error": lambda n: (call("sum", numbers=str(list(range(n)))), '{"error": "not a list"}'),
    "failing edits": lambda n: (edit("a.py", n), "Error: the old text was not found"),
    "flags": lambda n: (bash(f"./deploy prod {FLAGS[n % 10]}"), "nothing to deploy"),
    "stages": lambda n: (bash("cat a b c d | sort" + " | uniq" * n), "2"),
    "queries": lambda n: (call("search", query=QUERIES[n]), "No results."),
    "same hits": lambda n: (call("grep", pattern=QUERIES[n].replace(" ", "|")), page(0)),
    "reports": lambda n: (
        call("report", status=(STATUSES[:3] + STATUSES[3::3] + STATUSES[4:])[n % 9]),
        "Saved.",
    ),
    "echo": lambda n: (bash(f"echo 'Almost done {n}'"), f"Almost done {n}"),
    "comments": lambda n: (bash(f"# Thinking, part {n}\ntrue {n}"), ""),
}


@pytest.mark.parametrize("name", STALLS)
def test_varying_calls_get_a_note_and_then_a_block(name):
    run = Run()
    for n in range(24):
        run.step(*STALLS[name](n))
    assert run.log[0][1:] == ("same_failure" if name == "failing edits" else "no_progress", "advise")
    assert run.log[0][0] + 1 < run.turns("block")[0]


def test_sweeping_one_file_again():
    run = Run().repeat(1, read("a.py"), page(0, 400))
    for n in range(12):
        run.step(read("a.py", offset=n * 30), page(n * 30))
    assert run.log[0] == (6, "old_ground", "advise")
    assert run.turns("block") == [], "a new range may have new lines"
    assert not run.step(read("a.py", offset=30))


def test_a_change_of_approach_is_not_blocked():
    run = Run()
    while run.turn < 24 and not run.turns("block"):
        run.step(*STALLS["flags"](run.turn))
    assert run.turns("block")
    assert "nothing to deploy" in run.verdicts[-1].detection.values["result"]
    assert run.step(bash("git log -3"), "abc")


def test_a_stray_new_result_does_not_hide_a_stall():
    run = Run(Config({"no_progress": {"block_after": 10}}))
    for n in range(30):
        run.step(*(STALLS["echo"](n) if n % 9 else (call("lookup", id=n), f"record {n}")))
    assert run.turns("block")[0] == 18


def test_weak_evidence_earns_a_note_and_never_a_block():
    run = Run()
    for n in range(80):
        run.step(call("grep", pattern=f"name{n}"), "No matches found")
    assert [entry[1:] for entry in run.log] == [("no_progress", "advise")]
    assert run.log[0][0] >= 20
