"""An incident as an event: the JSON that is stored and that every sink gets."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from loopbreak.events.chat_text import chat_text
from loopbreak.events.control_characters import escape_controls
from loopbreak.events.record import Incident, kind_of
from loopbreak.events.titles import title_of
from loopbreak.store.redact import brief, redacted_unit

_STREAMS = {"reasoning": "thinking", "content": "output", "tool_arguments": "tool_arguments"}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def printable(text: str, size: int, secrets: Sequence[str] = ()) -> str:
    """Returns short text for one line of a log or a label, redacted and with control characters escaped."""
    return escape_controls(brief(text, size, secrets))


def clean(value: Any, secrets: Sequence[str] = (), depth: int = 3) -> Any:
    """Returns a small, valid JSON value with no credential in it."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping) and depth:
        items = itertools.islice(value.items(), 30)
        return {brief(str(key), 100, secrets): clean(item, secrets, depth - 1) for key, item in items}
    if isinstance(value, list | tuple) and depth:
        return [clean(item, secrets, depth - 1) for item in value[:30]]
    return brief(str(value), 300, secrets)


def event_of(incident: Incident, secrets: Sequence[str], *, excerpts: bool) -> dict[str, Any]:
    request, detection = incident.request, incident.detection
    model = brief(request.model, 200, secrets)
    details = clean(detection.details, secrets)
    if detection.span:
        details = {"stream": _STREAMS[detection.span.channel]} | details | {"escalated": incident.escalated}
    event = {
        "id": incident.id,
        "event": detection.rule,
        "timestamp": timestamp(incident.time),
        "model": {"id": model, "name": model, "provider": request.upstream},
        "sessionId": brief(request.session, 200, secrets) or request.conversation,
        "sessionFile": None,
        "cwd": None,
        "turnIndex": request.turn,
        "consecutiveLoops": incident.consecutive,
        "details": details,
        "rule": detection.rule,
        "kind": kind_of(detection.rule, incident.action, detection.details),
        "action": incident.action,
        "would": incident.would or None,
        "mode": request.mode,
        "outcome": incident.outcome,
        "opensStall": incident.is_first,
        "evidence": {
            "summary": brief(detection.summary, 500, secrets),
            "tool": brief(detection.tool, 200, secrets) or None,
            "messages": list(detection.indexes[-50:]),
            "span": dataclasses.asdict(detection.span) if detection.span else None,
        },
        "tokensSaved": incident.saved,
        "conversation": request.conversation,
        "tenant": brief(request.tenant, 200, secrets),
        "request": request.id,
        "dialect": request.dialect,
    }
    if excerpts:
        unit, note = brief(redacted_unit(detection, secrets), 2000), brief(incident.note, 4000, secrets)
        event["excerpt"] = {"unit": unit, "note": note, "task": title_of(request.messages, secrets)}
    return event | {"text": chat_text(event)}
