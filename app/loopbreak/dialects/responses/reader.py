"""Reads a stream of Responses events."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
from msgspec import structs

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reader, Reply, StreamEvent, Unreadable
from loopbreak.dialects.responses import items
from loopbreak.dialects.responses.output import (
    ENDINGS,
    OutputItem,
    OutputItems,
    ResponseSnapshot,
    ResponsesNative,
    ResponsesPayload,
    ended,
)
from loopbreak.dialects.responses.whole import reply_of
from loopbreak.dialects.usage import of_responses
from loopbreak.dialects.wire import objects, string
from loopbreak_detectors import Call

_EVENT = msgspec.json.Decoder(ResponsesPayload)
_UNFINISHED = ResponseSnapshot(status="in_progress")
"""This is the ending of a stream whose `[DONE]` came before its reply was complete."""


class ItemStep(msgspec.Struct, gc=False):
    """An event, the item that it is about, and that item's new text. This is `StreamEvent.data`."""

    event: ResponsesPayload
    item: OutputItem | None
    text: str
    unsent: Sequence[ItemStep] = ()
    """For the last event, these stand for what only its snapshot has."""


@dataclass(slots=True)
class Opening:
    """The newest attempt's `response.created`, which the writer may need while it is still held."""

    event: StreamEvent | None = None


class ResponsesReader(Reader):
    """Gives each event to a draft of the output, and tells the rules what the model wrote in it."""

    def __init__(self, opening: Opening, for_body: bool) -> None:
        self._opening, self._for_body = opening, for_body
        self._output, self._open = OutputItems(), 1
        self._calls: dict[OutputItem, int] = {}
        self._ending = ResponseSnapshot()
        self._response: Json = {}
        """The fields of the response, which only a whole body needs. They echo the request's tools."""
        self._is_final = False
        """The response's fields are those of the upstream's last event."""

    def read(self, frame: bytes) -> StreamEvent:
        typed = wire.load_typed(wire.payload(frame), _EVENT)
        if typed is None:
            return self._read_other(frame)
        item, text = self._output.apply(typed)
        step, has_ended = ItemStep(typed, item, text), not self._open
        if item is not None:
            pieces = self._pieces(item, text)
            leads = not pieces and item.type == "message"
            opaque = item.opaque or bool(typed.logprobs)
            return StreamEvent(frame, pieces, item.call, has_ended, False, step, leads, 0, opaque)
        failed = bool(typed.error) or typed.type in ("error", "response.error", "response.failed")
        event = StreamEvent(frame, (), False, has_ended, failed, step)
        if typed.response is not None:
            self._read_response(typed.type, typed.response, event)
        return event

    def flush(self) -> Sequence[Piece]:
        return [piece for item in self._output.items for piece in item.splitter.pieces(0, "", last=True)]

    def call(self, choice: int, position: int) -> Call:
        return items.call_of(list(self._calls)[position].json())

    def reply(self, choice: int = 0) -> Reply:
        drafts = self._output.items
        reply = reply_of(
            [item.as_written() for item in drafts], self._ending.status, self._ending.incomplete_details
        )
        finished = not self._open or all(item.final for item in drafts)
        native = ResponsesNative(self._output.json(), finished)
        return replace(reply, native=native, server_stop="silent" if self._ending is _UNFINISHED else "")

    def body(self) -> Json:
        if self._is_final:
            # The ChatGPT backend leaves the finished items out of its last event.
            return self._response | {"output": objects(self._response.get("output")) or self._output.whole()}
        if not (self._response or self._output.items):
            raise Unreadable("no response")
        # One that was cut is `completed`, since `incomplete` would say that the upstream reached its limit.
        return {"object": "response"} | self._response | ended("stop") | {"output": self._output.whole()}

    def _read_end_mark(self) -> None:
        drafts = self._output.items
        if self._open and not (drafts and all(item.final for item in drafts)):
            self._ending = _UNFINISHED
        self._open = 0

    def _read_response(self, kind: str, response: ResponseSnapshot, event: StreamEvent) -> None:
        self.id = string(response.id) or self.id  # Where ids rotate, the last is the one that is stored.
        self._usage = of_responses(structs.asdict(response), self._usage)
        # The last event's type and its status may disagree. A failure in either counts.
        event.failed = event.failed or (kind in ENDINGS and response.status in ("failed", "cancelled"))
        if self._for_body and not self._is_final:
            with suppress(Unreadable):
                fields = wire.load_event(event.raw)["response"]
                self._is_final = kind in (*ENDINGS, "response.failed")
                self._response = fields if self._is_final else self._response | fields
                if kind in ENDINGS and response.status in ("queued", "in_progress"):
                    self._response["status"] = kind.removeprefix("response.")
        if kind == "response.created":
            self._opening.event = event
        elif kind in ENDINGS and self._open and not event.failed:
            self._read_ending(response, event)

    def _read_ending(self, response: ResponseSnapshot, event: StreamEvent) -> None:
        self._open, self._ending, event.ending = 0, response, True
        event.opaque = any(map(items.is_opaque, objects(response.output)))
        pieces: list[Piece] = []
        event.data.unsent = []
        for typed in self._output.unsent(response):
            item, text = self._output.apply(typed)
            event.data.unsent.append(ItemStep(typed, item, text))
            if item is not None:
                pieces += self._pieces(item, text)
                event.call = event.call or item.call
        event.pieces = [*pieces, *self.flush()]

    def _pieces(self, item: OutputItem, text: str) -> Sequence[Piece]:
        if item.call:
            known = len(self._calls)
            position = self._calls.setdefault(item, known)
            is_new = (text or position == known) and not item.by_program
            return ((0, "tool_arguments", text, position),) if is_new else ()
        if item.type == "message" and not item.splitter.plain:
            return item.splitter.pieces(0, text, last=bool(item.final))
        if not text or item.type not in ("message", "reasoning"):
            return ()
        return ((0, "content" if item.type == "message" else "reasoning", text, 0),)
