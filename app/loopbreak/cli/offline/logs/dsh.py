"""The sessions of DeepSeek Harness."""

from __future__ import annotations

from collections import defaultdict

from loopbreak.cli.offline.logs.base import Log, blocks_of, call, calls_of, reply, said, text_of, unless_empty
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects.base import Json
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Message

_PACKED = ("text-chunks", "reasoning-chunks", "tool-call-chunks")
_FAMILIES = ("user/", "assistant/", "tool/", "turn/", "step/", "session/", "request/")


def is_entry(entry: Json) -> bool:
    kind = string(entry.get("type"))
    if kind == "session":
        return "createdAt" in entry
    is_event = kind.startswith(_FAMILIES) or ("/" in kind and entry.keys() >= {"seq", "time"})
    return (is_event or kind in _PACKED) and isinstance(entry.get("data"), dict)


class Dsh(Log):
    """A reply is logged as its chunks and then whole. One that was cut short may have only the chunks."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        """The chunks of the open reply, by their kind and their call's id."""
        self._tools: dict[str, str] = {}
        self._start = 0
        self._finished = self._turn_opens = False
        self._called: set[str] = set()

    def take(self, entry: Json) -> None:
        kind, data = entry["type"], as_object(entry.get("data"))
        message = as_object(data.get("message")) or data
        source = as_object(message.get("source"))
        # Compaction logs a summary, or a shortened copy, in place of earlier entries.
        replaces = isinstance(entry.get("surfaceOp"), dict)
        if kind in (*_PACKED, "assistant/chunk"):
            self._take_chunks([data | {"type": kind}])
        elif kind == "assistant/attempt":
            self._take_chunks(objects(data.get("stream")))
            self.flush()
        elif kind == "assistant/message" and not replaces:
            self._take_reply(message, objects(data.get("stream")))
        elif kind == "tool/call" and string(data.get("callId")) not in self._called:
            asked, streamed = (
                call(data.get("name"), data.get("arguments"), data.get("callId")),
                self._streamed(),
            )
            self._add_reply(reply(streamed.text, streamed.reasoning, streamed.calls or [asked]))
        elif kind == "tool/result" and not replaces:
            blocks = [each for each in blocks_of(message.get("content")) if each.get("type") == "tool-result"]
            for result in blocks or [message]:
                id = result.get("toolCallId") or result.get("callId") or source.get("callId")
                self.add(
                    checked([said("tool", result.get("content"), id, failed=result.get("isError"))], result)
                )
        elif kind == "user/message":
            self.flush()
            # Inside a turn, plugins add reminders under the user's role. Those are not a person who steps in.
            is_prompt = self._turn_opens or replaces or source.get("kind", "user") == "user"
            self.add([said("user" if is_prompt else "system", message.get("content"))])
            self._turn_opens = False
        elif kind == "turn/start":
            self._turn_opens = True
        elif kind == "session/end-seed" and data.get("inherited"):
            self.mark_as_copied()
        elif kind in ("step/end", "turn/end", "session"):
            self.flush()
            self._called = set()
            if kind == "session":
                self.begin()

    def flush(self) -> None:
        self.add_discarded(unless_empty([self._streamed()]), self._start)

    def _take_reply(self, message: Json, stream: list[Json]) -> None:
        self.model = string(as_object(message.get("source")).get("model")) or self.model
        blocks = blocks_of(message.get("content"))
        calls = calls_of(blocks, "tool-call")
        self._take_chunks([] if blocks else stream)
        streamed, whole = self._streamed(), reply(text_of(blocks), text_of(blocks, "reasoning"), calls)
        self._add_reply(checked([whole], {"content": blocks})[0] if blocks else streamed)

    def _add_reply(self, turn: Message) -> None:
        self._called, self._turn_opens = {each.id for each in turn.calls}, False
        self.add(unless_empty([turn]))

    def _take_chunks(self, records: list[Json]) -> None:
        for record in records:
            chunk = as_object(record.get("chunk")) or record
            kind, _, form = string(chunk.get("type")).rpartition("-")
            if form not in ("delta", "chunks"):
                self._finished |= form == "finish"
                continue
            if self._finished:  # The step is being tried again.
                self.flush()
            self._start = self._start if self._pieces else self.line
            id, run = string(chunk.get("id")), chunk.get("texts") or chunk.get("args")
            pieces = run if isinstance(run, list) else [chunk.get("text") or chunk.get("argumentsDelta")]
            # A piece may come after its time, in a pair.
            self._pieces[kind, id] += [string(x[-1] if x and isinstance(x, list) else x) for x in pieces]
            self._tools[id] = string(chunk.get("name")) or self._tools.get(id, "")

    def _streamed(self) -> Message:
        """Closes the open reply, and returns it."""
        texts = {key: "".join(pieces) for key, pieces in self._pieces.items()}
        calls = [call(self._tools[id], text, id) for (kind, id), text in texts.items() if kind == "tool-call"]
        self._pieces.clear()
        self._tools, self._finished = {}, False
        return reply(texts.get(("text", ""), ""), texts.get(("reasoning", ""), ""), calls)
