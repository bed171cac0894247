"""Every recording, built into a whole reply: complete, and cut after every event."""

import functools
from dataclasses import replace

import pydantic
import pytest
from jiter import from_json

from loopbreak.dialects import wire
from loopbreak.dialects.base import Unreadable
from loopbreak.dialects.messages.blocks import CUT_MARK, is_cut
from tests.dialects.contract.clients import NORMAL_ENDINGS, accept, events_of
from tests.dialects.contract.rebuilding import (
    SDK_ERRORS,
    SSE_DIALECTS,
    TYPES,
    differences,
    parsed_by_sdk,
    streamed_by_sdk,
)
from tests.dialects.contract.recorded import CLOSING, HALT, Recording, all_recordings
from tests.dialects.contract.test_odd_input import NOISE


class ChatRecording(Recording):
    dialect = "chat"


LOOPS = [
    pytest.param(ChatRecording(each.values[0].path), id=each.id)
    for each in all_recordings("loops")
    if each.id
]
pytestmark = [
    pytest.mark.parametrize("recording", all_recordings() + LOOPS),
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
]

REPEATED = {
    "choices.message.role",
    "choices.message.channel",
    "choices.message.reasoning_details.format",
    "choices.message.reasoning_details.id",
    "choices.message.tool_calls.id",
    "choices.message.tool_calls.function.name",
}
"""Labels that some servers repeat in each chunk. The SDK joins the copies."""
LATE = {
    "choices.native_finish_reason",
    "generationId",
    "latency_checkpoint",
    "prompt_filter_results",
    "service_tier",
    "system_fingerprint",
    "timings",
    "x_groq.usage",
}
"""The SDK reads these from one chunk only, and loses them if they are in another."""
ONLY_IN_STREAMS = {"choices.message.tool_calls.index", "p"}
"""A piece's address, and Mistral's padding."""
EXCUSED = {
    "gpustack-qwen3-reasoning": {"choices.message.role": "No chunk has a role, and a whole reply needs one."},
    "mistral-thinking-content-array": {"choices.message.content": "The SDK loses parts and text."},
    "openrouter-null-arguments": {"choices.message.tool_calls.function.arguments": "Null is no string."},
    "openrouter-repeated-tool-id": {"choices.finish_reason": "No chunk has one, and a whole reply needs it."},
    "snowflake-reasoning-details-only": {"choices.finish_reason": "As above."},
    "perplexity-crlf": dict.fromkeys(
        (
            "choices.finish_reason",
            *(f"usage.cost.{name}_cost" for name in ("input_tokens", "request", "total")),
        ),
        "The SDK skips the last chunk, whose object is `chat.completion.done`.",
    ),
    "vercel-gateway-gemini-reasoning-tool": {
        "choices.message.reasoning_details": "The SDK joins a text entry and an encrypted one by their index."
    },
    "chatgpt-codex-backend-tool": {"output": "The last event has no items, and the SDK believes it."},
}
BEYOND_THE_SDK = {
    "anthropic-compat-tool-index-1",
    "bedrock-gpt-oss-reasoning-text",
    "copilot-rotating-ids",
    "copilot-tool",
    "groq-error-event-mid-stream",
    "mistral-tool-no-index",
    "openai-error-failed",
    "openai-incomplete-in-reasoning",
    "openai-incomplete-in-tool-args",
    "openrouter-error-mid-stream",
}


def rebuilt(recording, frames):
    return recording.request().rebuild(frames)


def has_general_excuse(path, ours, theirs):
    if path in REPEATED and ours and theirs:
        return not theirs.replace(ours, "")
    return (path in LATE and theirs is None) or (path in ONLY_IN_STREAMS and ours is None)


@pytest.mark.sampled
def test_it_equals_what_the_sdk_builds(recording):
    if recording.dialect == "completions":
        pytest.skip("this API has no stream helper")
    if recording.dialect not in SSE_DIALECTS:  # These SDKs leave the joining to their users.
        whole = accept(recording.dialect, wire.dumps(rebuilt(recording, recording.frames)), stream=False)
        streamed = accept(recording.dialect, recording.body)
        assert (whole, whole.ending, whole.usage) == (streamed, streamed.ending, streamed.usage)
        return
    if recording.path.stem in BEYOND_THE_SDK:
        with pytest.raises(SDK_ERRORS):
            streamed_by_sdk(recording.dialect, recording.body)
        return
    found = differences(
        rebuilt(recording, recording.frames), streamed_by_sdk(recording.dialect, recording.body)
    )
    left = {each[0] for each in found if not has_general_excuse(*each)}
    assert left == set(EXCUSED.get(recording.path.stem, ()))


