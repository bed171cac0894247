"""What no recording shows about whole replies built from streams: requests, errors and rare fields."""

import contextlib
import json

import pytest

from loopbreak.dialects import wire
from loopbreak.dialects.base import Unreadable
from loopbreak.dialects.messages.blocks import CUT_MARK
from tests.dialects.contract.rebuilding import SSE_DIALECTS, differences, frames_of, streamed_by_sdk
from tests.dialects.contract.recorded import data_of, request_for, scripted
from tests.dialects.contract.test_odd_input import mutations
from tests.support.formats.chat import chunk
from tests.support.formats.messages import event

WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
START = event(
    "message_start", message={"id": "m1", "model": "a", "content": [], "usage": {"input_tokens": 5}}
)


@pytest.mark.parametrize(
    ("dialect", "fields", "expected"),
    [
        ("chat", {"stream": False, "n": 2, "logprobs": True, "modalities": ["text"]}, WITH_USAGE),
        ("chat", {"best_of": 1, "echo": False, "audio": None, "prompt_logprobs": None}, WITH_USAGE),
        (
            "chat",
            {"stream_options": {"include_usage": False, "own": 1}},
            {"stream": True, "stream_options": {"include_usage": True, "own": 1}},
        ),
        ("completions", {"best_of": 2}, None),
        ("chat", {"echo": True}, None),
        ("chat", {"audio": {"voice": "ash"}}, None),
        ("chat", {"modalities": ["text", "audio"]}, None),
        ("chat", {"prompt_logprobs": 0}, None),
        ("chat", {"use_beam_search": True}, None),
        ("chat", {"return_routed_experts": True}, None),
        ("responses", {"background": False}, {"stream": True}),
        ("responses", {"background": True}, None),
        ("messages", {}, {"stream": True}),
        ("messages", {"resumption": {"type": "disabled"}}, {"stream": True}),
        ("messages", {"resumption": {"type": "enabled"}}, None),
    ],
)
def test_a_request_streams_only_if_nothing_is_lost(dialect, fields, expected):
    assert request_for(dialect, **fields).stream_fields() == expected


@pytest.mark.parametrize(
    ("dialect", "error", "status"),
    [
        ("chat", {"code": "tool_use_failed", "status_code": 422, "failed_generation": "{"}, 422),
        ("chat", {"code": 402}, 402),
        ("chat", {"code": "429"}, 429),
        ("chat", {"code": 200}, 500),
        ("chat", {"code": 1301, "type": "invalid_request_error"}, 400),
        ("chat", {"code": "model_not_found", "type": "invalid_request_error"}, 404),
        ("responses", {"code": "insufficient_quota", "type": "insufficient_quota"}, 429),
        ("responses", {"code": "server_error"}, 500),
        ("messages", {"type": "overloaded_error"}, 529),
        ("messages", {"type": "rate_limit_error"}, 429),
        ("messages", {"type": "invalid_request_error"}, 400),
        ("messages", {"type": "api_error"}, 500),
        ("messages", {"code": 503}, 503),
    ],
)
def test_an_error_gets_its_status_and_keeps_its_fields(dialect, error, status):
    error = error | {"message": "No."}
    found, body = request_for(dialect).error_of(*frames_of({"type": "error", "error": error}))
    assert found == status
    assert body["error"].items() >= error.items()
    assert body["error"]["type"]
    assert body.get("type") == ("error" if dialect == "messages" else None)


def test_a_responses_error_may_be_flat_or_inside_the_response():
    error = {"code": "invalid_prompt", "message": "No."}
    expected = 400, {"error": error | {"type": "invalid_request_error", "param": None}}
    failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
    for frame in frames_of({"type": "error", "sequence_number": 3} | error, failed):
        assert request_for("responses").error_of(frame) == expected


@pytest.mark.parametrize("dialect", SSE_DIALECTS)
def test_any_failure_has_a_status_and_a_message(dialect):
    assert request_for(dialect).error_of(*frames_of({"error": "No."}))[1]["error"]["message"] == "No."
    error = {"message": "No.", "type": "t", "code": 400, "status": 400}
    odd = frames_of(*mutations({"type": "error", "error": error, "response": {"error": error}}))
    failed = [frame for frame in odd if request_for(dialect).reader().read(frame).failed]
    assert len(failed) > 50
    for status, body in map(request_for(dialect).error_of, failed):
        assert 400 <= status <= 599
        assert json.loads(wire.dumps(body))["error"]["message"]


@pytest.mark.parametrize("dialect", SSE_DIALECTS)
def test_an_odd_frame_raises_nothing_but_unreadable(dialect):
    frames, read = scripted(dialect), 0
    for at, frame in enumerate(frames):
        for odd in frames_of(*mutations(data_of(frame)))[at % 3 :: 3]:
            for rest in ([], frames[at + 1 :]):
                with contextlib.suppress(Unreadable):
                    request_for(dialect).whole(
                        wire.dumps(request_for(dialect).rebuild([*frames[:at], odd, *rest]))
                    )
                    read += 1
    assert read > 100


def message_of(*deltas, finish="stop"):
    return request_for("chat").rebuild([*map(chunk, deltas), chunk({}, finish)])["choices"][0]["message"]


