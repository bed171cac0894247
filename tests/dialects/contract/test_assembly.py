"""What holds for every API's assembler: its memory, and its way with frames that are no events."""

import tracemalloc

import pytest

from loopbreak.dialects import wire
from loopbreak.dialects.registry import DIALECTS
from tests.dialects.contract.rebuilding import frames_of
from tests.dialects.contract.recorded import asked_in, request_for, scripted
from tests.support.formats import gemini
from tests.support.upstream import Say, format_for

WORDS = " ".join(f"word{number}" for number in range(6000))
LONG = {
    "text": Say(WORDS, delta=4),
    "reasoning": Say("Yes.", WORDS, delta=4),
    "arguments": Say("", calls=[("write", {"text": WORDS})], delta=4),
}


def long_stream(dialect, kind):
    if dialect == "completions":
        return frames_of(*({"choices": [{"text": WORDS[at : at + 4]}]} for at in range(0, len(WORDS), 4)))
    return list(format_for(DIALECTS[dialect].path).events(LONG[kind], asked_in(dialect), {}))


def assert_small(dialect, frames, multiple):
    """Each frame is copied as if it came from the network, so that one which is kept would count."""
    reader = request_for(dialect).reader(for_body=True)
    tracemalloc.start()
    try:
        for frame in frames:
            reader.read(bytes(bytearray(frame)))
        size = len(wire.dumps(reader.body()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size > len(WORDS)
    assert peak < multiple * size


@pytest.mark.sampled
@pytest.mark.parametrize("kind", LONG)
@pytest.mark.parametrize("dialect", ["chat", "responses", "messages", "ollama", "gemini"])
def test_a_body_takes_a_small_multiple_of_its_size(dialect, kind):
    assert_small(dialect, long_stream(dialect, kind), 12)


@pytest.mark.parametrize("dialect", ["completions", "ollama_generate"])
def test_a_body_with_no_turns_takes_a_small_multiple_of_its_size(dialect):
    assert_small(dialect, long_stream(dialect, "text"), 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "delta",
    [
        lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
        lambda text: {"thinking_blocks": [{"type": "thinking", "thinking": text}], "reasoning_content": text},
        lambda text: {"reasoning_details": [{"type": "reasoning.text", "text": text}], "reasoning": text},
        lambda text: {"refusal": text},
    ],
)
def test_the_rarer_fields_of_chat_are_joined_as_they_come(delta):
    deltas = (delta(WORDS[at : at + 4]) for at in range(0, len(WORDS), 4))
    assert_small("chat", frames_of(*({"choices": [{"delta": each}]} for each in deltas)), 12)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_frames_that_are_no_events_are_read_alike(dialect):
    reader = request_for(dialect).reader()
    for frame, unread in [
        (b": wait\n\n", False),
        (b"\n", False),
        (b"data: {\n\n", True),
        (b"oops\n\n", True),
    ]:
        event = reader.read(frame)
        assert (event.raw, event.unread, event.ending, event.data) == (frame, unread, False, None)
    event = reader.read(b"data: [DONE]\n\n")
    assert (event.unread, event.ending) == (False, dialect in ("chat", "completions", "responses"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_whatever_follows_an_ending_is_part_of_it(dialect):
    reader = request_for(dialect).reader()
    for frame in scripted(dialect):
        reader.read(frame)
    for frame in (b"data: {\n\n", b"data: [DONE]\n\n"):
        event = reader.read(frame)
        assert (event.unread, event.ending) == (False, True)


def test_deep_fields_that_come_twice_are_kept():
    deep = {}
    for _ in range(400):
        deep = {"inner": deep}
    frames = frames_of(*[{"choices": [{"delta": {"content": "a", "own": deep}}]}] * 2)
    message = request_for("chat").rebuild(frames)["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "aa", "own": deep}


def test_gemini_arguments_are_joined_by_their_paths():
    values = [("$.text", "stringValue", each) for each in ("", "a", "b")] + [("$.at[0]", "numberValue", 2)]
    pieces = [{"partialArgs": [{"jsonPath": path, kind: value}]} for path, kind, value in values]
    calls = [each | {"willContinue": True} for each in ({"name": "write"}, *pieces)] + [{}]
    body = request_for("gemini").rebuild(
        frames_of(*(gemini.chunk([{"functionCall": each}]) for each in calls))
    )
    call = {"name": "write", "args": {"text": "ab", "at": [2]}}
    assert body["candidates"][0]["content"]["parts"] == [{"functionCall": call}]


def test_a_blocked_gemini_prompt_is_interrupted_and_has_no_candidate():
    blocked, request = {"promptFeedback": {"blockReason": "SAFETY"}}, request_for("gemini")
    reader = request.reader(for_body=True)
    assert reader.read(*frames_of(blocked)).ending
    assert reader.body() == blocked
    assert reader.reply().interrupted and request.whole(wire.dumps(blocked)).replies[0].interrupted
