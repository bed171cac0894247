"""Writes the client's stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.messages.draft import BlockDelta, BlockDraft, MessagesPayload, MessageStart
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.think import TAGS, split_think
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens"}
_CACHE_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def _event(kind: str, **fields: object) -> bytes:
    return wire.sse({"type": kind, **fields}, kind)


class MessagesWriter(Writer):
    def __init__(self, head: MessageStart, model: str, json_mode: bool) -> None:
        self._head, self._model, self._json_mode = head, model, json_mode
        self._blocks: list[BlockDraft] = []
        """What the client has. After an intervention a block's index is its place here."""
        self._open: dict[int, int] = {}
        """The place of each open block, by the index that this attempt gives it."""
        self._blank: int | None = None
        """A text block that was cut while blank. The API refuses those, so it stays open for more text."""
        self._gap = ""
        self._started = self._intervened = False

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

    def cut(self, choice: int = 0) -> bytes:
        self._intervened = True
        out = b""
        for place in self._open.values():
            block = self._blocks[place]
            body = block.body.getvalue()
            if block.kind == "text" and not body.strip() and self._blank is None:
                self._blank = place
                continue
            if block.unsigned:
                out += self._add(place, content.CUT_MARK)
            elif block.kind == "text" and (opener := split_think(body)[2]) and TAGS[opener] not in body:
                out += self._add(place, TAGS[opener])
            out += self._stop(place)
        self._open.clear()
        self._gap = "\n\n" if self.delivered().text.strip() else ""
        return out

    def say(self, text: str, choice: int = 0) -> bytes:
        if not text.strip():
            return b""
        out, place = self._begin(content.text_block(""))
        out += self._add(place, self._gap + text) + self._stop(place)
        self._gap = "\n\n"
        return out

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        frames = [event for event in events if event.data is not None]
        deltas = [event for event in frames if event.data.type == "message_delta"]
        if deltas:
            return self._last(wire.load_object(wire.payload(deltas[-1].raw)), closing)
        calls = [block for block in self._blocks if block.kind == "tool_use"]
        if not all(call.closed for call in calls):  # A client must not take half an input for the whole.
            return self._end("max_tokens", closing)
        return self._end("tool_use" if calls else "end_turn", closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        return self._end(STOP_REASONS[ending], closing)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return wire.sse(error_object(400 if info else 502, code, message, info), "error")

    def delivered(self, choice: int = 0) -> Message:
        return content.read_turn([block.block() for block in self._blocks])

    def _continue(self, frame: MessagesPayload, raw: bytes) -> bytes:
        """An event of a later attempt, as part of the message that the client already has."""
        if frame.type == "message_start":
            return self._start()
        if frame.type == "content_block_start":
            start = frame.content_block or {}
            text = string(start.get("text")) if start.get("type") == "text" else ""
            out, place = self._begin(start | {"text": ""} if text else start)
            self._open[frame.index] = place
            return out + self._text(place, text)
        if frame.type not in ("content_block_delta", "content_block_stop"):
            return raw
        if frame.index not in self._open:
            return b""
        if frame.type == "content_block_stop":
            return self._stop(self._open.pop(frame.index))
        place, delta = self._open[frame.index], frame.delta or BlockDelta()
        if delta.text and self._blocks[place].kind == "text":
            return self._text(place, delta.text)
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

    def _begin(self, start: Json) -> tuple[bytes, int]:
        if self._blank is not None and start.get("type") == "text":
            place, self._blank = self._blank, None
            return b"", place
        out, place = self._start() + self._stop_blank(), len(self._blocks)
        self._blocks.append(BlockDraft(start))
        return out + _event("content_block_start", index=place, content_block=start), place

    def _text(self, place: int, text: str) -> bytes:
        if not text:
            return b""
        text, self._gap = self._gap + text, ""
        return self._add(place, text)

    def _add(self, place: int, text: str) -> bytes:
        block = self._blocks[place]
        block.body.write(text)
        return _event(
            "content_block_delta", index=place, delta={"type": f"{block.kind}_delta", block.kind: text}
        )

    def _stop(self, place: int) -> bytes:
        self._blocks[place].closed = True
        return _event("content_block_stop", index=place)

    def _stop_blank(self) -> bytes:
        place, self._blank = self._blank, None
        if place is None:
            return b""
        return (b"" if self._json_mode else self._add(place, content.BLANK_MARK)) + self._stop(place)

    def _end(self, reason: str, closing: Closing) -> bytes:
        delta = {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}}
        return self.cut() + self._last(delta, closing)

    def _last(self, delta: Json, closing: Closing) -> bytes:
        """The SDK's helper rebuilds `message_stop`, so `message_delta` has the `loopbreak` object too."""
        out = b""
        if self._intervened:
            first, last = self._head.message.get("usage"), delta.get("usage")
            cached = {
                name: first[name] for name in _CACHE_COUNTS if isinstance(first, dict) and name in first
            }
            delta["usage"] = cached | content.with_usage(last, closing.usage)
            out = self._start() + self._stop_blank()
        delta["loopbreak"] = closing.info
        return out + wire.sse(delta, "message_delta") + _event("message_stop", loopbreak=closing.info)
