"""Writes the client's stream of chunks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.chunks.reader import ChunkDraft
from loopbreak.dialects.chunks.shape import ChunkShape, ChunkStep
from loopbreak.dialects.sent_text import SentText
from loopbreak_detectors import Message


class _SentCandidate(SentText):
    __slots__ = ("calls",)

    def __init__(self) -> None:
        super().__init__()
        self.calls = ChunkDraft()

    def add(self, step: ChunkStep, text: str) -> None:
        self.content.write(text)
        if step.reasoning:
            self.reasoning.write(step.reasoning)
        if step.calls:
            self.calls.add(ChunkStep(step.choice, "", "", step.calls))
        if step.finish:
            self.finished = True


class ChunkWriter(Writer):
    def __init__(self, shape: ChunkShape) -> None:
        self._shape, self.frame_end, self.error_pause = shape, shape.frame_end, shape.error_pause
        self._sent: defaultdict[int, _SentCandidate] = defaultdict(_SentCandidate)
        self._begun = self._intervened = False

    def relay(self, event: StreamEvent) -> bytes:
        if event.data is None:
            return event.raw
        if self._intervened:
            chunk = self._patched(event)
            return b"" if chunk is None else self._frame(chunk)
        self._begun = True
        for step in event.data:
            self._sent[step.choice].add(step, step.text)
        return event.raw

    def keepalive(self) -> bytes:
        return self._shape.keepalive()

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened = True
        self._sent[choice].cut()
        return b""

    def fit(self, skip: int, lead: str) -> None:
        self._sent[0].fit(skip, lead)

    def say(self, text: str, choice: int = 0) -> bytes:
        return self._frame(self._shape.chunk(choice, self._sent[choice].say(text)))

    def end_choice(self, choice: int, ending: Ending) -> bytes:
        return self._frame(self._finish(choice, ending))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        patched = (self._patched(event) for event in events if event.data is not None)
        return self._last([chunk for chunk in patched if chunk is not None], "stop", closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        return self._last([], ending, closing)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return self._shape.error(400 if info else 502, code, message, info, first=not self._begun)

    def delivered(self, choice: int = 0) -> Message:
        sent = self._sent[choice]
        return sent.delivered(tuple(map(self._shape.call, sent.calls.calls)))

    def _patched(self, event: StreamEvent) -> Json | None:
        texts: list[str | None] = []
        for step in event.data:
            sent, text = self._sent[step.choice], step.text
            if sent.finished and sent.joint:
                texts.append(None)
                continue
            if sent.joint:
                text = sent.joint.feed(text, last=bool(step.finish or step.calls))
            sent.add(step, text)
            texts.append(text)
        return self._shape.patch(self._shape.load(event.raw), texts)

    def _finish(self, choice: int, ending: Ending) -> Json:
        return self._shape.chunk(choice, self._sent[choice].finish(), ending)

    def _last(self, chunks: list[Json], ending: Ending, closing: Closing) -> bytes:
        unfinished = [choice for choice in self._sent or [0] if not self._sent[choice].finished]
        chunks += [self._finish(choice, ending) for choice in unfinished]
        *others, last = chunks or [self._shape.chunk(0, "")]
        if self._intervened:
            last = self._shape.with_usage(self._shape.after_retry(last), closing.usage)
        sent = b"".join(map(self._frame, others))
        return sent + self._frame(last | {"loopbreak": closing.info}, last=True)

    def _frame(self, chunk: Json, *, last: bool = False) -> bytes:
        first, self._begun = not self._begun, True
        return self._shape.frame(chunk, first=first, last=last)
