"""Reads a stream of chunks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from io import StringIO

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.chunks.shape import ChunkShape, ChunksNative, ChunkStep
from loopbreak.dialects.think import ThinkSplitter
from loopbreak_detectors import Call, Message


class ChunkDraft:
    """One choice, assembled."""

    __slots__ = ("calls", "finish", "in_call", "interrupted", "parts", "splitter", "text")

    def __init__(self) -> None:
        self.text = {"content": StringIO(newline=""), "reasoning": StringIO(newline="")}
        self.splitter = ThinkSplitter()
        self.calls: list[list[Json]] = []
        self.parts: list[Json] = []
        self.in_call = self.interrupted = False
        self.finish = ""

    def add(self, step: ChunkStep) -> list[Piece]:
        choice = step.choice
        pieces: list[Piece] = [(choice, "reasoning", step.reasoning, 0)] if step.reasoning else []
        if not self.splitter.plain:
            found = self.splitter.feed(step.text) + (self.splitter.flush() if step.finish else [])
            pieces += [(choice, channel, text, 0) for channel, text in found]
        elif step.text:
            pieces.append((choice, "content", step.text, 0))
        for _, channel, text, _ in pieces:
            self.text[channel].write(text)
        for piece in step.calls:
            if not self.in_call:
                self.calls.append([])
            self.calls[-1].append(piece.native)
            self.in_call = piece.more
            pieces.append((choice, "tool_arguments", piece.text, len(self.calls) - 1))
        self.parts += step.parts
        self.interrupted = self.interrupted or step.interrupted
        return pieces


class ChunkReader(Reader):
    def __init__(self, shape: ChunkShape, choices: int = 1) -> None:
        self._shape, self._open = shape, choices
        self._drafts: defaultdict[int, ChunkDraft] = defaultdict(ChunkDraft)

    def read(self, frame: bytes) -> StreamEvent:
        chunk = self._shape.read(frame)
        if chunk is None:
            unread = not wire.says_nothing(frame.strip(b"[], \r\n").removesuffix(b"[DONE"))
            return StreamEvent(frame, ending=self._open <= 0, unread=unread)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, False, chunk.failed, chunk.steps)
        self.usage = chunk.usage or self.usage
        for step in chunk.steps:
            self._shape.first = self._shape.first or frame
            draft = self._drafts[step.choice]
            pieces += draft.add(step)
            event.call = event.call or bool(step.calls)
            event.opaque = event.opaque or step.opaque
            event.leads = event.leads or bool(draft.splitter.pending)
            if step.finish:
                self._finish(draft, step.finish)
        event.ending = self._open <= 0
        return event

    def drop(self, choice: int) -> bool:
        self._finish(self._drafts[choice], "dropped")
        return self._open <= 0

    def flush(self) -> Sequence[Piece]:
        drafts = self._drafts.items()
        return [
            piece for choice, draft in drafts for piece in draft.add(ChunkStep(choice, "", "", finish="stop"))
        ]

    def call(self, choice: int, position: int) -> Call:
        return self._shape.call(self._drafts[choice].calls[position])

    def reply(self, choice: int = 0) -> Reply:
        draft = self._drafts.get(choice) or ChunkDraft()
        text, reasoning = draft.text["content"].getvalue(), draft.text["reasoning"].getvalue()
        message = Message("assistant", text, reasoning, tuple(map(self._shape.call, draft.calls)))
        native = ChunksNative(list(draft.calls), list(draft.parts), draft.splitter.opener)
        return Reply(
            message, native, draft.finish == "length", "" if draft.finish else "silent", draft.interrupted
        )

    def _finish(self, draft: ChunkDraft, how: str) -> None:
        self._open -= not draft.finish
        draft.finish = draft.finish or how
