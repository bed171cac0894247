import gc
import sys

import pytest

from loopbreak_detectors import Call, Config, Mark, Message, Transcript
from loopbreak_detectors.runner import check, review
from tests.detectors.runs import AGENT, Run, bash

ASKED = Message("assistant", calls=(Call("ls", "{}", "1"),))
ANSWERED = Message("tool", "a", call_id="1")
NUDGES = [
    "continue",
    "Please continue.",
    "继续",
    "That was no tool call. Continue.",
    "Stop hook feedback: the tests have not been run.",
    "Continue if you have next steps, or stop and ask for clarification if you are unsure how to proceed.",
    "Earlier context was compacted. Carry on with the task.",
    "This session is being continued from a previous conversation that ran out of context. Summary: ...",
    "The conversation history before this point was compacted into the following summary: ...",
    "[ERROR] You did not use a tool in your previous response! Please retry with a tool use.",
    "[guard] That call has been made five times unchanged.",
    "<system-reminder>Your task list is empty.</system-reminder>",
]
INSTRUCTIONS = [
    "Try again.",
    "I started the database, continue.",
    "Now fix the bug in how the context is compacted.",
    "<system-reminder>Be brief.</system-reminder>Run the tests",
    "[Request interrupted by user] continue",
    "[scheduled check]",
]


@pytest.mark.parametrize("after_reply", [False, True])
@pytest.mark.parametrize("text", NUDGES + INSTRUCTIONS)
def test_only_a_new_instruction_resets_a_loop(text, after_reply):
    run = Run().repeat(4, bash("ls"), "a")
    run.messages += [Message("assistant", "Hm.")] * after_reply + [Message("user", text)]
    assert run.transcript().is_instruction(len(run.messages) - 1) is (text in INSTRUCTIONS)
    assert run.step(bash("ls"), "a") is (text in INSTRUCTIONS)


def test_an_unknown_nudge_is_known_by_its_second_use():
    run = Run().repeat(1, bash("ls"))
    for _ in range(2):
        run.say("I will.", "Die Aufgabe ist noch offen, bitte erledigen.")
    assert [run.transcript().is_instruction(index) for index in (5, 7)] == [True, False]


def test_the_second_use_of_words_that_urge_shows_that_the_first_was_a_nudge():
    run = Run().repeat(1, bash("ls"))
    for uses in (1, 2):
        run.say("I will.", "The task is not finished. Continue.")
        assert run.transcript().is_instruction(5) is (uses == 1)


@pytest.mark.parametrize(
    ("system", "reply", "answer", "expected"),
    [
        (AGENT, "```bash\nls\n```", "a.py", False),
        ("Be helpful.", "```bash\nls\n```", "<returncode>0</returncode>", False),
        ("Be helpful.", "<read_file><path>a</path></read_file>", "x = 1", False),
        ("Be helpful.", "ls", "Observation: a.py", False),
        ("Be helpful.", "```bash\nls\n```", "Now explain it.", True),
        (AGENT, "I have finished.", "Now add a test.", True),
        (
            AGENT,
            "<read_file><path>a</path></read_file>",
            "[read_file] Result: <feedback>No.</feedback>",
            True,
        ),
    ],
)
def test_a_text_agents_result_is_no_instruction(system, reply, answer, expected):
    run = Run(system=system)
    run.say(reply, answer)
    assert run.transcript().is_instruction(3) is expected


def test_results_are_paired_by_id_and_else_in_order():
    def pairs(ids, answered):
        calls = tuple(Call(name, "{}", id) for name, id in zip("ab", ids, strict=True))
        answers = [Message("tool", text, call_id=id) for text, id in answered]
        steps = Transcript([Message("user", "x"), Message("assistant", calls=calls), *answers]).steps()
        return [(step.call.name, step.result.excerpt) for _, step in steps]

    assert pairs("12", [("B", "2"), ("A", "1")]) == [("a", "A"), ("b", "B")]
    assert pairs("12", [("B", "2")]) == [("b", "B")]
    assert pairs(("", ""), [("A", ""), ("B", "")]) == [("a", "A"), ("b", "B")]


def test_one_message_object_can_stand_in_many_places_and_conversations():
    task = Message("user", "x")
    looping = [task, *[ASKED, ANSWERED] * 4]
    advancing = [task, *(m for n in range(4) for m in (ASKED, Message("tool", str(n), call_id="1")))]
    for _ in range(2):
        assert [found.indexes for found in review(Transcript(looping))] == [(1, 3, 5, 7)]
        assert review(Transcript(advancing)) == []
        assert review(Transcript(looping, Config(tools={"ls": {"class": "wait"}}))) == []


def test_a_reset_mark_clears_what_came_before():
    messages = [Message("user", "x"), *[ASKED, ANSWERED] * 6]
    assert check(Transcript(messages), ASKED)
    assert not check(Transcript(messages, marks=[Mark(8, "", "reset")]), ASKED)
    assert not check(Transcript(messages, marks=[Mark(99, "", "reset")]), ASKED)


def test_kept_analysis_does_not_keep_another_message_alive():
    result = Message("tool", "x" * 1000, call_id="1")
    before = sys.getrefcount(result), sys.getrefcount(result.text)
    review(Transcript([Message("user", "x"), *[ASKED, result] * 3]))
    gc.collect()
    assert (sys.getrefcount(result), sys.getrefcount(result.text)) == before
