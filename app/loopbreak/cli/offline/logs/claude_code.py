"""Claude Code's sessions, and its `stream-json` output."""

from __future__ import annotations

from loopbreak.cli.offline.bodies import read_entry
from loopbreak.cli.offline.logs.base import Log, blocks_of
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects.base import Json
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_NOTES = (
    *("summary", "system", "attachment", "progress", "queue-operation", "file-history-snapshot"),
    *("last-prompt", "permission-mode", "mode", "custom-title", "ai-title", "agent-name"),
)


def is_entry(entry: Json) -> bool:
    """Also true of the bookkeeping in a session and beside it, which can fill a whole file."""
    is_note = entry.get("type") in _NOTES and not entry.keys().isdisjoint(
        ("sessionId", "leafUuid", "snapshot")
    )
    is_index = entry.keys() >= {"version", "entries", "originalPath"}
    is_sub_agent = "agentType" in entry and not any(isinstance(each, list) for each in entry.values())
    return _is_message(entry) or is_note or is_index or is_sub_agent


def _is_message(entry: Json) -> bool:
    return entry.get("type") in ("user", "assistant") and isinstance(entry.get("message"), dict)


class ClaudeCode(Log):
    """Each block of a reply is on a line of its own, and the lines of sub-agents may come between them."""

    def __init__(self) -> None:
        super().__init__()
        self._agents: dict[str, dict[str, tuple[int, Json]]] = {}
        self._seen: set[str] = set()

    def take(self, entry: Json) -> None:
        if not _is_message(entry):
            return
        message, uuid = entry["message"], str(entry.get("uuid") or len(self._seen))
        # A resumed session repeats earlier entries, and an API error is logged as if the model had said it.
        if uuid in self._seen or entry.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            return
        self._seen.add(uuid)
        self.model = string(message.get("model")) or self.model
        role = "system" if entry.get("isMeta") else entry["type"]
        if not message.get("content"):  # Other agents use this envelope for messages of their own shape.
            checked([Message(entry["type"])], message)
        side = entry.get("isSidechain") and (entry.get("agentId") or "sidechain")
        turns = self._agents.setdefault(str(side or entry.get("parent_tool_use_id") or ""), {})
        key = str((role == "assistant" and message.get("id")) or uuid)
        _, turn = turns.setdefault(key, (self.line, {"role": role, "content": []}))
        turn["content"] += blocks_of(message.get("content"))

    def flush(self) -> None:
        for agent, turns in self._agents.items():
            self.begin(agent)
            for self.line, turn in turns.values():
                self.add(read_entry("messages", turn))
