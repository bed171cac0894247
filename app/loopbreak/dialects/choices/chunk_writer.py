"""Writes a stream whose every chunk is a small whole reply, as Ollama's and Gemini's are."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Usage
from loopbreak.dialects.choices.writer import ChoicesWriter


class ChunkWriter(ChoicesWriter):
    """Decides which chunks the client gets. Each API's subclass gives them their shape."""

    def say(self, text: str, choice: int = 0) -> bytes:
        return self._send(self._chunk(choice, self._sent[choice].say(text)))

    def end_choice(self, choice: int, ending: Ending) -> bytes:
        return self._send(self._finish(choice, ending))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        patched = (self._patched(event) for event in events if event.data is not None)
        return self._last([chunk for chunk in patched if chunk is not None], "stop", closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        return self._last([], ending, closing)

    @abstractmethod
    def _chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        """Returns a chunk of our own."""

    @abstractmethod
    def _with_texts(self, frame: bytes, texts: Sequence[str | None]) -> Json | None:
        """Returns a chunk with this text for each step. None leaves a step out, or the whole chunk."""

    @abstractmethod
    def _as_last(self, chunk: Json, usage: Usage) -> Json:
        """Returns a chunk as the last of a response that took several attempts."""

    @abstractmethod
    def _frame(self, chunk: Json, *, last: bool) -> bytes:
        """Returns the bytes of the client's next chunk."""

    def _continue(self, event: StreamEvent) -> bytes:
        chunk = self._patched(event)
        return b"" if chunk is None else self._send(chunk)

    def _patched(self, event: StreamEvent) -> Json | None:
        texts: list[str | None] = []
        for step in event.data:
            sent = self._sent[step.choice]
            texts.append(None if sent.finished and sent.joint else sent.add_fitted(step))
        return self._with_texts(event.raw, texts)

    def _finish(self, choice: int, ending: Ending) -> Json:
        return self._chunk(choice, self._sent[choice].finish(), ending)

    def _last(self, chunks: list[Json], ending: Ending, closing: Closing) -> bytes:
        unfinished = [choice for choice in self._sent or [0] if not self._sent[choice].finished]
        chunks += [self._finish(choice, ending) for choice in unfinished]
        *others, last = chunks or [self._chunk(0, "")]
        if self._intervened:
            last = self._as_last(last, closing.usage)
        sent = b"".join(map(self._send, others))
        return sent + self._send(last | {"loopbreak": closing.info}, last=True)

    def _send(self, chunk: Json, *, last: bool = False) -> bytes:
        frame = self._frame(chunk, last=last)
        self._begun = True
        return frame
