"""Gemini's chunks: each a whole response, sent as an SSE event or as an item of one JSON array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Usage
from loopbreak.dialects.wire import as_object, objects

FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS"}
BLOCKED = {"finishReason": "OTHER"}
"""This stands for the candidate of a reply whose prompt was blocked, which has none."""
_PLAIN_PART = frozenset(["text", "thought", "thoughtSignature", "functionCall"])
_OPAQUE_FIELDS = frozenset(["groundingMetadata", "urlContextMetadata", "logprobsResult"])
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


def load(frame: bytes) -> Json:
    """Parses a frame, where an error is bare JSON even inside an SSE stream. Raises Unreadable."""
    bare = frame.lstrip(b"[, \t\r\n")
    return wire.load_object(bare if bare.startswith(b"{") else wire.payload(frame))


def candidates_of(chunk: Json) -> list[Json]:
    if candidates := objects(chunk.get("candidates")):
        return candidates
    return [BLOCKED] if as_object(chunk.get("promptFeedback")).get("blockReason") else []


def index_of(candidate: Json) -> int:
    return wire.count(candidate.get("index"))


def with_parts(candidate: Json, parts: list[Json]) -> Json:
    """Returns a candidate with these parts. The SDK's chat forgets a turn if one chunk of it has none."""
    content = {"role": "model"} | as_object(candidate.get("content")) | {"parts": parts or [{"text": ""}]}
    return candidate | {"content": content}


def finish_reason(candidate: Json) -> Any:
    reason = candidate.get("finishReason")
    return None if reason == "FINISH_REASON_UNSPECIFIED" else reason


def is_opaque(candidate: Json, parts: Sequence[Json]) -> bool:
    """Tells whether a candidate with these parts has more than reasoning, text and calls for the client."""
    if not all(map(_PLAIN_PART.issuperset, parts)):
        return True
    if _OPAQUE_FIELDS.isdisjoint(candidate):
        return False
    return any(wire.has_content(candidate.get(name)) for name in _OPAQUE_FIELDS)


def with_usage(chunk: Json, usage: Usage) -> Json:
    own = as_object(chunk.get("usageMetadata"))
    counts = {
        "promptTokenCount": usage.input,
        "candidatesTokenCount": max(0, usage.output - wire.count(own.get("thoughtsTokenCount"))),
        "totalTokenCount": usage.input + usage.output,
    }
    return chunk | {"usageMetadata": own | counts}


def after_retry(chunk: Json) -> Json:
    """Ends a retry as at the token limit if it has a continuation token, which the client cannot use."""
    for candidate in objects(chunk.get("candidates")):
        if candidate.pop("continuationToken", None) or candidate.get("finishReason") == "CONTINUATION":
            candidate["finishReason"] = FINISH_REASONS["length"]
    return {name: value for name, value in chunk.items() if name != "continuationToken"}
