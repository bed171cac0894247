"""Reads a stream of Responses events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.responses import items
from loopbreak.dialects.responses.output import (
    ADDED,
    DONE,
    ENDINGS,
    OutputItem,
    OutputItems,
    ResponseSnapshot,
    ResponsesNative,
    ResponsesPayload,
)
from loopbreak.dialects.think import ThinkSplitter
from loopbreak.dialects.wire import objects, string
from loopbreak_detectors import Call, Message
from loopbreak_detectors.detection import Channel

_FRAME = msgspec.json.Decoder(ResponsesPayload)
ItemStep = tuple[ResponsesPayload, OutputItem | None]
"""`StreamEvent.data`: the event, and the item that it is about."""


@dataclass(slots=True)
class Opening:
    """The newest attempt's `response.created`, which the writer may need while it is still held."""

    event: StreamEvent | None = None


class ResponsesReader(Reader):
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._output = OutputItems()
        self._calls: dict[OutputItem, int] = {}
        self._splitters: dict[OutputItem, ThinkSplitter] = {}
        self._text = {"content": StringIO(newline=""), "reasoning": StringIO(newline="")}
        self._ended = self._truncated = self._interrupted = False

    def read(self, frame: bytes) -> StreamEvent:
        data = wire.payload(frame)
        typed = wire.load_typed(data, _FRAME)
        if typed is None:
            if data.strip() == b"[DONE]" and not self._ended:
                self._ended = True
                self._interrupted = not all(item.final for item in self._output.items)
            return StreamEvent(
                frame, ending=self._ended, unread=not (self._ended or wire.says_nothing(frame))
            )
        item, text = self._output.apply(typed)
        if item is not None:
            pieces = self._pieces(item, text)
            leads = not pieces and item.type == "message"
            opaque = item.opaque or bool(typed.logprobs)
            return StreamEvent(frame, pieces, item.call, self._ended, False, (typed, item), leads, 0, opaque)
        failed = bool(typed.error) or typed.type in ("error", "response.error", "response.failed")
        event = StreamEvent(frame, (), False, self._ended, failed, (typed, None))
        if typed.response is not None:
            self._read_response(typed.type, typed.response, event)
        return event

    def _read_response(self, kind: str, response: ResponseSnapshot, event: StreamEvent) -> None:
        self.id = string(response.id) or self.id  # Where ids rotate, the last is the one that is stored.
        self.usage = items.usage_of(response.usage) or self.usage
        if kind == "response.created":
            self._opening.event = event
        elif kind in ENDINGS and not self._ended:
            self._ended = event.ending = True
            self._truncated = items.hit_limit(response.status, response.incomplete_details)
            self._interrupted = response.status not in (None, "completed") and not self._truncated
            event.opaque = any(map(items.is_opaque, objects(response.output)))
            pieces: list[Piece] = []
            for frame in unsent(self._output.items, response):
                item, text = self._output.apply(frame)
                if item is not None:
                    pieces += self._pieces(item, text)
                    event.call = event.call or item.call
            event.pieces = [*pieces, *self.flush()]

    def _pieces(self, item: OutputItem, text: str) -> Sequence[Piece]:
        if item.call:
            known = len(self._calls)
            position = self._calls.setdefault(item, known)
            is_new = (text or position == known) and not wire.by_program(item.first)
            return [(0, "tool_arguments", text, position)] if is_new else ()
        if item.type == "message":
            splitter = self._splitters.get(item) or self._splitters.setdefault(item, ThinkSplitter())
            if not splitter.plain:
                return self._keep(splitter.feed(text) + (splitter.flush() if item.final else []))
        if not text or item.type not in ("message", "reasoning"):
            return ()
        channel: Channel = "content" if item.type == "message" else "reasoning"
        self._text[channel].write(text)
        return [(0, channel, text, 0)]

    def _keep(self, found: list[tuple[Channel, str]]) -> list[Piece]:
        for channel, text in found:
            self._text[channel].write(text)
        return [(0, channel, text, 0) for channel, text in found]

    def flush(self) -> Sequence[Piece]:
        return self._keep([piece for splitter in self._splitters.values() for piece in splitter.flush()])

    def call(self, choice: int, position: int) -> Call:
        return items.call_of(list(self._calls)[position].json())

    def reply(self, choice: int = 0) -> Reply:
        calls = tuple(items.call_of(item.json()) for item in self._calls)
        message = Message(
            "assistant", self._text["content"].getvalue(), self._text["reasoning"].getvalue(), calls
        )
        finished = self._ended or all(item.final for item in self._output.items)
        native = ResponsesNative(self._output.json(), finished)
        return Reply(message, native, self._truncated, interrupted=self._interrupted)


def unsent(streamed: Sequence[OutputItem], response: ResponseSnapshot) -> list[ResponsesPayload]:
    """Events for what only the final snapshot has: the ends of open items, and items never announced."""
    frames, left = [], list(streamed)
    index = max((item.index for item in streamed), default=-1)
    spoke = any(item.type == "message" for item in streamed)
    for final in objects(response.output):
        same = [item for item in left if item.type == final.get("type")]
        if same:
            item = next((each for each in same if each.id == final.get("id")), same[0])
            left.remove(item)
            if item.final is None:
                named = final | {"id": item.id} if item.id else final
                frames.append(ResponsesPayload(DONE, output_index=item.index, item=named))
        elif not streamed or items.is_call(final) or (final.get("type") == "message" and not spoke):
            index += 1
            frames += [ResponsesPayload(kind, output_index=index, item=final) for kind in (ADDED, DONE)]
    return frames
