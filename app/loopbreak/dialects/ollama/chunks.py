"""Ollama's chunks: one line of JSON each. A whole reply has the same shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak.dialects.think import split_think
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Call, Message


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: Any = None
    images: Any = None


class Chunk(msgspec.Struct, gc=False):
    """The fields of a chunk that we read. Without `done` it is no chunk."""

    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    done: bool | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None
    logprobs: Any = None
    image: Any = None

    def is_opaque(self) -> bool:
        return bool(self.logprobs or self.image or (self.message and self.message.images))

    def usage(self) -> Usage | None:
        return Usage(wire.count(self.prompt_eval_count), wire.count(self.eval_count)) if self.done else None


CHUNK = msgspec.json.Decoder(Chunk)


@dataclass(frozen=True, slots=True)
class Route:
    """Where the chunks have their words: in `message` for `/api/chat`, and at the top for `/api/generate`."""

    chat: bool
    context: msgspec.Raw | None = None
    """What a client of `/api/generate` has of its conversation so far."""

    def message(self, chunk: Json) -> Json:
        """Returns a chunk's words as a message of `/api/chat`."""
        if self.chat:
            return as_object(chunk.get("message"))
        return {"content": chunk.get("response"), "thinking": chunk.get("thinking")}

    def with_words(self, chunk: Json, text: str, **more: Any) -> Json:
        """Returns the chunk with this text and these fields beside it. A value of None removes a field."""
        holder = {"role": "assistant"} | as_object(chunk.get("message")) if self.chat else chunk
        changed = holder | {"content" if self.chat else "response": text} | more
        changed = {name: value for name, value in changed.items() if value is not None or name not in more}
        return chunk | {"message": changed} if self.chat else changed

    def ended(self, chunk: Json, ending: Ending) -> Json:
        """Returns the chunk as a last one. Without a `context`, a client would lose its conversation."""
        kept = {"context": self.context} if self.context and "context" not in chunk else {}
        return chunk | kept | {"done": True, "done_reason": ending}


def call_of(call: Json) -> Call:
    """Reads a call. Clients drop, add and change its id, so the tool's name stands for one."""
    function = as_object(call.get("function"))
    name = string(function.get("name"))
    return Call(name, wire.arguments_text(function.get("arguments") or {}), name)


def read_turn(message: Json) -> Message:
    inline, text, _ = split_think(string(message.get("content")))
    calls = tuple(map(call_of, objects(message.get("tool_calls"))))
    return Message("assistant", text, string(message.get("thinking")) + inline, calls)


def with_usage(chunk: Json, usage: Usage) -> Json:
    return chunk | {"prompt_eval_count": usage.input, "eval_count": usage.output}


def error_object(code: str, message: str, info: Json | None = None) -> Json:
    return {"error": message, "code": code} | ({"loopbreak": info} if info else {})
