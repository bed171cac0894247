"""Repetitive work that must go through the default rules untouched."""

import json
import random

import pytest

from loopbreak_detectors import Call, Message
from tests.detectors import formats
from tests.detectors.runs import Run, bash, call, edit, read

NAMES = [f"{a}{b}" for a in ("re", "con", "sub", "pre", "ex") for b in ("port", "tract", "vert", "fix")]


def page(start, count=40):
    return "\n".join(f"{n}\tvalue_{n} = compute({n})" for n in range(start, start + count))


@pytest.mark.parametrize(
    ("made", "result"),
    [
        (bash("sleep 30 && tail -3 build.log"), "Compiling core"),
        (bash("sleep 5; curl -s localhost/health"), "curl: (7) Connection refused\nExit code 7"),
        (bash("gh run view 12"), "Status: in_progress"),
        (bash("kubectl get pods"), "web-1  0/1  ContainerCreating"),
        (
            call("write_stdin", session_id=3, chars=""),
            "Chunk ID: a1\nProcess running with session ID 3\nOutput:",
        ),
        (
            Call("exec", 'text(await tools.write_stdin({session_id: 3, chars: ""}))'),
            "Script completed\nOutput:",
        ),
        (call("wait", cell_id="2"), "Script running with cell ID 2"),
        (call("wait_agent", targets=["a"]), '{"timed_out": true}'),
        (call("BashOutput", bash_id="1"), ""),
        (call("get_export", id=1), '{"status": "running"}'),
        (call("job_status", id=1), "PENDING"),
        (call("get_operation_status", id=1), '{"done": false}'),
        (call("press_key", key="Down"), "Key sent."),
    ],
    ids=lambda value: value.name if isinstance(value, Call) else "",
)
def test_polling(made, result):
    assert Run().repeat(30, made, result, text="Checking on it once more.", reasoning="Not yet.").log == []


def test_polling_with_the_pause_in_its_own_call():
    run = Run()
    for _ in range(15):
        run.step(bash("sleep 10"), "")
        run.step(bash("./probe"), "Exit code 1\nError: not up")
    assert run.log == []


def test_polling_that_the_model_or_the_user_announces():
    assert Run().repeat(20, read("build.log"), "linking", text="Still building, I will look again.").log == []
    assert (
        Run(task="Keep checking the inbox until the reply arrives.").repeat(20, call("inbox"), "[]").log == []
    )


def test_paging():
    run = Run()
    for n in range(60):
        run.step(read("big.py", offset=n * 30), page(n * 30) + f"\n[Showing lines {n * 30}-{n * 30 + 40}]")
    for n in range(60):
        run.step(bash(f"sed -n '{n * 40},{n * 40 + 39}p' other.py"), page(9000 + n * 40))
    for n in range(60):
        run.step(call("next_page"), json.dumps({"ids": [n, n + 1]}), text="Reading the next part.")
    assert run.log == []


@pytest.mark.parametrize("agent", formats.AGENTS[:5])
def test_edit_and_test_while_failures_fall(agent):
    run = Run()
    for n in range(40):
        run.step(edit("a.py", n), "Edited.")
        formats.run(run, agent, "pytest", f"E   assert x\n{20 - n // 2} failed in 0.{n}s", 1)
    assert run.log == []


def test_a_test_that_stays_red_through_a_refactoring():
    run = Run()
    for name in NAMES:
        run.step(edit(f"{name}.py", "Money"), "Edited.")
        run.step(bash("pytest"), "Exit code 2\ntests/conftest.py:3: ImportError: cannot import name 'Money'")
    assert run.log == []


def test_two_hundred_steps_with_the_same_checks_after_each_edit():
    run = Run()
    for n in range(34):
        run.step(read("a.py"), page(n))
        run.step(bash(f"sed -i 's/v{n}/w{n}/' a.py"), "")
        for command, output in (
            ("ruff check", "ok"),
            ("mypy", "Success"),
            ("pytest", "9 passed"),
            ("git status", "M"),
        ):
            run.step(
                bash(command), output, text="Now the usual checks.", reasoning="Check the work as before."
            )
    assert run.turn > 200
    assert run.log == []


