"""The session logs of Claude Code, Codex and pi.

Entries are taken in the order of the file, so work that was later rewound or compacted is judged too.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from loopbreak.cli.offline.bodies import request_of, view
from loopbreak.cli.offline.model import Problem, SavedConversation
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.wire import objects, string
from loopbreak_detectors import Call, Message


@dataclasses.dataclass(slots=True)
class _LoggedTurn:
    """The entries that make one message. A log writes each block of a reply on a line of its own."""

    agent: str
    line: int
    parts: list[Json]


def agent_of(entry: Json) -> str:
    """Whose conversation entry this is, or empty. `bare` is a message with no envelope."""
    kind, message = str(entry.get("type")), entry.get("message")
    if isinstance(message, dict) and kind in ("user", "assistant"):
        return "claude"
    if isinstance(message, dict) and kind == "message":
        return "pi"
    if kind == "response_item" and isinstance(entry.get("payload"), dict):
        return "codex"
    # The first rollouts had the items with no envelope.
    if kind in ("message", "reasoning") or kind.endswith(("_call", "_call_output")):
        return "codex"
    return "bare" if "role" in entry else ""


class SessionLog:
    """Collects one file's entries. Each sub-agent has a conversation of its own."""

    def __init__(self) -> None:
        self._threads: dict[str, list[_LoggedTurn]] = {}
        self._replies: dict[tuple[str, str], _LoggedTurn] = {}
        self._seen: set[str] = set()
        self._model = ""

    def note(self, entry: Json) -> None:
        """Takes the model's name from any entry that has it."""
        for holder in objects([entry.get("message"), entry.get("payload")]):
            if isinstance(model := holder.get("model"), str) and model != "<synthetic>":
                self._model = model

    def add(self, line: int, entry: Json) -> None:
        """Takes an entry for which `agent_of` names an agent."""
        agent = agent_of(entry)
        if agent == "claude":
            self._add_claude(line, entry)
            return
        turns = self._threads.setdefault("", [])
        inner = entry.get("message" if agent == "pi" else "payload")
        part = inner if agent != "bare" and isinstance(inner, dict) else entry
        same_reply = turns and turns[-1].agent == agent == "codex" and _by_model(turns[-1].parts[-1])
        if same_reply and _by_model(part):
            turns[-1].parts.append(part)
        else:
            turns.append(_LoggedTurn(agent, line, [part]))

    def _add_claude(self, line: int, entry: Json) -> None:
        message, uuid = entry["message"], str(entry.get("uuid") or line)
        # A resumed session repeats earlier entries, and an API error is logged as if the model had said it.
        if uuid in self._seen or entry.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            return
        self._seen.add(uuid)
        side = entry.get("isSidechain") and (entry.get("agentId") or "sidechain")
        thread = str(side or entry.get("parent_tool_use_id") or "")
        content = message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
        role = "system" if entry.get("isMeta") else entry["type"]
        part = {"role": role, "content": blocks}
        key = (thread, str(message.get("id") or uuid))
        if role == "assistant" and key in self._replies:
            self._replies[key].parts[0]["content"] += blocks
            return
        self._replies[key] = _LoggedTurn("claude", line, [part])
        self._threads.setdefault(thread, []).append(self._replies[key])

    def conversations(self) -> Iterator[SavedConversation | Problem]:
        for thread, turns in self._threads.items():
            messages: list[Message] = []
            lines: list[int] = []
            for turn in turns:
                try:
                    found = _messages(turn)
                except Unreadable as error:
                    yield Problem(turn.line, str(error))
                    continue
                messages += found
                lines += [turn.line] * len(found)
            yield SavedConversation(messages, lines, thread, self._model)


def _by_model(item: Json) -> bool:
    kind = str(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _messages(turn: _LoggedTurn) -> list[Message]:
    if turn.agent == "pi":
        return _pi(turn.parts[0])
    if turn.agent == "codex":
        return list(view("responses", {"input": turn.parts}).messages)
    if turn.agent == "claude":
        return list(view("messages", {"messages": turn.parts}).messages)
    return list(request_of({"messages": turn.parts}).messages)


def _pi(message: Json) -> list[Message]:
    content, role = message.get("content"), message.get("role")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)

    def of(kind: str) -> list[Json]:
        return [block for block in blocks if block.get("type") == kind]

    def joined(kind: str) -> str:
        return "\n".join(string(block.get(kind)) for block in of(kind))

    if role == "assistant":
        calls = tuple(
            Call(string(call.get("name")), _arguments(call.get("arguments")), string(call.get("id")))
            for call in of("toolCall")
        )
        # A failed request is logged as an empty reply.
        return [Message("assistant", joined("text"), joined("thinking"), calls)] if blocks else []
    media = tuple(map(wire.digest, of("image")))
    if role == "toolResult":
        id, failed = string(message.get("toolCallId")), bool(message.get("isError"))
        return [Message("tool", joined("text"), call_id=id, is_error=failed, media=media)]
    return [Message("user", joined("text"), media=media)] if role == "user" else []


def _arguments(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
