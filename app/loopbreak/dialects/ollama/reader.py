"""Reads a stream of Ollama's chunks, and assembles its reply."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reply, StreamEvent, Unreadable
from loopbreak.dialects.choices.draft import CallDraft, ChoiceDraft, ChoiceStep
from loopbreak.dialects.choices.reader import ChoicesReader
from loopbreak.dialects.ollama.chunks import CHUNK, Chunk, Route, call_of
from loopbreak.dialects.ollama.whole import reply_of
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak_detectors import Call


class _WholeCall(CallDraft):
    """A tool call, which Ollama sends in one piece."""

    def __init__(self, call: Json) -> None:
        self._call = call

    def json(self) -> Json:
        return self._call

    def call(self) -> Call:
        return call_of(self._call)


class OllamaDraft(ChoiceDraft):
    """A reply so far. As in Ollama itself, that is the last chunk with the words of all."""

    def __init__(self) -> None:
        super().__init__()
        self.text, self.thinking = text_buffer(), text_buffer()
        self.calls: list[CallDraft] = []
        self.logprobs: list[Json] = []
        self.images: list[str] = []
        self.last_frame = b""

    def add_call(self, call: Json) -> tuple[int, CallDraft, str]:
        self.calls.append(_WholeCall(call))
        return len(self.calls) - 1, self.calls[-1], call_of(call).arguments

    def json(self, route: Route) -> Json:
        last = wire.load_object(self.last_frame or b"{}")
        return route.with_words(
            last | ({"logprobs": self.logprobs} if self.logprobs else {}),
            self.text.getvalue(),
            images=self.images or None,
            thinking=self.thinking.getvalue() or None,
            tool_calls=[call.json() for call in self.calls] or None,
        )


class OllamaReader(ChoicesReader[OllamaDraft]):
    def __init__(self, route: Route, for_body: bool) -> None:
        super().__init__(OllamaDraft, 1)
        self._route, self._for_body, self._draft = route, for_body, self._drafts[0]

    def read(self, frame: bytes) -> StreamEvent:
        chunk, draft = wire.load_typed(frame, CHUNK), self._draft
        if chunk is None or (chunk.done is None and not chunk.error):
            return self._read_other(frame)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, draft.finished, bool(chunk.error), [])
        if chunk.error:
            return event
        step = self._step(chunk)
        draft.text.write(step.text)
        if step.reasoning:
            draft.thinking.write(step.reasoning)
        event.opaque = chunk.is_opaque()
        if event.opaque and self._for_body:
            draft.logprobs += wire.objects(chunk.logprobs)
            draft.images += wire.strings(chunk.message and chunk.message.images)
        if chunk.done or not draft.finished:
            draft.last_frame = frame
        if chunk.done:
            step.finish, event.ending, self._usage = True, True, chunk.usage()
        self._report(draft, step, event, pieces)
        return event

    def body(self) -> Json:
        if not self._draft.last_frame:
            raise Unreadable("no reply")
        return self._draft.json(self._route)

    def _step(self, chunk: Chunk) -> ChoiceStep:
        if not self._route.chat:
            return ChoiceStep(0, chunk.response or "", chunk.thinking or "")
        if (message := chunk.message) is None:
            return ChoiceStep(0, "")
        calls = (
            list(map(self._draft.add_call, wire.objects(message.tool_calls))) if message.tool_calls else ()
        )
        return ChoiceStep(0, message.content or "", message.thinking or "", calls)

    def _reply(self, draft: OllamaDraft) -> Reply:
        return reply_of(draft.json(self._route), self._route)