@pytest.mark.parametrize(
    ("make", "result"),
    [
        (
            lambda name: call("send_email", to=f"{name}@example.com", body="Your invoice is ready now"),
            "Sent.",
        ),
        (lambda name: call("add_todo", text=f"buy some {name} at the shop"), "ok"),
        (lambda name: call("check_stock", sku=name), '{"in_stock": true}'),
        (lambda name: call("set_cell", row=NAMES.index(name) // 4, column=NAMES.index(name) % 4), "ok"),
        (lambda name: bash(f"sudo systemctl restart --no-block {name}"), ""),
        (lambda name: bash(f"mkdir -p build/out/{name}"), ""),
        (lambda name: bash("npm install", workdir=name), "up to date"),
        (lambda name: bash(f"./simulate --fast --seed-{NAMES.index(name)}"), "stable"),
        (lambda name: bash(f"pytest -q tests/test_{name}.py"), "1 passed in 0.1s"),
        (lambda name: call("grep", pattern=name, path="src"), "No matches found"),
        (lambda name: edit("a.py", name), "Edited."),
        (lambda name: call("think", thought=f"Now consider the {name} case."), "Noted."),
        (lambda name: call("journal", explanation=name), "Noted."),
    ],
)
def test_a_batch_of_items_with_one_reply(make, result):
    run = Run()
    for name in NAMES:
        run.step(make(name), result, text="On to the next one.")
    assert run.log == []


def test_a_queue_with_several_fixed_steps_for_each_item():
    run = Run()
    for n in range(20):
        run.step(call("next_item"), f"item {n}")
        for name in ("open", "approve", "archive", "confirm", "close"):
            run.step(call(name))
    assert run.log == []


def test_a_search_that_finds_something_in_each_place():
    run = Run()
    for name in NAMES:
        run.step(call("grep", pattern="TODO", path=name), f"{name}/a.py:1: TODO")
    assert run.log == []


def test_agents_that_share_a_transcript():
    run = Run()
    for made, result in ((read("GUIDE.md"), page(0)), (bash("npm test"), "142 passing")):
        for n in range(12):
            run.step(made, result, name=f"worker_{n}")
    assert run.log == []


@pytest.mark.parametrize(
    "prompt", ["Look at the queue and report to me.", "[heartbeat] Continue monitoring."]
)
def test_a_recurring_prompt(prompt):
    run = Run(task=prompt)
    for _ in range(12):
        run.step(call("queue"), "[]")
        run.say("Nothing urgent.", prompt)
    assert run.log == []


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (lambda n: "pong", "ping"),
        (lambda n: "HEARTBEAT_OK", "Read HEARTBEAT.md and reply HEARTBEAT_OK if nothing needs attention."),
        (lambda n: "Paris.", "What is the capital of France?"),
        (lambda n: f"Shall I remove {NAMES[n]}?", "yes"),
        (lambda n: f"Chapter {n}. " + " ".join(f"{NAMES[n]}{name}" for name in NAMES), "continue"),
    ],
)
@pytest.mark.parametrize("has_called", [False, True])
def test_conversation(reply, answer, has_called):
    run = Run(system="Be helpful.").repeat(has_called, read("notes.md"))
    for n in range(15):
        run.say(reply(n), answer)
    assert run.log == []


def test_changing_screenshots():
    run = Run()
    for n in range(20):
        reply = Message("assistant", calls=(call("screenshot"),))
        run.hidden_turn(reply, Message("tool", "Attached."), Message("user", media=(str(n),)))
        run.step(call("click", x=5, y=5))
    assert run.log == []


