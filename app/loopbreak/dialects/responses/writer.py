"""Writes the client's stream of Responses events."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.responses import items, output
from loopbreak.dialects.responses.output import (
    ADDED,
    DONE,
    ENDINGS,
    OPENINGS,
    TEXT,
    OutputItem,
    OutputItems,
    Part,
    ResponsesPayload,
)
from loopbreak.dialects.responses.reader import ItemStep, Opening, unsent
from loopbreak.dialects.think import TAGS, split_think
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message


class ResponsesWriter(Writer):
    """Every event passes through `_output`, so the final snapshot is what the client has put together."""

    def __init__(self, opening: Opening, model: str, json_mode: bool) -> None:
        self._opening, self._model, self._json_mode = opening, model, json_mode
        self._output = OutputItems()
        self._created = b""
        """The frame that gave the client its response."""
        self._early: StreamEvent | None = None
        """A held event that a keep-alive had to send ahead."""
        self._sequence = 0
        self._intervened = False
        self._earlier = 0
        """How many items the attempts before this one left."""
        self._places: dict[OutputItem, tuple[int, str]] = {}
        """For this attempt's items: the index, and a new id if an earlier item has the same."""

    def relay(self, event: StreamEvent) -> bytes:
        if event.data is None:
            return event.raw
        if event is self._early:
            return b""
        if self._intervened:
            return self._continued(event)
        self._record(event.data[0], event.raw)
        return event.raw

    def keepalive(self) -> bytes:
        if self._intervened:
            return self._begin() + self._emit({"type": "keepalive"})
        opening = b""
        if not self._created and self._opening.event:
            opening = self.relay(self._opening.event)
            self._early = self._opening.event
        if not self._created:
            return b": keepalive\n\n"  # Both SDKs refuse any event before `response.created`.
        # It takes no number, so that the held events keep theirs, and their bytes.
        return opening + wire.sse({"type": "keepalive"}, "keepalive")

    def cut(self, choice: int = 0) -> bytes:
        self._intervened = True
        self._earlier, self._places = len(self._output.items), {}
        return b"".join([self._end_text(item) + self._end_item(item) for item in self._open()])

    def say(self, text: str, choice: int = 0) -> bytes:
        before = self.delivered().text
        message = output.own_message(f"\n\n{text}" if before.strip() and not before.endswith("\n") else text)
        part, index = message["content"][0], self._output.next_index
        place = {"item_id": message["id"], "output_index": index, "content_index": 0}
        events = [
            {
                "type": ADDED,
                "output_index": index,
                "item": message | {"status": "in_progress", "content": []},
            },
            {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
            {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
        ]
        return self._begin() + b"".join(map(self._emit, events)) + self._end_item(self._output.items[-1])

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        last = next((event for event in events if event.data and event.data[0].type in ENDINGS), None)
        done = b"".join(event.raw for event in events if event.data is None)
        if last is None:
            return (
                self._begin() + b"".join(map(self._end_item, self._open())) + self.end("stop", closing) + done
            )
        typed: ResponsesPayload = last.data[0]
        body = wire.load_object(wire.payload(last.raw)) | {"loopbreak": closing.info}
        if not self._intervened:
            self._record(typed, last.raw)
            return _frame(body | {"response": _response_of(body) | {"loopbreak": closing.info}}) + done
        sent = self._begin() + self._catch_up(typed) + b"".join(map(self._end_item, self._open()))
        response = output.closed(_response_of(body) | self._identity(), self._output.json(), closing)
        return sent + self._emit(body | {"response": response}) + done

    def end(self, ending: Ending, closing: Closing) -> bytes:
        sent, fields = self._begin(), output.ended(ending)
        response = output.closed(self._head() | fields, self._output.json(), closing)
        event = {"type": f"response.{fields['status']}", "response": response, "loopbreak": closing.info}
        return sent + self._emit(event)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        sent, error = self._begin(), wire.openai_error(400 if info else 502, code, message, info)
        sent += self._emit({"type": "error", "code": code, "message": message, "param": None} | error)
        # Codex reads only this second event, and asks again five times unless it has this code.
        cause = {"code": "invalid_prompt" if info else "server_error", "message": message}
        response = self._head() | {"status": "failed", "error": cause, "output": self._output.json()}
        extra = {"loopbreak": info} if info else {}
        return sent + self._emit({"type": "response.failed", "response": response} | extra)

    def delivered(self, choice: int = 0) -> Message:
        return items.read_turn(self._output.json())

    def _record(self, typed: ResponsesPayload, raw: bytes) -> None:
        number = typed.sequence_number
        self._sequence = (number if type(number) is int else self._sequence) + 1
        self._output.apply(typed)
        if typed.response is not None:
            self._created = self._created or raw
            self.id = string(typed.response.id) or self.id
            if typed.type in ENDINGS and not self._intervened:
                for frame in unsent(self._output.items, typed.response):
                    self._output.apply(frame)

    def _emit(self, event: Json) -> bytes:
        event["sequence_number"] = self._sequence
        raw = _frame(event)
        self._record(msgspec.convert(event, ResponsesPayload), raw)
        return raw

    def _continued(self, event: StreamEvent) -> bytes:
        """An event of a later attempt, as part of the response that the client already has."""
        step: ItemStep = event.data
        typed, item = step
        if typed.type in OPENINGS and self._created:
            return b""
        body = wire.load_object(wire.payload(event.raw))
        if not typed.type:
            return event.raw
        if item is not None:
            index, name = self._places.get(item) or self._places.setdefault(item, self._place(item.id))
            body["output_index"] = index
            if name and typed.item is not None:
                body["item"]["id"] = name
            elif name:
                body["item_id"] = name
        elif typed.response is not None and self._created:
            body["response"] |= self._identity() | {"output": self._output.json()}
        return self._emit(body)

    def _place(self, name: str) -> tuple[int, str]:
        index = self._output.next_index
        taken = name and any(item.id == name for item in self._output.items[: self._earlier])
        return index, f"{name}_{index}" if taken else ""

    def _catch_up(self, last: ResponsesPayload) -> bytes:
        """Sends what the last attempt had only in its final snapshot."""
        sent = []
        frames = unsent(self._output.items[self._earlier :], last.response) if last.response else []
        for frame in frames:
            final = frame.item or {}
            if frame.type == ADDED:
                index, name = self._place(string(final.get("id")))
                final = final | {"id": name} if name else final
                sent += [
                    self._emit({"type": kind, "output_index": index, "item": final}) for kind in (ADDED, DONE)
                ]
            elif item := next((each for each in self._open() if each.index == frame.output_index), None):
                sent.append(self._end_item(item, final))
        return b"".join(sent)

    def _open(self) -> list[OutputItem]:
        return [item for item in self._output.items if item.final is None]

    def _end_text(self, item: OutputItem) -> bytes:
        """Closes an open think tag, and leaves a gap for clients that join the texts of all messages."""
        part = next(reversed(item.parts.values()), None)
        if part is None or part.kind is not TEXT or part.text_done:
            return b""
        text = item.text()
        _, answer, opener = split_think(text)
        closer = TAGS[opener] if opener and TAGS[opener] not in text else ""
        delta = closer + ("\n\n" if answer.strip() and not self._json_mode else "")
        event = {"type": f"{TEXT.event}.delta", **_address(item, part), "delta": delta, "logprobs": []}
        return self._emit(event) if delta else b""

    def _end_item(self, item: OutputItem, final: Json | None = None) -> bytes:
        events: list[Json] = []
        for part in item.parts.values():
            kind, address = part.kind, _address(item, part)
            if not part.text_done:
                text = (final or {}).get(kind.field) or part.text.getvalue()
                extra: Json = {"logprobs": []} if kind is TEXT else {}
                events.append({"type": f"{kind.event}.done", **address, kind.field: text, **extra})
            if part.opened_by:
                ended = part.opened_by.removesuffix("added") + "done"
                events.append({"type": ended, **address, "part": part.json()})
        final = final or item.json() | {"status": "completed" if item.type == "message" else "incomplete"}
        events.append({"type": DONE, "output_index": item.index, "item": final})
        return b"".join(map(self._emit, events))

    def _begin(self) -> bytes:
        """`response.created`, if the client has had none."""
        if self._created:
            return b""
        held = self._opening.event
        response = _response_of(wire.load_object(wire.payload(held.raw))) if held else {}
        own = {
            "id": f"resp_loopbreak{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
        }
        response = own | {"model": self._model, "status": "in_progress"} | response | {"output": []}
        return self._emit({"type": "response.created", "response": response})

    def _head(self) -> Json:
        return _response_of(wire.load_object(wire.payload(self._created))) | {"id": self.id}

    def _identity(self) -> Json:
        head = self._head()
        return {key: head[key] for key in ("id", "created_at", "previous_response_id") if key in head}


def _address(item: OutputItem, part: Part) -> Json:
    address = {"item_id": item.id, "output_index": item.index}
    return address | {f"{part.kind.holder}_index": part.index} if part.kind.holder else address


def _response_of(event: Json) -> Json:
    response = event.get("response")
    return response if isinstance(response, dict) else {}


def _frame(event: Json) -> bytes:
    name = event["type"]
    return wire.sse(event, name if name.isprintable() else "")
