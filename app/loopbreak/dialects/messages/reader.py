"""Reads a stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects.base import Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.messages.blocks import call_of, usage_of
from loopbreak.dialects.messages.draft import BlockDraft, MessagesPayload, MessageStart, decode
from loopbreak.dialects.think import ThinkSplitter, split_think
from loopbreak.dialects.wire import arguments_text, by_program, string
from loopbreak_detectors import Call, Message

TRUNCATED = ("max_tokens", "model_context_window_exceeded")


class _Block(BlockDraft):
    __slots__ = ("position", "splitter")

    position: int
    """Its place among the calls, if it is one."""
    splitter: ThinkSplitter

    def pieces(self, text: str) -> Sequence[Piece]:
        if self.kind == "text":
            if self.splitter.plain:
                return ((0, "content", text, 0),)
            return [(0, channel, part, 0) for channel, part in self.splitter.feed(text)]
        if self.kind == "thinking":
            return ((0, "reasoning", text, 0),)
        written = self.kind == "tool_use" and not by_program(self.start)
        return ((0, "tool_arguments", text, self.position),) if written else ()

    def rest(self) -> Sequence[Piece]:
        """What no delta has given: text that might have begun a tag, or an input that came whole."""
        if self.kind == "tool_use" and not self.body.tell():
            arguments = arguments_text(self.start.get("input") or {})
            self.body.write(arguments)
            return self.pieces(arguments)
        return [(0, channel, text, 0) for channel, text in self.splitter.flush()]


class MessagesReader(Reader):
    def __init__(self, head: MessageStart) -> None:
        self._head = head
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._calls: list[_Block] = []
        self._ended = self._truncated = False

    def read(self, frame: bytes) -> StreamEvent:
        read = decode(frame)
        if read is None:
            return StreamEvent(frame, ending=self._ended)
        if read.type == "content_block_delta":
            block = self._open.get(read.index)
            if block is None or read.delta is None:
                return StreamEvent(frame, ending=self._ended, data=read)
            text = block.add(read.delta)
            pieces = block.pieces(text) if text else ()
            leads = bool(block.splitter.pending)
            return StreamEvent(frame, pieces, block.kind == "tool_use", self._ended, False, read, leads)
        event = StreamEvent(frame, failed=read.type == "error" or bool(read.error), data=read)
        if read.type == "content_block_start":
            self._start(read, event)
        elif read.type == "content_block_stop" and (block := self._open.pop(read.index, None)):
            block.closed = True
            event.pieces, event.call = block.rest(), block.kind == "tool_use"
        else:
            self._read_message(read)
        event.ending = self._ended
        return event

    def _start(self, read: MessagesPayload, event: StreamEvent) -> None:
        block = self._open[read.index] = _Block(read.content_block or {})
        block.position, block.splitter = len(self._calls), ThinkSplitter()
        self._blocks.append(block)
        event.leads = block.kind == "text"
        if block.kind == "tool_use":  # The server runs its own tools, whose blocks have other types.
            self._calls.append(block)
            event.call = True
        if event.call or block.body.tell():
            event.pieces = block.pieces(block.body.getvalue())

    def _read_message(self, read: MessagesPayload) -> None:
        if read.type == "message_start" and isinstance(read.message, dict):
            self._head.message = read.message
            self.id = string(read.message.get("id"))
            if usage := usage_of(read.message.get("usage")):
                self.usage = replace(usage, output=0)  # That count is only of the first few tokens.
        elif read.type == "message_delta":
            self.usage = usage_of(read.usage, self.usage)
            if read.delta and read.delta.stop_reason:
                self._ended, self._truncated = True, read.delta.stop_reason in TRUNCATED
        elif read.type == "message_stop":
            self._ended = True

    def flush(self) -> Sequence[Piece]:
        return [piece for block in self._open.values() if block.kind == "text" for piece in block.rest()]

    def call(self, choice: int, position: int) -> Call:
        block = self._calls[position]
        return call_of(block.start, block.body.getvalue())

    def reply(self, choice: int = 0) -> Reply:
        reasoning, text = [], []
        for block in self._blocks:
            if block.kind == "thinking":
                reasoning.append(block.body.getvalue())
            elif block.kind == "text":
                inline, answer, _ = split_think(block.body.getvalue())
                reasoning.append(inline)
                text.append(answer)
        calls = tuple(self.call(0, block.position) for block in self._calls)
        message = Message("assistant", "".join(text), "".join(reasoning), calls)
        return Reply(message, [block.block() for block in self._blocks], self._truncated)
