"""Streams a Responses request whose client wants a whole response, and builds that response."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.chat import rebuild as chat
from loopbreak.dialects.responses.output import ENDINGS, OutputItem, OutputItems, ResponsesPayload, ended
from loopbreak.dialects.wire import objects

_FRAME = msgspec.json.Decoder(ResponsesPayload)
_EMPTY: dict[str, Json] = {"message": {"content": []}, "reasoning": {"summary": []}}
"""What an item needs, and may lack before its first part."""


def stream_fields(fields: Mapping[str, msgspec.Raw]) -> Json | None:
    """The fields to set so that the request streams. None in the background, which answers at once."""
    return None if wire.field(fields, "background", object) else {"stream": True}


def rebuild(frames: Sequence[bytes]) -> Json:
    """The whole response, as far as it got. Raises Unreadable.

    One that was cut is `completed`, since `incomplete` would say that the upstream reached its limit.
    """
    response: Json = {}
    output = OutputItems()
    for frame in frames:
        data = wire.payload(frame)
        event = wire.load_typed(data, _FRAME)
        if event is None:
            continue
        output.apply(event)
        if event.response is None:
            continue
        snapshot: Json = wire.load_object(data)["response"]
        if event.type in (*ENDINGS, "response.failed"):
            # The ChatGPT backend leaves the finished items out of its last event.
            return snapshot | {"output": objects(snapshot.get("output")) or list(map(_item, output.items))}
        response |= snapshot
    if not (response or output.items):
        raise Unreadable("no response")
    return {"object": "response"} | response | ended("stop") | {"output": list(map(_item, output.items))}


def error_of(frame: bytes) -> tuple[int, Json]:
    """The HTTP status and body that stand for an error inside a stream. They are the same as in Chat."""
    event = wire.load_object(wire.payload(frame))
    response = event.get("response")
    error = event.get("error") or (response.get("error") if isinstance(response, dict) else None)
    flat = {key: event[key] for key in ("message", "param", "code") if key in event}
    return chat.error_of(wire.sse(event | {"error": error or flat}))


def _item(item: OutputItem) -> Json:
    """An item that was cut gets the status that it gets in a stream, by which later requests know it."""
    if item.final is not None:
        return item.final
    status = "completed" if item.type == "message" else "incomplete"
    return _EMPTY.get(item.type, {}) | item.json() | {"status": status}
