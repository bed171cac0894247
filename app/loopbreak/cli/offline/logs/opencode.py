"""What `opencode export` prints."""

from __future__ import annotations

from collections.abc import Iterator

from loopbreak.cli.offline.logs.base import Log, call, reply, said, text_of, unless_empty
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Message


def is_entry(entry: Json) -> bool:
    messages = objects(entry.get("messages"))
    is_empty = not messages and string(as_object(entry.get("info")).get("id")).startswith("ses_")
    return is_empty or any(message.keys() >= {"info", "parts"} for message in messages)


class Opencode(Log):
    def take(self, entry: Json) -> None:
        self.begin()
        for message in objects(entry.get("messages")):
            info, parts = as_object(message.get("info")), objects(message.get("parts"))
            self.model = string(info.get("modelID")) or self.model
            if info.get("role") == "user":
                self.add([said("user", [part for part in parts if part.get("type") in ("text", "file")])])
            elif info.get("role") == "assistant":
                self.add(each for step in _steps(parts) for each in _messages(step))
            else:
                raise Unreadable("has a message whose role is not user or assistant")


def _steps(parts: list[Json]) -> list[list[Json]]:
    """Older versions keep all the replies to one prompt in one message."""
    steps: list[list[Json]] = [[]]
    for part in parts:
        if part.get("type") == "step-start":
            steps.append([])
        elif part.get("type") not in ("step-finish", "snapshot", "patch", "retry"):
            steps[-1].append(part)
    return steps


def _messages(parts: list[Json]) -> Iterator[Message]:
    tools = [(part, as_object(part.get("state"))) for part in parts if part.get("type") == "tool"]
    calls = [call(part.get("tool"), state.get("input"), part.get("callID")) for part, state in tools]
    turn = reply(text_of(parts), text_of(parts, "reasoning"), calls)
    yield from unless_empty(checked([turn], {"content": parts}))
    for part, state in tools:
        if state.get("status") in ("completed", "error"):
            failed = state["status"] == "error"
            files = [{"url": each.get("url")} for each in objects(state.get("attachments"))]
            text = string(state.get("error" if failed else "output"))
            yield said("tool", [text, *files], part.get("callID"), failed=failed)
