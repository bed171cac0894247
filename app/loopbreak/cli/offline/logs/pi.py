"""pi's sessions, and what `pi --mode json` prints."""

from __future__ import annotations

from collections import defaultdict

from loopbreak.cli.offline.logs.base import Log, blocks_of, call, calls_of, reply, said, text_of, unless_empty
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects.base import Json
from loopbreak.dialects.wire import as_object, string
from loopbreak_detectors import Message

_EVENTS = (
    *("agent_start", "agent_end", "turn_start", "turn_end", "message_update", "message_end"),
    *("tool_execution_start", "tool_execution_update", "tool_execution_end"),
)
_FIELDS = ("message", "messages", "assistantMessageEvent", "toolCallId")


def is_entry(entry: Json) -> bool:
    kind, message = entry.get("type"), as_object(entry.get("message"))
    if kind == "message_start":  # Anthropic's streams have this event too.
        return "stopReason" in message or message.get("role") not in (None, "assistant")
    if kind in _EVENTS:
        return len(entry) == 1 or not entry.keys().isdisjoint(_FIELDS)
    if kind in ("model_change", "thinking_level_change"):
        return "timestamp" in entry
    return (kind == "message" and bool(message)) or (kind == "session" and "cwd" in entry)


class Pi(Log):
    def __init__(self) -> None:
        super().__init__()
        self._pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        """The deltas of a reply that has not ended, by their type and block."""
        self._partial: Json = {}
        """Older versions repeat the whole reply so far in each update."""
        self._start = 0

    def take(self, entry: Json) -> None:
        kind, message = entry["type"], as_object(entry.get("message"))
        if kind in ("session", "message_start"):
            self.flush()
            self._start = self.line
        if kind == "session":
            self.begin()
        elif kind == "message_update":
            event, self._partial = as_object(entry.get("assistantMessageEvent")), message
            self._pieces[str(event.get("type")), str(event.get("contentIndex"))] += [
                string(event.get("delta"))
            ]
        elif kind in ("message", "message_end"):
            self._pieces.clear()
            self._partial, self.model = {}, string(message.get("model")) or self.model
            self.add(_messages(message))

    def flush(self) -> None:
        def texts(kind: str) -> list[str]:
            return ["".join(pieces) for (of, _), pieces in self._pieces.items() if of == f"{kind}_delta"]

        calls = [call("tool", arguments, "") for arguments in texts("toolcall")]
        streamed = reply("\n".join(texts("text")), "\n".join(texts("thinking")), calls)
        self.add(_messages(self._partial) or unless_empty([streamed]), self._start)
        self._pieces.clear()
        self._partial = {}


def _messages(message: Json) -> list[Message]:
    content, role = message.get("content"), message.get("role")
    if role == "toolResult":
        return [said("tool", content, message.get("toolCallId"), failed=message.get("isError"))]
    if role != "assistant":
        return [said("user", content)] if role == "user" else []
    blocks = blocks_of(content)
    calls = calls_of(blocks, "toolCall")
    turn = reply(text_of(blocks), text_of(blocks, "thinking", "thinking"), calls)
    failed = message.get("stopReason") in ("error", "aborted")
    return unless_empty([turn] if failed else checked([turn], message))
