"""Streams a Messages request whose client wants a whole message, and builds that message."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from pydantic_core import from_json

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.chat import rebuild as chat
from loopbreak.dialects.messages.draft import BlockDraft, decode
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.think import TAGS, split_think
from loopbreak.dialects.wire import as_object, objects

_OVERLOADED = 529


def stream_fields(fields: Mapping[str, msgspec.Raw]) -> Json | None:
    """The fields to set so that the request streams.

    None with `resumption`, under which a stream takes back blocks that it has begun.
    """
    resumption = wire.field(fields, "resumption", dict) or {}
    return {"stream": True} if resumption.get("type", "disabled") == "disabled" else None


def rebuild(frames: Sequence[bytes]) -> Json:
    """The whole message, as far as it got. One that was cut has no stop reason. Raises Unreadable."""
    message: Json = {}
    drafts: list[BlockDraft] = []
    by_index: dict[int, BlockDraft] = {}
    ended = False
    for frame in frames:
        event = decode(frame)
        if event is None:
            continue
        if event.type == "content_block_delta" and event.delta and event.index in by_index:
            by_index[event.index].add(event.delta)
        elif event.type == "content_block_start":
            by_index[event.index] = BlockDraft(event.content_block or {})
            drafts.append(by_index[event.index])
        elif event.type == "content_block_stop" and event.index in by_index:
            by_index.pop(event.index).closed = True
        elif event.type == "message_start" and isinstance(event.message, dict):
            # Its output count is only that of the first few tokens.
            message = event.message | {"usage": as_object(event.message.get("usage")) | {"output_tokens": 0}}
        elif event.type == "message_delta":
            message = _updated(message, wire.load_object(wire.payload(frame)))
        ended = ended or event.type == "message_stop" or bool(event.delta and event.delta.stop_reason)
    if not (message or drafts):
        raise Unreadable("no message")
    content = objects(message.get("content")) + [_block(draft, ended) for draft in drafts]
    for block in content:
        if block.get("type") == "fallback" and (model := as_object(block.get("to")).get("model")):
            message["model"] = model
    usual = {"type": "message", "role": "assistant", "stop_reason": None, "stop_sequence": None}
    return usual | message | {"content": content}


def error_of(frame: bytes) -> tuple[int, Json]:
    """The HTTP status and body that stand for an error inside a stream."""
    event = wire.load_object(wire.payload(frame))
    own = as_object(event.get("error"))
    # Gateways pass on errors in OpenAI's shape, so their codes count here too.
    status, read = chat.error_of(wire.sse(event | {"error": event.get("error") or event.get("message")}))
    if own.get("type") == "overloaded_error":
        status = _OVERLOADED
    usual = {"type": error_object(status, "", "")["error"]["type"]}
    return status, event | {"type": "error", "error": usual | own | {"message": read["error"]["message"]}}


def _updated(message: Json, event: Json) -> Json:
    """Takes a `message_delta`. Its counts are totals, and a null leaves what an earlier event said."""
    beside = {key: value for key, value in event.items() if key not in ("type", "delta")}
    usage = _over(as_object(message.get("usage")), as_object(event.get("usage")))
    return _over(message, beside | as_object(event.get("delta"))) | {"usage": usage}


def _over(old: Json, new: Json) -> Json:
    return old | {key: value for key, value in new.items() if value is not None or key not in old}


def _block(draft: BlockDraft, ended: bool) -> Json:
    draft.closed = draft.closed or ended  # Only thinking that we cut gets the mark.
    block, body = draft.block(), draft.body.getvalue()
    if draft.kind == "text":
        # As in a stream, our own words must not land inside an open think tag.
        if not draft.closed and (opener := split_think(body)[2]) and TAGS[opener] not in body:
            block["text"] = body + TAGS[opener]
    elif body and block.get("input") == {}:
        # An input that stops short keeps the values that are complete.
        with suppress(ValueError):
            partial = from_json(body.encode(errors="replace"), allow_partial=True)
            block["input"] = partial if isinstance(partial, dict) else {}
    return block
