"""The HTTP error that an error inside a stream stands for, in the APIs that have OpenAI's error shape."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.wire import Json, string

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
"""An error that names no status gets that of the first of these words in its code, or else its type."""


def http_error(event: Json) -> tuple[int, Json]:
    """Returns the HTTP status and body that stand for an error event."""
    error = event.get("error")
    if not isinstance(error, dict):
        error = {
            "message": string(error or event.get("message")),
            "code": event.get("code") or event.get("error_type"),
        }
    status = _status(error, event)
    usual = wire.openai_error(status, "", "")["error"] | {"code": None}
    return status, {"error": usual | error | {"message": error.get("message") or "The upstream failed."}}


def _status(error: Json, event: Json) -> int:
    for value in (each.get(key) for each in (error, event) for key in ("status_code", "status", "code")):
        if status := wire.error_status(value):
            return status
    names = (string(error.get(key)).lower() for key in ("code", "type"))
    return next((status for name in names for word, status in _STATUSES.items() if word in name), 500)
