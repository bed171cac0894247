"""Writes the client's stream of Ollama's chunks."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak.dialects.choices.chunk_writer import ChunkWriter
from loopbreak.dialects.ollama.chunks import Route, error_object, with_usage


class OllamaWriter(ChunkWriter):
    """Writes each chunk as one line of JSON."""

    frame_end = b"\n"

    def __init__(self, route: Route, model: str) -> None:
        super().__init__()
        self._route, self._model, self._created = route, model, ""

    def keepalive(self) -> bytes:
        return self._frame(self._chunk(0, ""), last=False)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return self._frame(error_object(code, message, info), last=True)

    def _chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        self._created = self._created or datetime.now(UTC).isoformat().replace("+00:00", "Z")
        chunk = self._route.with_words({"model": self._model, "created_at": self._created}, text)
        return self._route.ended(chunk, ending) if ending else chunk | {"done": False}

    def _with_texts(self, frame: bytes, texts: Sequence[str | None]) -> Json | None:
        chunk = wire.load_object(frame)
        if not texts:
            return chunk
        return None if texts[0] is None else self._route.with_words(chunk, texts[0])

    def _as_last(self, chunk: Json, usage: Usage) -> Json:
        return with_usage(chunk, usage)

    def _frame(self, chunk: Json, *, last: bool) -> bytes:
        return wire.dumps_line(chunk) + b"\n"
