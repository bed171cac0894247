"""The log line of a finished request."""

from __future__ import annotations

import json
import logging
import re

from loopbreak.events.finished import FinishedRequest

LOGGER = logging.getLogger("loopbreak.requests")
_BARE = re.compile(r"[\w./:@+-]+", re.ASCII)


def log_request(request: FinishedRequest, *, as_json: bool) -> None:
    """Logs a request that has been masked. A field that does not apply is left out."""
    fields = {name: value for name, value in _fields(request).items() if value is not None and value != ""}
    if as_json:
        LOGGER.info("request", extra={"fields": fields})
    else:
        LOGGER.info("request %s", " ".join(f"{name}={_word(value)}" for name, value in fields.items()))


def _fields(request: FinishedRequest) -> dict[str, object]:
    fields: dict[str, object] = {
        "method": request.method,
        "path": request.path,
        "status": request.status,
        "outcome": request.outcome,
        "error": request.error,
    }
    if found := request.finding:
        fields |= {"rule": found.rule, "action": found.action, "would": found.would, "event": found.event}
    if request.id:
        fields |= {"model": request.model, "stream": request.stream, "attempts": len(request.attempts)}
    if (usage := request.usage).calls:
        fields |= {"input_tokens": usage.input, "output_tokens": usage.output}
        fields |= {"cached_tokens": usage.cache_read or None, "estimated_tokens": usage.estimated or None}
    return fields | {
        "first_byte_ms": _milliseconds(request.first_byte),
        "duration_ms": _milliseconds(request.duration),
        "delay_ms": _milliseconds(request.delay),
        "client": request.client,
        "tenant": request.tenant,
        "conversation": request.conversation,
        "upstream": request.upstream,
        "request": request.id,
    }


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 1)


def _word(value: object) -> str:
    """Quotes a value that could otherwise pose as further fields."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if _BARE.fullmatch(text) else json.dumps(text, ensure_ascii=False)
