"""Streams a Chat or legacy Completions request whose client wants a whole reply, and builds that reply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Reply, Unreadable
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.pieces import by_field, join_objects, join_parts, join_values, thinking_blocks
from loopbreak.dialects.chat.reader import ChatReader, FirstChunk
from loopbreak.dialects.wire import objects, string

_WHOLE_ONLY = (
    "audio",
    "background",
    "deferred",
    "echo",
    "return_hidden_states",
    "return_meta_info",
    "return_routed_experts",
    "use_beam_search",
)
"""Request fields that ask for something that chunks do not carry."""
_PADDING = ("obfuscation", "p")
"""Random text that hides a chunk's length, from OpenAI and from Mistral."""
_LABELS = ("role", "channel", "name", "id", "type", "phase", "reasoning_opaque")
"""The strings of a delta that come whole, and may come again. All others come in pieces."""
_MOST_CHOICES = 128
_STATUSES = {
    "invalid_api_key": 401,
    "authentication": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "request_too_large": 413,
    "rate_limit": 429,
    "too_many_requests": 429,
    "quota": 429,
    "overloaded": 503,
    "unavailable": 503,
    "timeout": 504,
    **dict.fromkeys(("invalid", "context_length", "context_size", "content_filter", "policy", "image"), 400),
}
"""For an error that names no status, by the first of these words that is in its code, or else its type."""


def stream_fields(fields: Mapping[str, msgspec.Raw]) -> Json | None:
    """The fields to set so that the request streams with usage. None if a stream would lose something."""
    if (
        any(wire.field(fields, name, object) for name in _WHOLE_ONLY)
        or wire.field(fields, "best_of", object) not in (None, 1)
        or wire.field(fields, "prompt_logprobs", object) is not None  # 0 asks for the prompt's own tokens.
        or any(kind != "text" for kind in wire.field(fields, "modalities", list) or ())
    ):
        return None
    options = wire.field(fields, "stream_options", dict) or {}
    return {"stream": True, "stream_options": options | {"include_usage": True}}


def rebuild(frames: Sequence[bytes], count: int = _MOST_CHOICES) -> Json:
    """The whole reply, as far as it got. `count` is how many choices were asked for. Raises Unreadable."""
    try:
        return _rebuild(frames, count)
    except RecursionError as error:
        raise Unreadable("the JSON is nested too deep") from error


def _rebuild(frames: Sequence[bytes], count: int) -> Json:
    first = FirstChunk()
    reader = ChatReader(count, first)
    heads: list[Json] = []
    choices: defaultdict[int, _ChoiceSoFar] = defaultdict(_ChoiceSoFar)
    for frame in frames:
        event, data = reader.read(frame), wire.payload(frame)
        if event.data is None:
            continue
        chunk = wire.load_object(data)
        places = (place for _, channel, _, place in event.pieces if channel == "tool_arguments")
        for (index, *_), choice in zip(event.data, chunk.pop("choices", None) or (), strict=True):
            choices[index].add(choice, places)
            if choice.get("usage"):
                chunk["usage"] = choice["usage"]
        heads.append(chunk)
    if not choices:
        raise Unreadable("no choices")
    opening = wire.load_object(wire.payload(first.frame))
    legacy = all("text" in choice and not choice.get("delta") for choice in opening["choices"])
    # A choice is known by its position, so one that has not begun still takes its place.
    indexes = sorted({*choices, *range(min(max(choices), _MOST_CHOICES))})
    body = {key: value for key, value in join_objects(heads, lists=False).items() if key not in _PADDING}
    body |= {key: opening[key] for key in ("id", "created", "model") if opening.get(key)}
    return body | {
        "object": "text_completion" if legacy else "chat.completion",
        "choices": [choices[index].json(index, reader.reply(index), legacy) for index in indexes],
    }


def error_of(frame: bytes) -> tuple[int, Json]:
    """The HTTP status and body that stand for an error inside a stream."""
    chunk = wire.load_object(wire.payload(frame))
    error = chunk.get("error")
    if not isinstance(error, dict):
        error = {
            "message": string(error or chunk.get("message")),
            "code": chunk.get("code") or chunk.get("error_type"),
        }
    status = _status(error, chunk)
    usual = wire.openai_error(status, "", "")["error"] | {"code": None}
    return status, {"error": usual | error | {"message": error.get("message") or "The upstream failed."}}


def _status(error: Json, chunk: Json) -> int:
    for value in (each.get(key) for each in (error, chunk) for key in ("status_code", "status", "code")):
        if status := wire.error_status(value):
            return status
    names = (string(error.get(key)).lower() for key in ("code", "type"))
    return next((status for name in names for word, status in _STATUSES.items() if word in name), 500)


class _ChoiceSoFar:
    """The pieces of one choice. The reader says which call a piece is of, and joins what it reads."""

    def __init__(self) -> None:
        self._fields: list[Json] = []
        self._deltas: list[Json] = []
        self._calls: defaultdict[int, list[Json]] = defaultdict(list)

    def add(self, choice: Json, places: Iterator[int]) -> None:
        delta = dict(choice.get("delta") or {})
        for call in chat.calls_of(delta):
            self._calls[next(places)].append(call)
        if choice.get("text") and not delta.get("content"):
            delta["content"] = choice["text"]
        self._deltas.append(delta)
        # Perplexity's `message` is the text so far.
        self._fields.append(_without(choice, "delta", "text", "message", "usage"))

    def json(self, index: int, reply: Reply, legacy: bool) -> Json:
        fields = join_objects(self._fields) | {"index": index}
        usual = None if reply.server_stop else chat.finish_reason("stop", calls=bool(self._calls))
        fields["finish_reason"] = fields.get("finish_reason") or usual
        message = self._message(reply, bool(fields["finish_reason"]))
        return fields | ({"text": string(message["content"])} if legacy else {"message": message})

    def _message(self, reply: Reply, finished: bool) -> Json:
        message: Json = {"role": None, "content": None}
        for key, values in by_field(self._deltas).items():
            if key == "content" and any(isinstance(value, list) for value in values):
                message[key] = join_parts([part for value in values for part in _as_parts(value)])
            else:
                message[key] = join_values(values, text=key not in _LABELS)
        blocks = objects(message.get("thinking_blocks"))
        message |= reply.native.signed | {"role": "assistant"}
        if blocks:
            message["thinking_blocks"] = thinking_blocks(blocks, finished=finished)
        calls = [_call(self._calls[place], call) for place, call in enumerate(reply.native.calls)]
        if objects(message.get("tool_calls")):
            message["tool_calls"] = calls
        elif calls:
            message["function_call"] = calls[0]["function"]
        return message


def _call(pieces: list[Json], read: Json) -> Json:
    kind = "custom" if "custom" in read else "function"
    call = _without(join_objects(pieces), "index")
    inner = call[kind] if isinstance(call.get(kind), dict) else {}
    return call | {"type": call.get("type") or kind, kind: inner | read[kind]}


def _as_parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if string(content) else objects(content)


def _without(value: Json, *keys: str) -> Json:
    return {key: each for key, each in value.items() if key not in keys}
