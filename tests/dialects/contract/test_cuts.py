"""Every recording, cut after every event, with and without a resume."""

import functools

import openai
import pytest

from tests.dialects.contract.clients import (
    API_ERRORS,
    NORMAL_ENDINGS,
    accept,
    check_framing,
    deltas,
    events_of,
)
from tests.dialects.contract.recorded import (
    CLOSING,
    HALT,
    Splice,
    all_recordings,
    request_for,
    scripted,
    split,
)

pytestmark = pytest.mark.parametrize("recording", all_recordings())
POINTS = ["turning", pytest.param("other", marks=pytest.mark.slow)]


def points_of(recording, which):
    turning = recording.turning_points
    return turning if which == "turning" else [at for at in recording.cut_points if at not in turning]


@functools.cache
def verdict(recording):
    """Whether the SDK accepts the original, loses some of its text, or refuses its ending or its shape."""
    try:
        final = accept(recording.dialect, recording.body)
    except (*API_ERRORS, openai.LengthFinishReasonError):
        return "ending"
    except (RuntimeError, AssertionError, IndexError, TypeError) as error:
        return "ending" if "response.completed" in str(error) else "shape"
    return "accepted" if final.text == deltas(recording.dialect, recording.body).text else "loses text"


def fails(recording):
    return any(event.get("error") for event in events_of(recording.body))


def squeezed(text):
    return "".join(text.split())


def check(recording, splice, calls, *, by_sdk=True):
    """The stream is well formed, and its deltas, its final object and the writer's record all agree."""
    dialect, delivered = recording.dialect, splice.writer.delivered()
    check_framing(dialect, splice.sent, recording.body)
    streamed = deltas(dialect, splice.sent)
    assert streamed.calls == calls == [call.name for call in delivered.calls]
    if verdict(recording) == "shape" or not by_sdk:
        return None
    final = accept(dialect, splice.sent)
    if verdict(recording) == "loses text":
        return final
    assert final == streamed
    if final.history:
        assert final.usage == (CLOSING.usage.input, CLOSING.usage.output)
        returned = request_for(dialect, **final.history).messages[-1]
        if delivered.text or delivered.calls:
            assert squeezed(returned.text) == squeezed(delivered.text)
            assert [call.id for call in returned.calls] == [call.id for call in delivered.calls]
    return final


@pytest.mark.sampled
@pytest.mark.parametrize("which", POINTS)
def test_a_halt_ends_validly_with_no_call(recording, which):
    for at in points_of(recording, which):
        splice = Splice(recording.request()).attempt(recording.frames[:at]).halt()
        final = check(recording, splice, [])
        if recording.choices == 1:
            assert squeezed(splice.writer.delivered().text) == squeezed("".join(splice.relayed) + HALT), at
            assert final is None or final.ending == NORMAL_ENDINGS[recording.dialect], at


@pytest.mark.sampled
@pytest.mark.parametrize("which", POINTS)
def test_a_resume_continues_the_response(recording, which):
    second = scripted(recording.dialect)
    if recording.choices > 1:
        pytest.skip("several choices are never resumed")
    for at in points_of(recording, which):
        splice = Splice(recording.request()).attempt(recording.frames[:at]).cut()
        splice.keepalive().attempt(second).close()
        check(recording, splice, deltas(recording.dialect, b"".join(second)).calls)
        assert squeezed(splice.writer.delivered().text) == squeezed("".join(splice.relayed)), at


@pytest.mark.parametrize("which", ["middle", pytest.param("turning", marks=pytest.mark.slow)])
def test_the_recording_can_be_the_second_attempt(recording, which):
    """The first attempt is the same stream, so every id comes twice."""
    if recording.choices > 1 or fails(recording):
        pytest.skip("several choices are never resumed, and an error is passed on")
    calls = deltas(recording.dialect, recording.body).calls
    for at in [len(recording.cut_points) // 2] if which == "middle" else recording.turning_points:
        splice = Splice(recording.request()).attempt(recording.frames[:at]).cut()
        splice.attempt(recording.frames).close()
        check(recording, splice, calls, by_sdk=verdict(recording) != "ending")
        assert squeezed(splice.writer.delivered().text) == squeezed("".join(splice.relayed)), at


def test_a_cut_value_gets_nothing_added(recording):
    """In JSON mode the client parses the text, so the ending may add no character to it."""
    fields = {
        "responses": {"text": {"format": {"type": "json_object"}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    }.get(recording.dialect, {"response_format": {"type": "json_object"}, "format": "json"})
    for at in recording.turning_points:
        splice = Splice(recording.request(**fields)).attempt(recording.frames[:at])
        before = deltas(recording.dialect, splice.sent).text
        splice.halt("", "length")
        check_framing(recording.dialect, splice.sent, recording.body)
        assert deltas(recording.dialect, splice.sent).text in (before, before + "</think>"), at


@pytest.mark.sampled
@pytest.mark.parametrize("hold_all", [False, True], ids=["calls held", "all held"])
def test_keepalives_change_nothing_else(recording, hold_all):
    splice = Splice(recording.request()).attempt(recording.frames, hold_all=hold_all)
    first = len(splice.keepalive().sent)
    beat = splice.keepalive().sent[first:]
    assert events_of(beat), "a comment does not reset every client's timer"
    rest = splice.release().sent[:first].removesuffix(beat) + splice.sent[first + len(beat) :]
    assert sorted(split(rest)) == sorted(recording.frames)
    assert events_of(rest) == events_of(recording.body)
    if verdict(recording) == "accepted":
        original, kept_alive = (
            accept(recording.dialect, recording.body),
            accept(recording.dialect, splice.sent),
        )
        assert (kept_alive, kept_alive.ending) == (original, original.ending)


def test_advice_adds_only_our_object(recording):
    if fails(recording):
        pytest.skip("an error is passed on")
    splice = Splice(recording.request()).attempt(recording.frames).close()
    assert events_of(splice.sent)[-1]["loopbreak"] == CLOSING.info
    assert deltas(recording.dialect, splice.sent) == deltas(recording.dialect, recording.body)
    if verdict(recording) == "accepted":
        original, advised = accept(recording.dialect, recording.body), accept(recording.dialect, splice.sent)
        assert (advised, advised.usage) == (original, original.usage)


def test_an_error_ending_raises_in_the_sdk(recording):
    splice = Splice(recording.request()).attempt(recording.frames[: len(recording.cut_points) // 2])
    sent = splice.sent + splice.writer.fail("loop_detected", HALT, CLOSING.info)
    assert events_of(sent)[-1]["loopbreak"] == CLOSING.info
    if verdict(recording) != "shape":
        with pytest.raises(API_ERRORS, match=HALT):
            accept(recording.dialect, sent)


def test_the_reader_finds_what_the_deltas_carry(recording):
    splice = Splice(recording.request()).attempt(recording.frames).release()
    assert splice.sent == recording.body
    reply, streamed = splice.reader.reply().message, deltas(recording.dialect, recording.body)
    assert reply.text == "".join(splice.relayed)
    assert squeezed(streamed.text.rpartition("</think>")[2]) == squeezed(reply.text)
    assert [call.name for call in reply.calls] == streamed.calls
    assert tuple(splice.reader.call(0, place) for place in range(len(reply.calls))) == reply.calls