def test_comments_and_junk_change_nothing(recording):
    junk = [b": still here\r\n\r\n", *NOISE]
    middle = len(recording.frames) // 2
    noisy = [*junk, *recording.frames[:middle], *junk, *recording.frames[middle:], *junk]
    assert rebuilt(recording, noisy) == rebuilt(recording, recording.frames)


def comparable(reply, dialect):
    """A whole Messages reply has its inputs parsed, and shows where its thinking was cut."""
    message = replace(reply.message, provider_calls=())  # A stream's reader does not put those together.
    if dialect == "messages":
        calls = tuple(replace(call, arguments=canonical(call.arguments)) for call in message.calls)
        message = replace(message, reasoning=message.reasoning.removesuffix(CUT_MARK), calls=calls)
    return message, reply.truncated


def canonical(arguments):
    """As the SDK reads an input, which may stop short."""
    return wire.dumps(from_json(arguments.encode() or b"{}", partial_mode=True)).decode()


def check_against_the_reader(recording, frames):
    request = recording.request()
    reader, whole = request.reader(), request.whole(wire.dumps(rebuilt(recording, frames)))
    for frame in frames:
        reader.read(frame)
    reader.flush()
    ours = [comparable(reply, recording.dialect) for reply in whole.replies]
    assert ours == [comparable(reader.reply(at), recording.dialect) for at in range(len(ours))], len(frames)
    assert (whole.id, whole.usage) == (reader.id, reader.usage), len(frames)
    if recording.dialect == "messages" and not whole.replies[0].truncated:
        assert list(map(is_cut, whole.replies[0].native)) == list(map(is_cut, reader.reply().native))
    return whole


def test_it_says_what_the_reader_says(recording):
    if recording.path.stem == "openai-error-failed":
        assert rebuilt(recording, recording.frames)["status"] == "failed"
    else:
        assert len(check_against_the_reader(recording, recording.frames).replies) == recording.choices


def faults(dialect, body):
    """Where a reply breaks the SDK's schema, by paths with no positions."""
    try:
        TYPES[dialect].model_validate(body)
    except pydantic.ValidationError as error:
        return {tuple(step for step in each["loc"] if isinstance(step, str)) for each in error.errors()}
    return set()


@functools.cache
def is_strict(recording):
    """Whether the server keeps to the schema. Many leave out a field, or have values of their own."""
    return not faults(recording.dialect, rebuilt(recording, recording.frames))


def test_a_chat_reply_has_the_shape_of_a_whole_one(recording):
    if (
        recording.dialect not in ("chat", "completions")
        or recording.path.stem == "groq-error-event-mid-stream"
    ):
        pytest.skip("only a complete chat stream has to change its shape")
    body = rebuilt(recording, recording.frames)
    # What is left are the servers' own values, and Mistral's list of parts.
    own = {("service_tier",), ("choices", "message", "content")}
    assert faults(recording.dialect, body) <= own
    assert not any("delta" in choice for choice in body["choices"])


def has_begun(frames):
    events = events_of(b"".join(frames))
    return any(
        event.get(key)
        for event in events
        for key in ("choices", "response", "message", "candidates", "created_at")
    )


@pytest.mark.sampled
@pytest.mark.parametrize("which", ["turning", pytest.param("other", marks=pytest.mark.slow)])
def test_a_cut_reply_can_be_halted(recording, which):
    dialect, turning = recording.dialect, recording.turning_points
    for at in turning if which == "turning" else [at for at in recording.cut_points if at not in turning]:
        frames = recording.frames[:at]
        if not has_begun(frames):
            with pytest.raises(Unreadable):
                rebuilt(recording, frames)
            continue
        whole = check_against_the_reader(recording, frames)
        said = whole.replies[0].message.text + HALT
        for choice, reply in enumerate(whole.replies):
            whole.replace(choice, replace(reply.message, text=said, calls=()), "stop")
        body = whole.render(CLOSING)
        text, ending = parsed_by_sdk(dialect, body)
        assert (text.endswith(HALT), ending) == (True, NORMAL_ENDINGS[dialect]), at
        halted = recording.request().whole(body).replies[0].message
        assert (halted.text, halted.calls) == (said, ()), at
        # `render` makes up the usage of a cut response, without this newer detail.
        allowed = {("usage", "input_tokens_details", "cache_write_tokens"), ("loopbreak",)}
        assert not is_strict(recording) or faults(dialect, wire.loads(body)) <= allowed, at
