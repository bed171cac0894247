"""The rules on what the model says and thinks from turn to turn."""

import pytest

from loopbreak_detectors import Mark
from tests.detectors.runs import Run, bash, call, note, only

PLAN = " ".join(f"word{n}" for n in range(40))
LONG = " ".join(f"idea{n}" for n in range(400))
OTHER = " ".join(f"{n}thing" for n in range(400))
PROMISES = [
    "Running it now.",
    "Let me start.",
    "On it.",
    "I will execute that.",
    "Right away.",
    "Proceeding.",
]


def advance(run, reasoning="", text=""):
    return run.step(call("step", n=run.turn), str(run.turn), reasoning=reasoning, text=text)


@pytest.mark.parametrize(
    "thought", [PLAN, "我需要先检查配置文件然后再运行测试看看结果是否正确并且确认没有其他问题"]
)
def test_stagnation_literally(thought):
    run = Run(only("stagnation", progress=False))
    for n in range(9):
        advance(run, "" if n == 1 else f"{thought} {n}")
    assert run.turns("advise") == [5, 9]
    assert run.verdicts[0].detection.details == {"window": 4, "threshold": 0.85}
    assert "85%" in note(run.verdicts[0])


def test_stagnation_needs_similar_neighbours_and_by_default_no_progress():
    unlike, advancing, stalled = Run(only("stagnation", progress=False)), Run(), Run(only("stagnation"))
    for n in range(8):
        advance(unlike, PLAN if n % 3 else OTHER)
        advance(advancing, PLAN)
        stalled.step(bash("ls"), reasoning=PLAN)
    assert (unlike.log, advancing.log, stalled.turns("advise")) == ([], [], [4])


def cut(run, kept):
    """A reply whose reasoning was cut and resumed."""
    run.marks.append(
        Mark(len(run.messages), "thinking_loop", "resume", incident="cut", state={"reasoning": kept})
    )
    advance(run, f"{kept} and then")


def test_rederived_reasoning_is_trimmed_and_then_called_stuck():
    run = Run(only("rederived_reasoning", progress=False))
    cut(run, PLAN)
    for thought in (f"{PLAN} again", PLAN, PLAN, OTHER, PLAN):
        advance(run, thought)
    found = [verdict.detection for verdict in run.verdicts]
    assert run.turns("advise") == [2, 3, 4]
    assert [(each.message, each.details["streak"]) for each in found] == [
        ("MSG_REDERIVED", 1),
        ("MSG_STUCK", 2),
        ("MSG_STUCK", 3),
    ]
    assert all(each.effects.trim for each in found)


def test_rederived_reasoning_needs_an_intervention_and_by_default_no_progress():
    unarmed, advancing, stalled = Run(only("rederived_reasoning", progress=False)), Run(), Run()
    advance(unarmed, PLAN)
    advance(unarmed, PLAN)
    cut(advancing, PLAN)
    advance(advancing, PLAN)
    cut(stalled, PLAN)
    stalled.step(bash("echo hm"), "hm", reasoning=PLAN)
    assert (unarmed.log, advancing.log, stalled.log) == ([], [], [(2, "rederived_reasoning", "advise")])


def test_reasoning_with_no_action_until_the_rule_falls_silent():
    run = Run(only("thinking_stall", progress=False, max_fires=2))
    for n in range(12):
        run.say("", "continue", reasoning="short" if n == 1 else (LONG, OTHER)[n % 2])
    assert run.turns("advise") == [4, 7]
    assert run.verdicts[0].detection.details == {"kind": "reasoning-only", "count": 3}


@pytest.mark.parametrize(
    ("options", "thoughts", "expected"),
    [
        ({"progress": False}, [LONG] * 4, [4]),
        ({"progress": False}, [LONG, LONG, LONG, OTHER, OTHER], []),
        ({"progress": False, "similarity": 0}, [LONG] * 4, []),
        ({}, [LONG] * 8, []),
    ],
)
def test_repeated_material(options, thoughts, expected):
    run = Run(only("thinking_stall", **options))
    for thought in thoughts:
        advance(run, thought)
    assert run.turns("advise") == expected


def test_a_thinking_stall_can_be_blocked():
    run = Run(only("thinking_stall", action="block"))
    for _ in range(4):
        run.say("", "continue", reasoning=LONG)
    assert (run.turns("advise"), run.turns("block")) == ([3], [4])


def test_promises_get_a_note_and_then_a_block_but_an_action_passes():
    run = Run().repeat(1, bash("ls"))
    for text in PROMISES[:5]:
        run.say(text, "The task is not finished. Continue.")
    assert run.log == [(4, "no_action", "advise"), (6, "no_action", "block")]
    assert run.step(bash("make"))


def test_one_reply_for_ever_without_any_tool():
    run = Run(system="Be helpful.")
    for _ in range(5):
        run.say("I am about to write the report that you asked for.", "continue")
    assert run.log == [(3, "no_action", "advise"), (5, "no_action", "block")]


def test_no_action_literally_halts():
    run = Run(only("no_action", progress=False, advise_after=10, block_after=10, halt=True))
    for n in range(11):
        run.say(f"Part {n}. {LONG}", "continue")
    assert run.log == [(10, "no_action", "advise"), (11, "no_action", "halt")]


def test_text_repeat_literally():
    run = Run(only("text_repeat", progress=False, limit=3))
    for text in (
        "Something else entirely.",
        "Let me check the file again",
        "ok",
        "let me check the file  again!",
    ):
        advance(run, text=text)
    assert run.log == []
    for _ in range(3):
        advance(run, text="Let me check the file again now")
    assert run.turns("advise") == [5]


def test_long_replies_that_the_harness_rejects():
    run = Run().repeat(1, bash("ls"))
    for n in range(5):
        run.say(PLAN.replace("word", f"term{n}x"), "No tool calls found in the response.")
    assert run.log == [(4, "no_action", "advise"), (6, "no_action", "block")]
