"""What a session's memory adds by its clock, and what it costs."""

from loopbreak_detectors import Message, Transcript, check, review
from loopbreak_detectors.session_memory import SessionMemory
from loopbreak_detectors.steps.session import after_reply
from tests.detectors.runs import call


def play(turns, make, seconds, early=-1):
    """Returns the turns that had a detection, and the memory after each."""
    messages, memory, found, memories = [Message("user", "Export it.")], SessionMemory(), [], []
    for n in range(turns):
        now = 1000.0 + (n - (n == early)) * seconds
        reply, answers = make(n)
        transcript = Transcript(list(messages), now=now, session=memory)
        found += [n] * bool(review(transcript) or check(transcript, reply))
        memories.append(memory := after_reply(transcript, reply, now))
        messages += [reply, *answers] if answers else []
    return found, memories


def step(made, result):
    return Message("assistant", calls=(made,)), [Message("tool", result)]


def test_a_call_that_takes_long_by_our_clock_is_a_wait():
    def poll(n):
        return step(call("abholen"), "Noch nichts.")

    assert play(60, poll, seconds=25)[0] == []
    assert play(60, poll, seconds=25, early=40)[0] == [], "one quick return does not make the others count"
    assert play(60, poll, seconds=1)[0][0] == 3


def test_an_empty_reply_to_a_prompt_on_a_timer_is_no_loop():
    def silent(n):
        return Message("assistant"), []

    assert play(30, silent, seconds=300)[0] == []
    assert play(30, silent, seconds=1)[0][0] == 6


def test_the_memory_is_bounded_and_a_long_healthy_history_has_none():
    def batch(n):
        calls = tuple(call("read", path=f"{n}/{at}") for at in range(20))
        return Message("assistant", calls=calls), [Message("tool", each.arguments) for each in calls]

    memories = play(40, batch, seconds=1)[1]
    assert max(len(each.steps) for each in memories) == 128
    assert memories[34:] == [SessionMemory()] * 6