@pytest.mark.parametrize("line", ["line {n}: fine", "{n}\t0,0,0", "lines {n}-{n} of the ledger"])
def test_paging_through_lines_that_are_alike_or_speak_of_lines(line):
    run = Run()
    for start in range(0, 800, 20):
        run.step(read("a.txt", offset=start), "\n".join(line.format(n=n) for n in range(start, start + 20)))
    assert run.log == []


def test_results_that_come_in_no_order_are_news_and_those_that_cycle_are_not():
    rng, dice, cycle = random.Random(1), Run(), Run()
    for turn in range(60):
        dice.step(call("roll_die"), str(rng.randint(1, 6)))
        cycle.step(call("turn_dial"), f"position {turn % 3}")
    assert dice.turns("block") == [] and cycle.turns("block")[0] <= 3 * 13


def test_different_files_with_the_same_text():
    run = Run()
    for name in NAMES[:15]:
        run.step(read(f"{name}/LICENSE"), "Permission is granted to use this package. " * 10)
    assert run.log == []


def test_a_survey_of_files_that_are_missing_is_never_blocked():
    run = Run()
    for name in NAMES:
        run.step(read(f"{name}/config.yml"), "Error: file not found")
    assert run.turns("block") == []


def test_reading_a_log_between_sleeps():
    run = Run()
    for _ in range(12):
        run.step(bash("sleep 30"), "")
        run.step(bash("tail -n 3 build.log"), "Compiling core")
    assert run.log == []


def listing(name):
    return "\n".join(f"{name} has the entry {each}, with a few words on it" for each in NAMES[:8])


def errors_from(first):
    return "Exit code 1\n" + "\n".join(
        f"a.py:{n}: error: {NAMES[n % 20]} is untyped" for n in range(first, 40)
    )


CYCLES = {
    "long checks that stay the same": lambda n: [
        (edit("a.py", n), "Edited."),
        *((bash(each), listing(each)) for each in ("ruff check", "mypy", "pytest", "git status")),
    ],
    "a list that is gone back to": lambda n: [
        (call("click", text=NAMES[n]), listing(NAMES[n])),
        *((call(each), listing("list")) for each in ("go_back", "snapshot")),
    ],
    "an edit that misses and is mended": lambda n: [
        (edit("a.py", NAMES[n]), "Error: the old text was not found"),
        (read("a.py", offset=n), listing(n)),
        (edit("a.py", NAMES[n].upper()), "Edited."),
    ],
    "many errors that grow fewer": lambda n: [
        (edit("a.py", n), "Edited."),
        (bash("./check"), errors_from(n)),
    ],
    "a bisection": lambda n: [
        (bash("pytest -q"), "Exit code 1\nFAILED test_a - assert 1\n1 failed"),
        (bash("git bisect bad"), f"Bisecting: {2 ** (20 - n)} revisions left"),
    ],
    "some items that are refused": lambda n: [
        (call("refund", order=1000 + n), "Error: already refunded" if n % 2 else f"Refunded {1000 + n}")
    ],
    "an echo before each step": lambda n: [
        (bash(f"echo step {n}"), f"step {n}"),
        (bash(f"./run {n}"), listing(n)),
    ],
}


@pytest.mark.parametrize("name", CYCLES)
def test_cycles_of_work_with_a_step_that_brings_nothing(name):
    run = Run()
    for n in range(20):
        for made, result in CYCLES[name](n):
            run.step(made, result)
    assert run.log == []


def test_ticking_items_off_a_plan():
    run = Run()
    for n in range(5):
        run.step(call("TodoWrite", done=NAMES[:n], open=NAMES[n:]), "Updated.")
    assert run.log == []


def test_retries_that_paid_off_count_for_nothing():
    run = Run().repeat(4, call("track"), "429 Too Many Requests").repeat(2, call("track"), "At the depot.")
    run.say("finish", "That was no tool call.")
    assert run.log == []