def test_logprobs_and_token_ids_are_joined():
    def piece(token, number):
        logprobs = {"content": [{"token": token, "logprob": -1.0}], "refusal": None}
        return {"choices": [{"delta": {"content": token}, "logprobs": logprobs, "token_ids": [number]}]}

    body = request_for("chat").rebuild(
        frames_of(piece("a", 7) | {"prompt_token_ids": [1]}, piece("a", 7), piece("b", 8))
    )
    choice = body["choices"][0]
    assert [each["token"] for each in choice["logprobs"]["content"]] == ["a", "a", "b"]
    assert (choice["token_ids"], body["prompt_token_ids"]) == ([7, 7, 8], [1])


def test_legacy_logprobs_are_joined():
    pieces = [{"choices": [{"text": text, "logprobs": {"tokens": [text]}}]} for text in "ab"]
    choice = {"index": 0, "text": "ab", "logprobs": {"tokens": ["a", "b"]}, "finish_reason": None}
    assert request_for("chat").rebuild(frames_of(*pieces)) == {
        "object": "text_completion",
        "choices": [choice],
    }


def test_thinking_blocks_join_up_to_each_signature():
    def thinking(text, signature=""):
        return {"type": "thinking", "thinking": text, "signature": signature}

    redacted = {"type": "redacted_thinking", "data": "x"}
    pieces = [thinking("a"), thinking("b"), thinking("", "s1"), thinking("c", "s2"), redacted, redacted]
    deltas = [{"thinking_blocks": [piece]} for piece in (*pieces, thinking("d"))]
    signed = [thinking("ab", "s1"), thinking("c", "s2"), redacted, redacted]
    assert message_of(*deltas)["thinking_blocks"] == [*signed, thinking("d")]
    assert message_of(*deltas, finish=None)["thinking_blocks"] == signed


def test_content_parts_are_joined():
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    contents = ["", [thinking("a")], [thinking("b"), {"type": "text", "text": "c"}], "d"]
    found = message_of(*({"content": content} for content in contents))["content"]
    assert found == [thinking("ab"), {"type": "text", "text": "cd"}]


def test_unknown_fields_stay_with_their_message_and_call():
    extra = {"extra_content": {"google": {"thought_signature": "s"}}}
    first = {"index": 0, "id": "c1", "function": {"name": "f", "arguments": "{", "own": 1}}
    second = {"index": 0, "id": "c2", "function": {"name": "g", "arguments": "{}"}}
    message = message_of(
        {"aside": "a", "annotations": [{"n": 1}], "tool_calls": [first | extra]} | extra,
        {"aside": "b", "annotations": [{"n": 2}]} | extra,
        {"tool_calls": [{"index": 0, "function": {"arguments": "}"}} | extra, second]},
    )
    assert message.pop("tool_calls") == [
        {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}", "own": 1}} | extra,
        {"id": "c2", "type": "function", "function": {"name": "g", "arguments": "{}"}},
    ]
    usual = {"role": "assistant", "content": None}
    assert message == usual | extra | {"aside": "ab", "annotations": [{"n": 1}, {"n": 2}]}


def test_the_older_function_call_keeps_its_shape():
    pieces = [{"name": "f", "arguments": "{"}, {"arguments": "}"}]
    message = message_of(*({"function_call": piece} for piece in pieces))
    assert message == {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "f", "arguments": "{}"},
    }


def test_a_choice_keeps_its_position_when_an_earlier_one_has_not_begun():
    choices = request_for("chat", n=2).rebuild([chunk({"content": "b"}, index=1)])["choices"]
    assert [(each["index"], each["message"]["content"]) for each in choices] == [(0, None), (1, "b")]


def block(index, start, *deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
        event("content_block_stop", index=index),
    ]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_citations_compaction_and_a_fallback_are_as_in_the_sdk():
    cited = [
        {"type": "citations_delta", "citation": {"type": "char_location", "cited_text": t}} for t in "ab"
    ]
    summary = {"type": "compaction_delta", "content": "So far.", "encrypted_content": "x"}
    frames = [
        START,
        *block(0, {"type": "compaction", "content": None}, summary),
        *block(1, {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}),
        *block(2, {"type": "text", "text": ""}, *cited, {"type": "text_delta", "text": "Yes."}),
        event(
            "message_delta",
            delta={"stop_reason": "end_turn"},
            usage={"input_tokens": None, "output_tokens": 9},
            context_management={"applied_edits": []},
        ),
    ]
    theirs = streamed_by_sdk("messages", b"".join(frames)) | {"type": "message", "role": "assistant"}
    assert not list(differences(request_for("messages").rebuild(frames), theirs))


def test_cut_thinking_is_marked_or_closed():
    def cut(kind, text):
        return request_for("messages").rebuild([START, block(0, {"type": kind, kind: text})[0]])["content"][
            0
        ][kind]

    assert cut("thinking", "Again.") == "Again." + CUT_MARK
    assert cut("text", "<think>Again.") == "<think>Again.</think>"


def test_a_cut_reasoning_item_is_incomplete_and_has_no_encrypted_content():
    item = {"type": "reasoning", "id": "r1", "encrypted_content": "x"}
    added = {"type": "response.output_item.added", "output_index": 0, "item": item}
    expected = {"type": "reasoning", "id": "r1", "summary": [], "status": "incomplete"}
    assert request_for("responses").rebuild(frames_of(added))["output"] == [expected]
