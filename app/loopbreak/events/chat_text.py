"""An event as one line for a chat channel."""

from __future__ import annotations

import html
from collections.abc import Mapping
from typing import Any

from loopbreak.events.control_characters import escape_controls

_DONE = {
    "observe": "saw a loop",
    "advise": "sent the model a note",
    "resume": "cut a loop and asked again",
    "block": "blocked a repeated step",
    "switch": "switched to the fallback model",
    "cut": "cut a loop and ended the reply",
    "halt": "halted a conversation",
}
_NO_LOOP = {
    "operator_stop": "stopped a reply",
    "error_cleared": "saw an error clear",
    "budget_watched": "saw a budget run low or out",
}


def chat_text(event: Mapping[str, Any]) -> str:
    did = _NO_LOOP.get(event["kind"]) or _DONE[event["action"]]
    would = f" (enforce mode would {event['would']})" if event["would"] else ""
    facts = {
        "Task": event.get("excerpt", {}).get("task"),
        "Model": event["model"]["id"],
        "Tenant": event["tenant"],
        "Conversation": event["conversation"],
    }
    rest = " ".join(f"{name} {_literal(value)}." for name, value in facts.items() if value)
    return f"loopbreak {did}{would}: {_literal(event['evidence']['summary'])}. {rest}"


def _literal(text: str) -> str:
    """Callers and models choose names, which must not become a link or call a whole channel."""
    line = escape_controls(" ".join(text.replace("`", "'").split()))
    return f"`{html.escape(line, quote=False)}`"
