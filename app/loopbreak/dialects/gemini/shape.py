"""Gemini's chunks: each a whole response, sent as an SSE event or as an item of one JSON array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Unreadable, Usage
from loopbreak.dialects.chunks.shape import CallPiece, ChunkShape, ChunkStep, ReadChunk
from loopbreak.dialects.gemini import parts as part_rules
from loopbreak.dialects.gemini.parts import is_answer, is_call, parts_of
from loopbreak.dialects.wire import as_object, objects
from loopbreak_detectors import Call

FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS"}
_PLAIN_PART = frozenset(["text", "thought", "thoughtSignature", "functionCall"])
_OPAQUE_FIELDS = ("groundingMetadata", "urlContextMetadata", "logprobsResult")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def error_object(status: int, code: str, message: str, info: Json | None = None) -> Json:
    name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
    cause = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "loopbreak"}
    error = {"error": {"code": status, "message": message, "status": name, "details": [cause]}}
    return error | ({"loopbreak": info} if info else {})


def index_of(candidate: Json) -> int:
    return wire.count(candidate.get("index"))


def with_parts(candidate: Json, parts: list[Json]) -> Json:
    """The SDK's chat forgets a whole turn if one chunk of it has no part."""
    content = {"role": "model"} | as_object(candidate.get("content")) | {"parts": parts or [{"text": ""}]}
    return candidate | {"content": content}


class GeminiShape(ChunkShape):
    frame_end = b"\n\n"
    error_pause = 0.25
    """The JavaScript SDK reads an error only from a network read that holds nothing else."""
    array = False
    """The stream is a JSON array."""

    def read(self, frame: bytes) -> ReadChunk | None:
        try:
            chunk = self.load(frame)
        except Unreadable:
            return None
        steps = [_step(candidate) for candidate in objects(chunk.get("candidates"))]
        if not steps and as_object(chunk.get("promptFeedback")).get("blockReason"):
            steps = [ChunkStep(0, "", "", finish="stop", interrupted=True)]
        return ReadChunk(steps, _usage(chunk.get("usageMetadata")), bool(chunk.get("error")))

    def load(self, frame: bytes) -> Json:
        """An error inside an SSE stream is bare JSON, as a whole reply is."""
        bare = frame.lstrip(b"[, \t\r\n")
        return wire.load_object(bare if bare.startswith(b"{") else wire.payload(frame))

    def call(self, pieces: Sequence[Json]) -> Call:
        return part_rules.call_of(part_rules.whole_call(pieces))

    def chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        finish = {"finishReason": FINISH_REASONS[ending]} if ending else {}
        candidate = with_parts({}, [{"text": text}]) | finish | {"index": choice}
        return {"candidates": [candidate]} | self._identity("responseId", "modelVersion")

    def patch(self, chunk: Json, texts: Sequence[str | None]) -> Json | None:
        candidates = objects(chunk.get("candidates"))
        if not candidates:
            return chunk
        pairs = zip(candidates, texts, strict=True)
        kept = [_with_text(candidate, text) for candidate, text in pairs if text is not None]
        return chunk | {"candidates": kept} | self._identity("responseId") if kept else None

    def with_usage(self, chunk: Json, usage: Usage) -> Json:
        own = as_object(chunk.get("usageMetadata"))
        counts = {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": max(0, usage.output - wire.count(own.get("thoughtsTokenCount"))),
            "totalTokenCount": usage.input + usage.output,
        }
        return chunk | {"usageMetadata": own | counts}

    def after_retry(self, chunk: Json) -> Json:
        """A continuation token stands for the retry's contents, so the reply ends as at the token limit."""
        for candidate in objects(chunk.get("candidates")):
            if candidate.pop("continuationToken", None) or candidate.get("finishReason") == "CONTINUATION":
                candidate["finishReason"] = FINISH_REASONS["length"]
        return {name: value for name, value in chunk.items() if name != "continuationToken"}

    def frame(self, chunk: Json, *, first: bool, last: bool = False) -> bytes:
        data = wire.dumps_line(chunk)
        if self.array:
            return (b"[" if first else b",\r\n") + data + (b"]" if last else b"")
        return data + b"\n" if "error" in chunk else b"data: %b\r\n\r\n" % data

    def error(self, status: int, code: str, message: str, info: Json | None, *, first: bool) -> bytes:
        return self.frame(error_object(status, code, message, info), first=first, last=True)

    def keepalive(self) -> bytes:
        """The bracket that opens an array may be in an event that is held."""
        return b"\n" if self.array else super().keepalive()

    def _identity(self, *names: str) -> Json:
        first = self.load(self.first) if self.first else {}
        return {name: first[name] for name in names if name in first}


def _step(candidate: Json) -> ChunkStep:
    parts, reason = parts_of(candidate.get("content")), candidate.get("finishReason")
    calls = [CallPiece(part, _written(part), part_rules.continues(part)) for part in parts if is_call(part)]
    step = ChunkStep(index_of(candidate), *part_rules.words(parts), calls, parts=parts)
    if reason and reason != "FINISH_REASON_UNSPECIFIED":
        step.finish = "length" if reason == FINISH_REASONS["length"] else "stop"
        step.interrupted = reason not in FINISH_REASONS.values()
    step.opaque = not all(map(_PLAIN_PART.issuperset, parts)) or any(
        wire.has_content(candidate[name]) for name in _OPAQUE_FIELDS if name in candidate
    )
    return step


def _written(call: Json) -> str:
    pieces = (wire.arguments_text(value) for _, value in part_rules.partial_arguments(call))
    return wire.arguments_text(part_rules.function_call(call).get("args")) + "".join(pieces)


def _with_text(candidate: Json, text: str) -> Json:
    """Each part stays, since it may have a signature."""
    parts = parts_of(candidate.get("content"))
    if part_rules.words(parts)[0] == text:
        return candidate
    first = next((at for at, part in enumerate(parts) if is_answer(part)), None)
    parts = [part | {"text": ""} if is_answer(part) else part for part in parts]
    if first is None:
        return with_parts(candidate, [{"text": text}, *parts])
    parts[first]["text"] = text
    return with_parts(candidate, parts)


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    output = wire.count(usage.get("candidatesTokenCount")) + wire.count(usage.get("thoughtsTokenCount"))
    return Usage(
        wire.count(usage.get("promptTokenCount")), output, wire.count(usage.get("cachedContentTokenCount"))
    )
