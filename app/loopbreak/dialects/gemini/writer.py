"""Writes the client's stream of Gemini's chunks."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak.dialects.choices.chunk_writer import ChunkWriter
from loopbreak.dialects.gemini import chunks
from loopbreak.dialects.gemini.parts import is_answer, parts_of, words
from loopbreak.dialects.gemini.reader import GeminiUpstream


class GeminiWriter(ChunkWriter):
    """Writes chunks as SSE events or as the items of an array, whichever the upstream sends."""

    error_pause = 0.25
    """The JavaScript SDK reads an error only from a network read that holds nothing else."""

    def __init__(self, upstream: GeminiUpstream) -> None:
        super().__init__()
        self._upstream = upstream

    def keepalive(self) -> bytes:
        # The bracket that opens an array may be in an event that is held.
        return b"\n" if self._upstream.sends_array else self._frame(self._chunk(0, ""), last=False)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return self._frame(chunks.error_object(400 if info else 502, code, message, info), last=True)

    def _chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        finish = {"finishReason": chunks.FINISH_REASONS[ending]} if ending else {}
        candidate = chunks.with_parts({}, [{"text": text}]) | finish | {"index": choice}
        return {"candidates": [candidate]} | self._identity("responseId", "modelVersion")

    def _with_texts(self, frame: bytes, texts: Sequence[str | None]) -> Json | None:
        chunk = chunks.load(frame)
        candidates = wire.objects(chunk.get("candidates"))
        if not candidates:
            return chunk
        pairs = zip(candidates, texts, strict=True)
        kept = [_with_text(candidate, text) for candidate, text in pairs if text is not None]
        return chunk | {"candidates": kept} | self._identity("responseId") if kept else None

    def _as_last(self, chunk: Json, usage: Usage) -> Json:
        return chunks.with_usage(chunks.after_retry(chunk), usage)

    def _frame(self, chunk: Json, *, last: bool) -> bytes:
        data = wire.dumps_line(chunk)
        if self._upstream.sends_array:
            return (b",\r\n" if self._begun else b"[") + data + (b"]" if last else b"")
        return data + b"\n" if "error" in chunk else b"data: %b\r\n\r\n" % data

    def _identity(self, *names: str) -> Json:
        first = chunks.load(self._upstream.first_frame or b"{}")
        return {name: first[name] for name in names if name in first}


def _with_text(candidate: Json, text: str) -> Json:
    """Returns a candidate with this answer text. Each part stays, since it may have a signature."""
    parts = parts_of(candidate.get("content"))
    if words(parts)[0] == text:
        return candidate
    first = next((at for at, part in enumerate(parts) if is_answer(part)), None)
    parts = [part | {"text": ""} if is_answer(part) else part for part in parts]
    if first is None:
        return chunks.with_parts(candidate, [{"text": text}, *parts])
    parts[first]["text"] = text
    return chunks.with_parts(candidate, parts)
