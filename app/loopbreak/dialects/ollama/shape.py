"""Ollama's chunks: one line of JSON each. Those of `/api/generate` have their words at the top level."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak.dialects.chunks.shape import CallPiece, ChunkShape, ChunkStep, ReadChunk
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Call


class _OllamaWords(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: Any = None
    images: Any = None


class _OllamaLine(msgspec.Struct, gc=False):
    message: _OllamaWords | None = None
    response: str | None = None
    thinking: str | None = None
    done: bool | None = None
    done_reason: Any = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None
    logprobs: Any = None
    image: Any = None


_LINE = msgspec.json.Decoder(_OllamaLine)


def call_of(call: Json) -> Call:
    function = as_object(call.get("function"))
    name = string(function.get("name"))
    return Call(name, wire.arguments_text(function.get("arguments") or {}), name)


def error_object(code: str, message: str, info: Json | None = None) -> Json:
    return {"error": message, "code": code} | ({"loopbreak": info} if info else {})


class OllamaShape(ChunkShape):
    def __init__(self, model: str, *, chat: bool, context: msgspec.Raw | None = None) -> None:
        """`context` is what a client of `/api/generate` has of its conversation so far."""
        self._model, self._chat, self._context = model, chat, context
        self._created = ""

    def read(self, frame: bytes) -> ReadChunk | None:
        line = wire.load_typed(frame, _LINE)
        if line is None or line.error:
            return ReadChunk((), failed=True) if line else None
        if not self._chat:
            step = ChunkStep(0, line.response or "", line.thinking or "")
        elif words := line.message:
            step = ChunkStep(0, words.content or "", words.thinking or "")
            if words.tool_calls:
                step.calls = [CallPiece(each, call_of(each).arguments) for each in objects(words.tool_calls)]
        else:
            step = ChunkStep(0, "", "")
        step.opaque = bool(line.logprobs or line.image or (line.message and line.message.images))
        if not line.done:
            return None if line.done is None else ReadChunk((step,))
        step.finish = "length" if line.done_reason == "length" else "stop"
        step.interrupted = line.done_reason not in (None, "", "stop", "length")
        return ReadChunk((step,), Usage(wire.count(line.prompt_eval_count), wire.count(line.eval_count)))

    def load(self, frame: bytes) -> Json:
        return wire.load_object(frame)

    def call(self, pieces: Sequence[Json]) -> Call:
        return call_of(pieces[0])

    def chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        self._created = self._created or datetime.now(UTC).isoformat().replace("+00:00", "Z")
        chunk = self.with_words({"model": self._model, "created_at": self._created}, text) | {"done": False}
        return self.ended(chunk, ending) if ending else chunk

    def ended(self, chunk: Json, ending: Ending) -> Json:
        """Without a `context`, a client would begin its conversation anew."""
        kept = {"context": self._context} if self._context and "context" not in chunk else {}
        return chunk | kept | {"done": True, "done_reason": ending}

    def with_words(self, chunk: Json, text: str, **more: Any) -> Json:
        """A value of None in `more` removes that field."""
        holder = {"role": "assistant"} | as_object(chunk.get("message")) if self._chat else chunk
        changed = holder | {"content" if self._chat else "response": text} | more
        changed = {name: value for name, value in changed.items() if value is not None or name not in more}
        return chunk | {"message": changed} if self._chat else changed

    def patch(self, chunk: Json, texts: Sequence[str | None]) -> Json | None:
        if not texts:
            return chunk
        return None if texts[0] is None else self.with_words(chunk, texts[0])

    def with_usage(self, chunk: Json, usage: Usage) -> Json:
        return chunk | {"prompt_eval_count": usage.input, "eval_count": usage.output}

    def frame(self, chunk: Json, *, first: bool, last: bool = False) -> bytes:
        return wire.dumps_line(chunk) + b"\n"

    def error(self, status: int, code: str, message: str, info: Json | None, *, first: bool) -> bytes:
        return self.frame(error_object(code, message, info), first=first)
