"""Reads a stream of Messages events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.messages.blocks import PLAIN, call_of, usage_of
from loopbreak.dialects.messages.draft import BlockDelta, BlockDraft, MessagesPayload, MessageStart, decode
from loopbreak.dialects.think import ThinkSplitter, split_think
from loopbreak.dialects.wire import arguments_text, by_program, string
from loopbreak_detectors import Call, Message

TRUNCATED = ("max_tokens", "model_context_window_exceeded")
USUAL_STOPS = (None, "end_turn", "tool_use", "stop_sequence", *TRUNCATED)


class _Block(BlockDraft):
    __slots__ = ("opaque", "position", "splitter", "thoughts")

    position: int
    """Its place among the calls, if it is one."""
    splitter: ThinkSplitter
    opaque: bool
    thoughts: list[str]

    def misplaced(self, delta: BlockDelta) -> Sequence[Piece]:
        """Some gateways send the model's thinking inside a text block."""
        if not delta.thinking:
            return ()
        self.thoughts.append(delta.thinking)
        return ((0, "reasoning", delta.thinking, 0),)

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
        self._ended = False
        self._stop_reason: object = None

    def read(self, frame: bytes) -> StreamEvent:
        read = decode(frame)
        if read is None:
            unread = not wire.says_nothing(frame) and wire.payload(frame).strip() != b"[DONE]"
            return StreamEvent(frame, ending=self._ended, unread=unread)
        if read.type == "content_block_delta":
            block = self._open.get(read.index)
            if block is None or read.delta is None:
                return StreamEvent(frame, ending=self._ended, data=read, unread=True)
            text = block.add(read.delta)
            pieces = block.pieces(text) if text else block.misplaced(read.delta)
            call, leads = block.kind == "tool_use", bool(block.splitter.pending)
            unread = not text and bool(read.delta.text)
            return StreamEvent(frame, pieces, call, self._ended, False, read, leads, 0, block.opaque, unread)
        event = StreamEvent(frame, failed=read.type == "error" or bool(read.error), data=read)
        if read.type == "content_block_start":
            self._start(read, event)
        elif read.type == "content_block_stop" and (block := self._open.pop(read.index, None)):
            block.closed = True
            event.pieces, event.call = block.rest(), block.kind == "tool_use"
            event.opaque = block.opaque
        else:
            self._read_message(read)
        event.ending = self._ended
        return event

    def _start(self, read: MessagesPayload, event: StreamEvent) -> None:
        block = self._open[read.index] = _Block(read.content_block or {})
        block.position, block.splitter, block.thoughts = len(self._calls), ThinkSplitter(), []
        block.opaque = event.opaque = block.kind not in PLAIN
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
                self._ended, self._stop_reason = True, read.delta.stop_reason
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
                reasoning += [*block.thoughts, inline]
                text.append(answer)
        calls = tuple(self.call(0, block.position) for block in self._calls)
        message = Message("assistant", "".join(text), "".join(reasoning), calls)
        blocks, reason = [block.block() for block in self._blocks], self._stop_reason
        return Reply(message, blocks, reason in TRUNCATED, interrupted=reason not in USUAL_STOPS)
