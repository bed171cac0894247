"""Reads a stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import structs

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.messages.blocks import call_of
from loopbreak.dialects.messages.draft import BlockDraft, MessageDraft, MessagesPayload
from loopbreak.dialects.messages.whole import reply_of
from loopbreak.dialects.usage import of_messages
from loopbreak.dialects.wire import string
from loopbreak_detectors import Call

_EVENT = msgspec.json.Decoder(MessagesPayload)


@dataclass(slots=True)
class MessageStart:
    """The `message` of the latest attempt's first event, which the writer needs even if it was held."""

    message: Json = field(default_factory=dict)


class MessagesReader(Reader):
    """Gives each event to a draft of the message, and tells the rules what the model wrote in it."""

    def __init__(self, head: MessageStart) -> None:
        self._head, self._draft = head, MessageDraft()
        self._open = 1
        self._stop_reason: object = None

    def read(self, frame: bytes) -> StreamEvent:
        read = wire.load_typed(wire.payload(frame), _EVENT)
        if read is None:
            return self._read_other(frame)
        if read.type == "content_block_delta":
            block, ended = self._draft.open.get(read.index), not self._open
            if block is None or read.delta is None:
                return StreamEvent(frame, ending=ended, data=read, unread=True)
            text = block.add(read.delta)
            if text and block.splitter.plain:  # Most events are of this kind.
                return StreamEvent(frame, ((0, "content", text, 0),), False, ended, False, read)
            if text:
                pieces, unread = _pieces(block, text), False
            else:
                thought = read.delta.thinking
                pieces, unread = ((0, "reasoning", thought, 0),) if thought else (), bool(read.delta.text)
            call, leads = block.kind == "tool_use", block.splitter.pending != ""
            return StreamEvent(frame, pieces, call, ended, False, read, leads, 0, block.opaque, unread)
        event = StreamEvent(frame, failed=read.type == "error" or bool(read.error), data=read)
        if read.type == "content_block_start":
            block = self._draft.start(read.index, read.content_block or {})
            event.call, event.leads, event.opaque = (
                block.kind == "tool_use",
                block.kind == "text",
                block.opaque,
            )
            if event.call or block.body.tell():
                event.pieces = _pieces(block, block.body.getvalue())
        elif read.type == "content_block_stop" and (block := self._draft.stop(read.index)):
            event.call, event.opaque = block.kind == "tool_use", block.opaque
            came_whole = event.call and not block.body.tell()
            event.pieces = _pieces(block, block.arguments()) if came_whole else _kept_back(block)
        else:
            self._read_message(read, frame)
        event.ending = not self._open
        return event

    def flush(self) -> Sequence[Piece]:
        return [piece for block in self._draft.open.values() for piece in _kept_back(block)]

    def call(self, choice: int, position: int) -> Call:
        block = self._draft.calls[position]
        return call_of(block.start, block.arguments())

    def reply(self, choice: int = 0) -> Reply:
        blocks = self._draft.blocks
        reply = reply_of([each for block in blocks for each in block.as_written()], self._stop_reason)
        return replace(reply, native=[block.json() for block in blocks])

    def body(self) -> Json:
        return self._draft.json(ended=not self._open)

    def _read_message(self, read: MessagesPayload, frame: bytes) -> None:
        if read.type == "message_start" and isinstance(read.message, dict):
            self._head.message, self.id = read.message, string(read.message.get("id"))
            self._draft.begin(read.message)
            if usage := of_messages(read.message):
                self._usage = structs.replace(usage, output=0)
        elif read.type == "message_delta":
            self._draft.update(frame)
            self._usage = of_messages({"usage": read.usage}, self._usage)
            if read.delta and read.delta.stop_reason:
                self._open, self._stop_reason = 0, read.delta.stop_reason
        elif read.type == "message_stop":
            self._open = 0


def _pieces(block: BlockDraft, text: str) -> Sequence[Piece]:
    if block.kind == "text":
        return block.splitter.pieces(0, text)
    if block.kind == "thinking":
        return ((0, "reasoning", text, 0),)
    # The server runs its own tools, whose blocks have other types.
    return ((0, "tool_arguments", text, block.position),) if block.is_models_call else ()


def _kept_back(block: BlockDraft) -> Sequence[Piece]:
    return block.splitter.pieces(0, "", last=True)
