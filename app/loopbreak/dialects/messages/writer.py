"""Writes the client's stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.joint import Joint
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.messages.draft import BlockDelta, BlockDraft, MessageDraft, MessagesPayload
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.messages.reader import MessageStart
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_CACHE_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def _event(kind: str, **fields: object) -> bytes:
    return wire.sse({"type": kind, **fields}, kind)


class MessagesWriter(Writer):
    """Makes one message of the blocks of all attempts, which it numbers anew after an intervention."""

    def __init__(self, head: MessageStart, model: str, json_mode: bool) -> None:
        self._head, self._model, self._json_mode = head, model, json_mode
        self._sent = MessageDraft()
        self._tail: BlockDraft | None = None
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
            block = self._sent.open.get(frame.index)
            if block is not None and frame.delta is not None:
                block.add(frame.delta)
        elif frame.type == "content_block_start":
            self._sent.start(frame.index, frame.content_block or {})
        elif frame.type == "content_block_stop":
            self._sent.stop(frame.index)
        elif frame.type == "message_start":
            self._started, self.id = True, string(self._head.message.get("id"))
        return event.raw

    def keepalive(self) -> bytes:
        return _event("ping")

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened, self.joined = True, False
        out = b""
        for block in self._sent.open.values():
            if block.kind == "text" and self._tail is None:
                self._tail = block
            else:
                out += (_add(block, content.CUT_MARK) if block.unsigned else b"") + _stop(block)
        self._sent.open.clear()
        sent = self._tail.body.getvalue() if self._tail else ""
        self._continued = continued or not sent.strip()  # The API refuses a blank block.
        self._joint = Joint()
        self._joint.begin(sent)
        return out

    def fit(self, skip: int, lead: str) -> None:
        self._joint.skip, self._joint.lead = skip, lead

    def say(self, text: str, choice: int = 0) -> bytes:
        out, block = b"", next((each for each in self._sent.open.values() if each.kind == "text"), self._tail)
        if block is None:
            out, block = self._begin(None, content.text_block(""))
            self._tail = block
        return out + _add(block, self._joint.say(text))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        frames = [event for event in events if event.data is not None]
        deltas = [event for event in frames if event.data.type == "message_delta"]
        if deltas:
            return self._last(wire.load_event(deltas[-1].raw), closing)
        # A client must not take half an input for the whole.
        whole = all(block.closed for block in self._sent.calls)
        return self.end("stop" if whole else "length", closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        reason = content.stop_reason(ending, calls=bool(self._sent.calls))
        delta = {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}}
        return (self.cut() if self._sent.open or not self._intervened else b"") + self._last(delta, closing)

    def complete(self) -> bytes:
        return self._start() + self._finish_tail()

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return wire.sse(error_object(400 if info else 502, code, message, info), "error")

    def delivered(self, choice: int = 0) -> Message:
        return content.read_turn([block.json() for block in self._sent.blocks])

    def _continue(self, frame: MessagesPayload, raw: bytes) -> bytes:
        """Returns an event of a later attempt, as part of the message that the client already has."""
        if frame.type == "message_start":
            return self._start()
        if frame.type == "content_block_start":
            return self._take(frame.index, frame.content_block or {})
        if frame.type not in ("content_block_delta", "content_block_stop"):
            return raw
        if frame.index not in self._sent.open:
            return b""
        if frame.type == "content_block_stop":
            return self._finish(self._sent.open.pop(frame.index))
        block, delta = self._sent.open[frame.index], frame.delta or BlockDelta()
        if delta.text and block.kind == "text":
            return _add(block, self._joint.feed(delta.text))
        block.add(delta)
        return wire.sse(wire.load_event(raw) | {"index": block.place}, frame.type)

    def _start(self) -> bytes:
        """Returns the message's first event, unless the client has it."""
        if self._started:
            return b""
        own = {"id": "msg_loopbreak", "type": "message", "role": "assistant", "model": self._model}
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        message = own | {"usage": {"input_tokens": 0, "output_tokens": 0}} | self._head.message | empty
        self._started, self.id = True, string(message["id"])
        return _event("message_start", message=message)

    def _take(self, index: int, start: Json) -> bytes:
        """Starts a later attempt's block, or lets it continue the open text."""
        kind, out = start.get("type"), b""
        if kind in content.THINKING and self._tail is not None and self._continued:
            self.joined = True
            return b""
        if kind != "text":
            return self._begin(index, start)[0]
        if self._tail is None:
            out, _ = self._begin(index, start | {"text": ""})
        else:
            self._sent.open[index], self._tail = self._tail, None
        return out + _add(self._sent.open[index], self._joint.feed(string(start.get("text"))))

    def _begin(self, index: int | None, start: Json) -> tuple[bytes, BlockDraft]:
        out, block = self._start() + self._finish_tail(), self._sent.start(index, start)
        return out + _event("content_block_start", index=block.place, content_block=start), block

    def _finish(self, block: BlockDraft) -> bytes:
        """Stops a block. A text block that is blank stays open, as more text may come."""
        if block.kind != "text":
            return _stop(block)
        out = self._flush(block)
        if block.body.getvalue().strip() or self._tail is not None:
            return out + _stop(block)
        self._tail = block
        return out

    def _finish_tail(self, *, may_mark: bool = True) -> bytes:
        block, self._tail = self._tail, None
        if block is None:
            return b""
        out = self._flush(block)
        if may_mark and not (self._json_mode or block.body.getvalue().strip()):
            out += _add(block, content.BLANK_MARK)
        return out + _stop(block)

    def _flush(self, block: BlockDraft) -> bytes:
        """Gives a text block all that was kept back for it."""
        out = _add(block, self._joint.feed("", last=True))
        self._joint.begin("")
        return out

    def _last(self, delta: Json, closing: Closing) -> bytes:
        """Ends the message. The SDK rebuilds `message_stop`, so `message_delta` has our object too."""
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


def _add(block: BlockDraft, text: str) -> bytes:
    if not text:
        return b""
    block.body.write(text)
    delta = {"type": f"{block.kind}_delta", block.kind: text}
    return _event("content_block_delta", index=block.place, delta=delta)


def _stop(block: BlockDraft) -> bytes:
    block.closed = True
    return _event("content_block_stop", index=block.place)
