"""Codex's rollouts, and what `codex exec --json` prints."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from typing import Any

from loopbreak.cli.offline.bodies import read_entry
from loopbreak.cli.offline.logs.base import Log, call, reply, said, unless_empty
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.dialects.responses import items
from loopbreak.dialects.wire import as_object, string
from loopbreak_detectors import Call, Message

_ENVELOPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_WRAPPED = re.compile(r"\S*sh -l?c ")


def is_rollout_entry(entry: Json) -> bool:
    """The first rollouts had the items of the Responses API with no envelope."""
    kind = string(entry.get("type"))
    if kind in _ENVELOPES:
        return isinstance(entry.get("payload"), dict)
    is_call = kind.endswith(("_call", "_call_output")) and not kind.startswith("tool_call")
    return is_call or kind == "reasoning" or (kind == "message" and "role" in entry)


class Rollout(Log):
    def __init__(self) -> None:
        super().__init__()
        self._reply: list[Json] = []
        self._start = 0

    def take(self, entry: Json) -> None:
        item = entry["payload"] if entry["type"] in _ENVELOPES else entry
        self.model = string(item.get("model")) or self.model
        if (item is not entry and entry["type"] != "response_item") or items.is_aside(item):
            return
        messages = read_entry("responses", item)
        if any(message.role == "assistant" for message in messages):
            self._start = self._start if self._reply else self.line
            self._reply.append(item)
        else:
            self.flush()
            self.add(messages)

    def flush(self) -> None:
        self.add([items.read_turn(self._reply)] if self._reply else [], self._start)
        self._reply = []


def is_exec_event(entry: Json) -> bool:
    kind = string(entry.get("type"))
    has_item = kind.startswith("item.") and isinstance(entry.get("item"), dict)
    return has_item or (kind == "thread.started" and "thread_id" in entry)


class ExecEvents(Log):
    """The events have no prompt and do not mark where a reply ends, so each call is taken as one."""

    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._searches: list[str] = []
        self._start = 0

    def take(self, entry: Json) -> None:
        if entry["type"] == "thread.started":
            self.flush()
            self.begin()
        item = as_object(entry.get("item"))
        kind = string(item.get("type") or item.get("item_type"))
        if entry["type"] != "item.completed" or kind in ("error", "todo_list"):
            return
        self._start = self._start or self.line
        if kind in ("agent_message", "assistant_message", "plan", "reasoning"):
            text = checked([Message("assistant", string(item.get("text")))], item)[0].text
            (self._reasoning if kind == "reasoning" else self._text).append(text)
        elif kind == "web_search":
            self._searches.append(wire.digest([item.get("query"), item.get("action")]))
        else:
            name, arguments, result = _step(kind, item)
            self.flush(call(name, arguments, item.get("id")))
            failed = item.get("status") in ("failed", "declined") or item.get("exit_code")
            self.add([said("tool", result, item.get("id"), failed=failed)])

    def flush(self, *calls: Call) -> None:
        whole = reply("\n".join(self._text), "\n".join(self._reasoning), calls)
        self.add(unless_empty([replace(whole, provider_calls=tuple(self._searches))]), self._start)
        self._text, self._reasoning, self._searches, self._start = [], [], [], 0


def _step(kind: str, item: Json) -> tuple[str, Any, Any]:
    """Returns the tool, the arguments and the result of an item that did something."""
    if kind == "command_execution":
        return "shell", {"command": _unwrapped(string(item.get("command")))}, item.get("aggregated_output")
    if kind == "mcp_tool_call" and "arguments" in item:
        result = as_object(item.get("result"))
        output = result.get("content") or result.get("structured_content")
        error = as_object(item.get("error")).get("message")
        return f"mcp__{item.get('server')}__{item.get('tool')}", item["arguments"], error or output
    # These events leave out what the model wrote, such as the patch. So no two may look like one call.
    unseen = wire.digest(item).translate(str.maketrans("0123456789", "ghijklmnop"))
    if kind == "file_change":
        return "apply_patch", {"changes": item.get("changes"), "patch": unseen}, item.get("status")
    return string(item.get("tool")) or kind, {"input": unseen}, item


def _unwrapped(command: str) -> str:
    """Returns the model's command without the shell that Codex puts around it."""
    try:
        words = shlex.split(command) if _WRAPPED.match(command) else []
    except ValueError:
        return command
    return words[2] if len(words) == 3 else command
