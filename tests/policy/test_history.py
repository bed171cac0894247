import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak.policy.history import holds_reply, on_reply, on_request, repeats
from loopbreak.policy.simulate import simulate
from loopbreak.settings.templates import Templates, defaults
from loopbreak_detectors import Call, Config, Message, Transcript
from loopbreak_detectors.history_rules import RULES
from loopbreak_detectors.runner import review
from tests.detectors.runs import EVERYTHING, LITERAL, Run, bash, call, note

SAID = {"text": "Let me look at this once more.", "reasoning": "It must be in the folder. " * 100}


def test_one_incident_gets_one_note_however_many_rules_see_it():
    run = Run(Config({rule.id: {"action": "advise"} for rule in RULES})).repeat(
        15, bash("make"), "Error: no", **SAID
    )
    assert run.log == [(3, "tool_loop", "advise")]
    seen = review(Transcript(run.messages, run.config))
    assert len(seen) >= 5
    assert {found.incident for found in seen if found.level != "remember"} == {
        run.verdicts[-1].detection.incident
    }


def test_each_observing_rule_reports_an_incident_once_and_silences_no_other():
    run = Run(Config({"identical_calls": {"action": "observe", "limit": 2}})).repeat(4, bash("ls"))
    assert run.log == [(2, "identical_calls", "observe"), (3, "tool_loop", "advise")]


def test_a_resent_request_is_no_repeat():
    run = Run().repeat(3, bash("ls"))
    assert on_request(run.transcript()) == []
    assert run.step(bash("ls"))


def test_an_incident_keeps_its_name_when_old_messages_are_dropped():
    run = Run().repeat(1, bash("pwd")).repeat(6, call("wait_for_it_not"), "Error: x")
    shorter = run.messages[:2] + run.messages[4:]
    assert review(Transcript(run.messages))[0].incident == review(Transcript(shorter))[0].incident


def test_the_same_loop_after_a_new_instruction_is_a_new_incident():
    run = Run().repeat(3, bash("ls"))
    run.say("Stuck.", "Try again.")
    run.repeat(3, bash("ls"))
    assert len({verdict.detection.incident for verdict in run.verdicts}) == 2


def test_text_is_held_only_after_advice_and_not_for_long():
    run, held = Run(), []
    for command in ["ls"] * 4 + [f"cat f{n}" for n in range(5)]:
        run.say(f"```bash\n{command}\n```", f"Output: {command}")
        held.append(holds_reply(run.transcript(), []))
    assert held == [False, False, True, True, False, False, False, False, False]
    assert not holds_reply(Run().repeat(4, bash("ls")).transcript(), [])


def test_text_that_was_not_held_can_only_earn_a_note():
    reply = Message("assistant", "```bash\nls\n```")
    transcript = Transcript([Message("user", "x"), *[reply, Message("user", "Output: a")] * 4])
    assert [[v.action for v in on_reply(transcript, reply, held=held)] for held in (False, True)] == [
        ["advise"],
        ["block"],
    ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Message("assistant", calls=(bash("ls"),)), True),
        (Message("assistant", calls=(bash("cat a"),)), False),
        (Message("assistant", "The folder is empty."), False),
    ],
)
def test_whether_the_reply_to_a_note_repeats(reply, expected):
    run = Run().repeat(3, bash("ls"))
    assert repeats(run.verdicts[0].detection, run.transcript(), reply) == expected


def test_a_new_variation_is_no_repeat():
    run = Run()
    for n in range(4):
        run.step(call("sum", n=n), "Error: no")
    reply = Message("assistant", calls=(call("sum", n=9),))
    assert not repeats(run.verdicts[0].detection, run.transcript(), reply)


def test_replay_gives_the_message_of_each_verdict():
    messages = Run(Config({"tool_loop": {"action": "off"}})).repeat(6, call("a"), "Error: no").messages
    assert [(index, v.action) for index, v in simulate(messages, Config())] == [
        (7, "advise"),
        (10, "block"),
        (12, "block"),
    ]


def test_every_template_is_ours_and_uses_only_its_placeholders():
    names = [name for rule in RULES for name in rule.messages]
    Templates({name: defaults()[name] for name in names})
    assert all(defaults()[name].startswith("[loopbreak] ") for name in names)


def test_threads_agree():
    messages = Run(Config({"tool_loop": {"action": "off"}})).repeat(30, bash("cd a && ls")).messages

    def judge(_):
        return [(index, verdict.action) for index, verdict in simulate(messages, EVERYTHING)]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(tuple, pool.map(judge, range(8))))) == 1


def judge_all(messages):
    for config in (EVERYTHING, LITERAL):
        for _, verdict in simulate(messages, config):
            found = verdict.detection
            assert found.incident
            assert all(messages[index].role == "assistant" for index in found.indexes)
            json.dumps([found.summary, found.details, found.state, found.unit], ensure_ascii=False).encode()
            if found.message:
                assert len(note(verdict).encode()) < 8000


HOSTILE = {
    "surrogates": "a\ud800 \udfff",
    "nested": '{"a":' * 100_000,
    "nested and closed": '{"a":' * 900 + "1" + "}" * 900,
    "huge number": '{"exit_code": ' + "9" * 5000 + "}",
    "odd types": '{"command": 5, "path": [1], "status": [], "output": {}, "files": [null], "tool_name": 1}',
    "here-documents": "cat " + "<<A " * 3000,
    "long delimiter": "cat <<" + "A" * 5000 + "\n",
    "substitutions": "$(" * 50_000,
    "braces": "echo {\U0001d7d8..\U0010ffff}",
    "one word": "a" * 400_000,
    "digits": "1" * 300_000,
    "tags": "<a_b>" * 100_000,
    "fences": "```\n" * 100_000,
    "spaces": "error" + " " * 300_000 + "x",
    "paths": "error a/" * 50_000,
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_text_in_every_place(name):
    text = HOSTILE[name]
    calls = (Call("bash", text), bash(text), Call(text, "{}"), call("read", path=text), Call("exec", text))
    calls += (call("grep", pattern=text), bash("make"))
    native = [Message("assistant", text, text, calls), *[Message("tool", text, is_error=True)] * len(calls)]
    judge_all([Message("user", text), *native * 6])
    judge_all([Message("user", "x"), *[Message("assistant", text), Message("user", "Output: " + text)] * 6])


TEXTS = st.sampled_from(
    ["", "continue", "Output: a", "Error: no", "```bash\nls\n```", "Fix it now please.", SAID["reasoning"]]
)
CALLS = st.sampled_from(
    [bash("make"), bash("ls"), call("read", path="a"), call("edit", path="a"), call("grep", pattern="x")]
)
MESSAGES = st.one_of(
    st.builds(Message, st.just("assistant"), TEXTS, TEXTS, st.lists(CALLS, max_size=3).map(tuple)),
    st.builds(Message, st.sampled_from(["tool", "tool", "user", "system"]), TEXTS),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(MESSAGES, max_size=8), st.lists(MESSAGES, min_size=1, max_size=5))
def test_any_order_of_messages_is_judged(opening, cycle):
    judge_all(opening + cycle * 6)
