"""Errors in Anthropic's shape, and the way past an upstream's refusal of a thinking block."""

from __future__ import annotations

import re
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.errors import http_error
from loopbreak.dialects.messages import blocks as content

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_OVERLOADED = 529
_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_INVALID = re.compile(rb"signature|invalid .?data|cannot be modified|different conversation", re.IGNORECASE)


def error_object(status: int, code: str, message: str, info: Json | None = None) -> Json:
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    error: Json = {"type": "error", "error": {"type": kind, "message": message, "code": code}}
    return error | {"loopbreak": info} if info else error


def error_of(event: Json) -> tuple[int, Json]:
    """Returns the HTTP status and body that stand for an error event."""
    own = wire.as_object(event.get("error"))
    # Gateways pass on errors in OpenAI's shape, so their codes count here too.
    status, read = http_error(event | {"error": event.get("error") or event.get("message")})
    if own.get("type") == "overloaded_error":
        status = _OVERLOADED
    usual = {"type": error_object(status, "", "")["error"]["type"]}
    return status, event | {"type": "error", "error": usual | own | {"message": read["error"]["message"]}}


def rescue(body: bytes, error: bytes) -> tuple[bytes, dict[str, str]] | None:
    """Removes unsigned thinking, and lets the upstream drop thinking that does not fit its prefix."""
    if b"thinking" not in error or not _INVALID.search(error):
        return None
    try:
        fields = wire.raw_fields(body)
        entries = wire.field(fields, "messages", list) or []
        # The models that bind thinking think adaptively when a request does not say.
        default = {"type": "adaptive" if b"different conversation" in error else "disabled"}
        thinking = wire.field(fields, "thinking", dict) or default
    except Unreadable:
        return None
    can_drop = thinking.get("type") in ("enabled", "adaptive")
    changed: Json = {}
    kept = [_without_thinking(entry, keep_signed=can_drop) for entry in entries]
    if kept != entries:
        changed["messages"] = kept
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    if can_drop and thinking | binding != thinking:
        changed["thinking"] = thinking | binding
    return (wire.dumps({**fields, **changed}), dict(_BETA) if can_drop else {}) if changed else None


def _without_thinking(entry: Any, keep_signed: bool) -> Any:
    blocks = content.blocks_of(entry.get("content")) if isinstance(entry, dict) else []
    kept = [
        b for b in blocks if b.get("type") not in content.THINKING or (keep_signed and content.is_signed(b))
    ]
    return entry if len(kept) == len(blocks) else entry | {"content": content.sendable(kept)}
