"""Reads a stream of Ollama's chunks, and assembles its reply."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reply, StreamEvent, Unreadable
from loopbreak.dialects.choices.draft import ChoiceDraft, ChoiceStep
from loopbreak.dialects.choices.reader import ChoicesReader
from loopbreak.dialects.ollama.chunks import CHUNK, Chunk, Route, call_of
from loopbreak.dialects.ollama.whole import reply_of
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak_detectors import Call


class OllamaDraft(ChoiceDraft):
    """A reply so far. As in Ollama itself, that is the last chunk with the words of all."""

    def __init__(self, route: Route) -> None:
        super().__init__()
        self._route, self._text, self._thinking = route, text_buffer(), text_buffer()
        self._calls: list[Json] = []
        self.logprobs: list[Json] = []
        self.images: list[str] = []
        self.last_frame = b""

    def add(self, chunk: Chunk) -> ChoiceStep:
        """Takes the words and calls of a chunk, and returns them. Ollama sends each call in one piece."""
        if not self._route.chat:
            step = ChoiceStep(0, chunk.response or "", chunk.thinking or "")
        elif message := chunk.message:
            step = ChoiceStep(0, message.content or "", message.thinking or "")
            if message.tool_calls:
                calls = wire.objects(message.tool_calls)
                step.calls = [
                    (at, call_of(call).arguments) for at, call in enumerate(calls, len(self._calls))
                ]
                self._calls += calls
        else:
            step = ChoiceStep(0, "")
        self._text.write(step.text)
        self._thinking.write(step.reasoning)
        return step

    def reply(self) -> Reply:
        return reply_of(self.json(), self._route)

    def call(self, position: int) -> Call:
        return call_of(self._calls[position])

    def json(self) -> Json:
        last = wire.load_object(self.last_frame or b"{}")
        return self._route.with_words(
            last | ({"logprobs": self.logprobs} if self.logprobs else {}),
            self._text.getvalue(),
            images=self.images or None,
            thinking=self._thinking.getvalue() or None,
            tool_calls=self._calls or None,
        )


class OllamaReader(ChoicesReader[OllamaDraft]):
    """Gives each chunk to the draft of the reply's only choice."""

    def __init__(self, route: Route, for_body: bool) -> None:
        super().__init__(lambda: OllamaDraft(route), 1)
        self._for_body, self._draft = for_body, self._drafts[0]

    def read(self, frame: bytes) -> StreamEvent:
        chunk, draft = wire.load_typed(frame, CHUNK), self._draft
        if chunk is None or (chunk.done is None and not chunk.error):
            return self._read_other(frame)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, draft.finished, bool(chunk.error), [])
        if chunk.error:
            return event
        step, event.opaque = draft.add(chunk), chunk.is_opaque()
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
        return self._draft.json()
