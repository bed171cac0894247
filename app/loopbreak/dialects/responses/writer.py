"""Writes the client's stream of Responses events."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.joint import Joint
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
from loopbreak.dialects.responses.reader import ItemStep, Opening
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message


class ResponsesWriter(Writer):
    """Every event passes through `_output`, so the final snapshot is what the client has put together."""

    def __init__(self, opening: Opening, model: str) -> None:
        self._opening, self._model = opening, model
        self._output = OutputItems()
        self._created = b""
        """The frame that gave the client its response."""
        self._early: StreamEvent | None = None
        """A held event that a keep-alive had to send ahead."""
        self._sequence = 0
        self._intervened = False
        self._places: dict[OutputItem, tuple[int, str] | None] = {}
        """For each item of a later attempt, our index and any new id. It has None if it is left out."""
        self._message: OutputItem | None = None
        """Our open message, which takes all answer text, and `_author` is the item that is writing in it."""
        self._author: OutputItem | None = None
        self._joint, self._continued = Joint(), False

    def relay(self, event: StreamEvent) -> bytes:
        if event.data is None:
            return event.raw
        if event is self._early:
            return b""
        if self._intervened:
            return self._continue(event)
        self._record(event.data.event, event.raw, event.data.unsent)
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

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened, self._continued, self.joined = True, continued, False
        self._places, self._author, self._joint = {}, None, Joint()
        messages = [
            item for item in self._open() if item.type == "message" and self._output.is_reachable(item)
        ]
        writable = [item for item in messages if not any(part.text_done for part in item.parts.values())]
        self._message = writable[-1] if writable else None
        self._joint.begin(self._message.text() if self._message else "")
        return b"".join(self._end_item(item) for item in self._open() if item is not self._message)

    def fit(self, skip: int, lead: str) -> None:
        self._joint.skip, self._joint.lead = skip, lead
        self.joined = self.joined or bool(skip or lead.strip())

    def say(self, text: str, choice: int = 0) -> bytes:
        sent = b"" if self._message else self._begin() + self._add_message(output.own_message(""))
        return sent + self._add_text(self._joint.say(text))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        last = next((event for event in events if event.data and event.data.event.type in ENDINGS), None)
        done = b"".join(event.raw for event in events if event.data is None)
        if last is None:
            is_open = any(item.final is None for item in self._places)
            return self.end("length" if is_open else "stop", closing) + done
        step: ItemStep = last.data
        body = wire.load_event(last.raw) | {"loopbreak": closing.info}
        if not self._intervened:
            self._record(step.event, last.raw, step.unsent)
            return _frame(body | {"response": _response_of(body) | {"loopbreak": closing.info}}) + done
        sent = self._begin() + b"".join(map(self._catch_up, step.unsent)) + self._end_all()
        response = output.closed(_response_of(body) | self._identity(), self._output.json(), closing)
        return sent + self._emit(body | {"response": response}) + done

    def end(self, ending: Ending, closing: Closing) -> bytes:
        sent, fields = self.complete(), output.ended(ending)
        response = output.closed(self._head() | fields, self._output.json(), closing)
        event = {"type": f"response.{fields['status']}", "response": response, "loopbreak": closing.info}
        return sent + self._emit(event)

    def complete(self) -> bytes:
        return self._begin() + self._end_all()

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

    def _record(self, typed: ResponsesPayload, raw: bytes, unsent: Sequence[ItemStep] = ()) -> None:
        number = typed.sequence_number
        self._sequence = (number if type(number) is int else self._sequence) + 1
        self._output.apply(typed)
        if typed.response is not None:
            self._created = self._created or raw
            self.id = string(typed.response.id) or self.id
            for step in unsent:
                self._output.apply(step.event)

    def _emit(self, event: Json) -> bytes:
        event["sequence_number"] = self._sequence
        raw = _frame(event)
        self._record(msgspec.convert(event, ResponsesPayload), raw)
        return raw

    def _continue(self, event: StreamEvent) -> bytes:
        """Returns an event of a later attempt, as part of the response that the client already has."""
        typed: ResponsesPayload = event.data.event
        if typed.type in OPENINGS and self._created:
            return b""
        return self._take(event.data, wire.load_event(event.raw)) if typed.type else event.raw

    def _take(self, step: ItemStep, body: Json) -> bytes:
        typed, item = step.event, step.item
        if item is None:
            if typed.response is not None and self._created:
                body["response"] |= self._identity() | {"output": self._output.json()}
            return self._emit(body)
        sent = b"" if item in self._places else self._place(item)
        if (place := self._places[item]) is None:
            return sent
        body["output_index"], name = place
        if name and typed.item is not None:
            body["item"] = body["item"] | {"id": name}
        elif name:
            body["item_id"] = name
        if item.type != "message" or "refusal" in (*typed.type.split("."), (typed.part or {}).get("type")):
            return sent + self._emit(body)
        if item is not self._author:
            return sent
        sent += self._add_text(self._joint.feed(step.text), body.get("logprobs"))
        return sent + (self._end_message(typed.item and body["item"]) if typed.type == DONE else b"")

    def _place(self, item: OutputItem) -> bytes:
        """Decides where an item goes, at its first event."""
        waiting = None if self._author else self._message
        if waiting and item.type == "reasoning" and self._continued:
            self._places[item], self.joined = None, True
            return b""
        if waiting and item.type == "message":
            self._places[item], self._author, self.joined = (waiting.index, waiting.id), item, True
            return b""
        sent = self._end_message() if waiting or item.type == "message" else b""
        index = self._output.next_index
        taken = item.id and any(each.id == item.id for each in self._output.items)
        name = f"{item.id}_{index}" if taken else ""
        self._places[item] = index, name
        if item.type == "message":
            self._author = item
            sent += self._add_message(item.first | {"id": name or item.id})
        return sent

    def _catch_up(self, step: ItemStep) -> bytes:
        """Sends something that the last attempt had only in its final snapshot."""
        item, final = step.item, step.event.item or {}
        place = self._places.get(item) if item and item.parts and item.type != "message" else None
        if own := next((each for each in self._open() if place and each.index == place[0]), None):
            return self._end_item(own, final | {"id": own.id})
        return self._take(step, {"type": step.event.type, "item": final})

    def _open(self) -> list[OutputItem]:
        return [item for item in self._output.items if item.final is None]

    def _add_message(self, message: Json) -> bytes:
        item = message | {"status": "in_progress", "content": []}
        sent = self._emit({"type": ADDED, "output_index": self._output.next_index, "item": item})
        self._message = self._output.items[-1]
        return sent

    def _add_text(self, text: str, logprobs: object = None) -> bytes:
        message, sent = self._message, b""
        if message is None or not text:
            return b""
        if not any(part.kind is TEXT for part in message.parts.values()):
            new = Part(TEXT, len(message.parts))
            sent = self._emit(
                {"type": "response.content_part.added", **_address(message, new), "part": new.json()}
            )
        part = next(part for part in reversed(message.parts.values()) if part.kind is TEXT)
        delta = {"delta": text, "logprobs": logprobs or []}
        return sent + self._emit({"type": f"{TEXT.event}.delta", **_address(message, part), **delta})

    def _end_message(self, theirs: Json | None = None) -> bytes:
        """Ends our message. The upstream's item, with annotations, stands for it if the text is equal."""
        message = self._message
        if message is None:
            return b""
        sent = self._add_text(self._joint.feed("", last=True))
        same = theirs and items.text_of(theirs.get("content")) == message.text()
        self._message = self._author = None
        self._joint.begin("")
        return sent + self._end_item(message, theirs if same else None)

    def _end_all(self) -> bytes:
        return self._end_message() + b"".join(map(self._end_item, self._open()))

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
        events.append({"type": DONE, "output_index": item.index, "item": final or item.closed()})
        return b"".join(map(self._emit, events))

    def _begin(self) -> bytes:
        """Returns `response.created`, if the client has had none."""
        if self._created:
            return b""
        held = self._opening.event
        response = _response_of(wire.load_event(held.raw)) if held else {}
        own = {
            "id": f"resp_loopbreak{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
        }
        response = own | {"model": self._model, "status": "in_progress"} | response | {"output": []}
        return self._emit({"type": "response.created", "response": response})

    def _head(self) -> Json:
        return _response_of(wire.load_event(self._created)) | {"id": self.id}

    def _identity(self) -> Json:
        head = self._head()
        return {key: head[key] for key in ("id", "created_at", "previous_response_id") if key in head}


def _address(item: OutputItem, part: Part) -> Json:
    address = {"item_id": item.id, "output_index": item.index}
    counted = part.kind.holder if part.kind.part else "command" if item.type == "shell_call" else ""
    return address | {f"{counted}_index": part.index} if counted else address


def _response_of(event: Json) -> Json:
    return wire.as_object(event.get("response"))


def _frame(event: Json) -> bytes:
    name = event["type"]
    return wire.sse(event, name if name.isprintable() else "")
