"""Writes the client's stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.joint import Joint
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.messages.draft import BlockDelta, BlockDraft, MessagesPayload, MessageStart
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_CACHE_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def stop_reason(ending: Ending, *, calls: bool) -> str:
    return "max_tokens" if ending == "length" else "tool_use" if calls else "end_turn"


def _event(kind: str, **fields: object) -> bytes:
    return wire.sse({"type": kind, **fields}, kind)


class MessagesWriter(Writer):
    def __init__(self, head: MessageStart, model: str, json_mode: bool) -> None:
        self._head, self._model, self._json_mode = head, model, json_mode
        self._blocks: list[BlockDraft] = []
        """What the client has. After an intervention a block's index is its place here."""
        self._open: dict[int, int] = {}
        """The place of each open block, by the index that this attempt gives it."""
        self._tail: int | None = None
        """A text block that is open for whatever text comes next."""
        self._joint = Joint()
        self._started = self._intervened = self._continued = False

    def relay(self, event: StreamEvent) -> bytes:
        frame: MessagesPayload | None = event.data
        if frame is None:
            return event.raw
        if self._intervened:
            return self._continue(frame, event.raw)
        if frame.type == "content_block_delta":
            place = self._open.get(frame.index)
            if place is not None and frame.delta is not None:
                self._blocks[place].add(frame.delta)
        elif frame.type == "content_block_start":
            self._open[frame.index] = len(self._blocks)
            self._blocks.append(BlockDraft(frame.content_block or {}))
        elif frame.type == "content_block_stop" and frame.index in self._open:
            self._blocks[self._open.pop(frame.index)].closed = True
        elif frame.type == "message_start":
            self._started, self.id = True, string(self._head.message.get("id"))
        return event.raw

    def keepalive(self) -> bytes:
        return _event("ping")

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened, self.joined = True, False
        out = b""
        for place in self._open.values():
            block = self._blocks[place]
            if block.kind == "text" and self._tail is None:
                self._tail = place
            else:
                out += (self._add(place, content.CUT_MARK) if block.unsigned else b"") + self._stop(place)
        self._open.clear()
        sent = "" if self._tail is None else self._blocks[self._tail].body.getvalue()
        self._continued = continued or not sent.strip()  # The API refuses a blank block.
        self._joint = Joint()
        self._joint.begin(sent)
        return out

    def fit(self, skip: int, lead: str) -> None:
        self._joint.skip, self._joint.lead = skip, lead

    def say(self, text: str, choice: int = 0) -> bytes:
        out, place = (
            b"",
            next((at for at in self._open.values() if self._blocks[at].kind == "text"), self._tail),
        )
        if place is None:
            out, place = self._begin(content.text_block(""))
            self._tail = place
        return out + self._add(place, self._joint.say(text))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        frames = [event for event in events if event.data is not None]
        deltas = [event for event in frames if event.data.type == "message_delta"]
        if deltas:
            return self._last(wire.load_object(wire.payload(deltas[-1].raw)), closing)
        # A client must not take half an input for the whole.
        whole = all(block.closed for block in self._blocks if block.kind == "tool_use")
        return self.end("stop" if whole else "length", closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        reason = stop_reason(ending, calls=any(block.kind == "tool_use" for block in self._blocks))
        delta = {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}}
        return (self.cut() if self._open or not self._intervened else b"") + self._last(delta, closing)

    def complete(self) -> bytes:
        return self._start() + self._finish_tail()

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return wire.sse(error_object(400 if info else 502, code, message, info), "error")

    def delivered(self, choice: int = 0) -> Message:
        return content.read_turn([block.block() for block in self._blocks])

    def _continue(self, frame: MessagesPayload, raw: bytes) -> bytes:
        """An event of a later attempt, as part of the message that the client already has."""
        if frame.type == "message_start":
            return self._start()
        if frame.type == "content_block_start":
            return self._take(frame.index, frame.content_block or {})
        if frame.type not in ("content_block_delta", "content_block_stop"):
            return raw
        if frame.index not in self._open:
            return b""
        if frame.type == "content_block_stop":
            return self._finish(self._open.pop(frame.index))
        place, delta = self._open[frame.index], frame.delta or BlockDelta()
        if delta.text and self._blocks[place].kind == "text":
            return self._add(place, self._joint.feed(delta.text))
        self._blocks[place].add(delta)
        return wire.sse(wire.load_object(wire.payload(raw)) | {"index": place}, frame.type)

    def _start(self) -> bytes:
        """The message's first event, unless the client has it."""
        if self._started:
            return b""
        own = {"id": "msg_loopbreak", "type": "message", "role": "assistant", "model": self._model}
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        message = own | {"usage": {"input_tokens": 0, "output_tokens": 0}} | self._head.message | empty
        self._started, self.id = True, string(message["id"])
        return _event("message_start", message=message)

    def _take(self, index: int, start: Json) -> bytes:
        """The start of a later attempt's block."""
        kind, out = start.get("type"), b""
        if kind in content.THINKING and self._tail is not None and self._continued:
            self.joined = True
            return b""
        if kind != "text":
            out, self._open[index] = self._begin(start)
            return out
        if self._tail is None:
            out, self._open[index] = self._begin(start | {"text": ""})
        else:
            self._open[index], self._tail = self._tail, None
        return out + self._add(self._open[index], self._joint.feed(string(start.get("text"))))

    def _begin(self, start: Json) -> tuple[bytes, int]:
        out, place = self._start() + self._finish_tail(), len(self._blocks)
        self._blocks.append(BlockDraft(start))
        return out + _event("content_block_start", index=place, content_block=start), place

    def _add(self, place: int, text: str) -> bytes:
        if not text:
            return b""
        block = self._blocks[place]
        block.body.write(text)
        return _event(
            "content_block_delta", index=place, delta={"type": f"{block.kind}_delta", block.kind: text}
        )

    def _stop(self, place: int) -> bytes:
        self._blocks[place].closed = True
        return _event("content_block_stop", index=place)

    def _finish(self, place: int) -> bytes:
        """Stop a block. A text block that is blank stays open, as more text may come."""
        block = self._blocks[place]
        if block.kind != "text":
            return self._stop(place)
        out = self._add(place, self._joint.feed("", last=True))
        self._joint.begin("")
        if block.body.getvalue().strip() or self._tail is not None:
            return out + self._stop(place)
        self._tail = place
        return out

    def _finish_tail(self, *, may_mark: bool = True) -> bytes:
        place, self._tail = self._tail, None
        if place is None:
            return b""
        out = self._add(place, self._joint.feed("", last=True))
        self._joint.begin("")
        if may_mark and not (self._json_mode or self._blocks[place].body.getvalue().strip()):
            out += self._add(place, content.BLANK_MARK)
        return out + self._stop(place)

    def _last(self, delta: Json, closing: Closing) -> bytes:
        """The SDK's helper rebuilds `message_stop`, so `message_delta` has the `loopbreak` object too."""
        out = b""
        if self._intervened:
            first, last = self._head.message.get("usage"), delta.get("usage")
            cached = {
                name: first[name] for name in _CACHE_COUNTS if isinstance(first, dict) and name in first
            }
            delta["usage"] = cached | content.with_usage(last, closing.usage)
            cut_short = (delta.get("delta") or {}).get("stop_reason") == "max_tokens"
            out = self._start() + self._finish_tail(may_mark=not cut_short)
        delta["loopbreak"] = closing.info
        return out + wire.sse(delta, "message_delta") + _event("message_stop", loopbreak=closing.info)
