"""Reads a stream of Gemini's chunks, and assembles its reply."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak.dialects.base import Json, Piece, Reply, StreamEvent, Unreadable, Usage
from loopbreak.dialects.choices.draft import ChoiceDraft, ChoiceStep
from loopbreak.dialects.choices.reader import ChoicesReader
from loopbreak.dialects.gemini import chunks
from loopbreak.dialects.gemini.parts import PartsDraft, call_of, new_arguments, parts_of, words
from loopbreak.dialects.gemini.whole import reply_of
from loopbreak.dialects.usage import of_gemini
from loopbreak_detectors import Call


@dataclass(slots=True)
class GeminiUpstream:
    """What one request has learned of its upstream's streams, which the writer needs."""

    first_frame: bytes = b""
    """The first chunk with a candidate, which names the response."""
    sends_array: bool = False
    """The stream is one JSON array, and not SSE."""


class CandidateDraft(ChoiceDraft):
    """A candidate so far: the parts of all chunks, and every other field from the last that has it."""

    def __init__(self) -> None:
        super().__init__()
        self.fields: Json = {}
        self.parts = PartsDraft()
        self.ending: Json = {}
        """The finish reason, which a later chunk with none must not undo."""

    def reply(self) -> Reply:
        return reply_of(self.fields | self.ending | {"content": {"parts": self.parts.json()}})

    def call(self, position: int) -> Call:
        return call_of(self.parts.calls[position].json())

    def json(self) -> Json:
        return chunks.with_parts(self.fields | self.ending, self.parts.json())


class GeminiReader(ChoicesReader[CandidateDraft]):
    """Gives each candidate to its draft, and keeps every other field from the last chunk that has it."""

    def __init__(self, choices: int, upstream: GeminiUpstream) -> None:
        super().__init__(CandidateDraft, choices)
        self._upstream = upstream
        self._fields: Json = {}

    @property
    def usage(self) -> Usage | None:
        """Reads the counts only when they are asked for, since every chunk may have some."""
        return of_gemini(self._fields)

    def read(self, frame: bytes) -> StreamEvent:
        try:
            chunk = chunks.load(frame)
        except Unreadable:
            return self._read_other(frame)
        pieces: list[Piece] = []
        # An error that follows a complete reply is no part of it.
        event = StreamEvent(frame, pieces, False, False, bool(chunk.pop("error", None)), [])
        for candidate in chunks.candidates_of(chunk):
            self._upstream.first_frame = self._upstream.first_frame or frame
            index = min(chunks.index_of(candidate), self._last_index)
            draft, parts = self._drafts[index], parts_of(candidate.get("content"))
            text, thoughts = words(parts)
            step = ChoiceStep(index, text, thoughts, (), chunks.finish_reason(candidate))
            if of_calls := draft.parts.add(parts):
                step.calls = [(at, new_arguments(part)) for at, part in of_calls]
            draft.fields |= candidate
            if step.finish:
                draft.ending = {"finishReason": step.finish}
            event.opaque = event.opaque or chunks.is_opaque(candidate, parts)
            self._report(draft, step, event, pieces)
        if type(chunk.get("usageMetadata", {})) is not dict and "usageMetadata" in self._fields:
            del chunk["usageMetadata"]  # A null must not undo the counts of an earlier chunk.
        self._fields |= chunk
        event.ending = self._open <= 0
        return event

    def body(self) -> Json:
        if not self._drafts:
            raise Unreadable("no candidates")
        drafts = self._in_their_places()
        is_blocked = len(drafts) == 1 and drafts[0].fields == chunks.BLOCKED
        candidates = [] if is_blocked else [draft.json() for draft in drafts]
        return self._fields | ({"candidates": candidates} if candidates else {})
