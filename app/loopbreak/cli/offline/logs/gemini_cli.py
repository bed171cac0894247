"""Gemini CLI's sessions, as one JSON document or as JSONL."""

from __future__ import annotations

from collections.abc import Iterator

from loopbreak.cli.offline.bodies import read_entry
from loopbreak.cli.offline.logs.base import Log, blocks_of, unless_empty
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Message

_TYPES = ("user", "gemini", "info", "error", "warning")


def is_entry(entry: Json) -> bool:
    """Also true of the list of prompts that is kept beside the sessions."""
    is_header = entry.keys() >= {"sessionId", "projectHash"} or entry.keys() >= {
        "sessionId",
        "startTime",
        "messages",
    }
    is_prompt = entry.keys() >= {"sessionId", "messageId", "type", "message", "timestamp"}
    return is_header or _is_message(entry) or "$set" in entry or (is_prompt and entry["type"] == "user")


def _is_message(entry: Json) -> bool:
    return entry.get("type") in _TYPES and entry.keys() >= {"id", "timestamp", "content"}


class GeminiCli(Log):
    """A message is written again, under the same id, each time that its calls or their results change."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: dict[str, tuple[int, Json]] = {}
        self._session: object = None

    def take(self, entry: Json) -> None:
        if entry.get("sessionId", self._session) != self._session:
            self.flush()
            self.begin()
            self._session = entry["sessionId"]
        for message in [entry] if _is_message(entry) else objects(entry.get("messages")):
            if message.get("type") not in _TYPES:
                raise Unreadable(f"has a message whose type is none of {', '.join(_TYPES)}")
            id = str(message.get("id", len(self._messages)))
            line, before = self._messages.get(id, (self.line, {}))
            self._messages[id] = line, before | message
        # A later copy of the history may have its results shortened.
        for message in objects(as_object(entry.get("$set")).get("messages")):
            self._messages.setdefault(str(message.get("id")), (self.line, message))

    def flush(self) -> None:
        seen: set[tuple[str, str]] = set()
        for line, message in self._messages.values():
            self.model = string(message.get("model")) or self.model
            self.add(_read(message, seen), line)
        self._messages = {}


def _read(message: Json, seen: set[tuple[str, str]]) -> Iterator[Message]:
    """A call or a result may be logged twice: in `toolCalls`, and as a part of this or a later message."""
    calls = objects(message.get("toolCalls"))
    results = [part for call in calls for part in _result(call)]
    seen.update(("functionCall", str(call.get("id"))) for call in calls)
    seen.update(_key(part) for part in results)
    logged = blocks_of(message.get("content"))
    parts = [part for part in logged if not _key(part)[0] or _key(part) not in seen]
    seen.update(_key(part) for part in parts if _key(part)[1] != "None")
    if message.get("type") == "gemini" and (calls or parts == logged):
        thoughts = (
            {"thought": True, "text": f"{string(each.get('subject'))}\n{string(each.get('description'))}\n"}
            for each in objects(message.get("thoughts"))
        )
        asked = ({"functionCall": {key: call.get(key) for key in ("name", "args")}} for call in calls)
        yield from unless_empty(read_entry("gemini", {"role": "model", "parts": [*thoughts, *parts, *asked]}))
    if told := parts if message.get("type") == "user" else results:
        yield from read_entry("gemini", {"role": "user", "parts": told})


def _key(part: Json) -> tuple[str, str]:
    kind = next((name for name in ("functionCall", "functionResponse") if name in part), "")
    return kind, str(as_object(part.get(kind)).get("id"))


def _result(call: Json) -> list[Json]:
    """Returns a call's result as a part, if it has one. `result` may also hold its neighbours'."""
    parts = blocks_of(call.get("result"))
    responses = objects([part.get("functionResponse") for part in parts])
    own = next((each for each in responses if each.get("id") == call.get("id")), next(iter(responses), {}))
    text = "\n".join(string(part.get("text")) for part in parts) or string(call.get("resultDisplay"))
    failed = call.get("status") in ("error", "cancelled")
    if not (parts or text or failed):
        return []
    response = own.get("response") or {"error" if failed else "output": text or call.get("status")}
    # A file or an image that was read comes as a part of its own.
    media = own.get("parts") or [part for part in parts if "functionResponse" not in part and own]
    named = {"id": call.get("id"), "name": call.get("name")}
    return [{"functionResponse": named | {"response": response, "parts": media}}]
