"""The events of a Messages stream, and the message that they build."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec
from pydantic_core import from_json

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.messages.blocks import CUT_MARK, PLAIN
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.think import TAGS, ThinkSplitter, split_think
from loopbreak.dialects.wire import arguments_text, as_object, by_program, objects, string


class BlockDelta(msgspec.Struct, gc=False):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Any = None
    content: Any = None
    encrypted_content: Any = None
    stop_reason: Any = None


class MessagesPayload(msgspec.Struct, gc=False):
    """The fields that we read of any Messages event."""

    type: str = ""
    index: int = 0
    delta: BlockDelta | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: Any = None
    error: Any = None


class BlockDraft:
    """One content block so far."""

    def __init__(self, start: Json, place: int, position: int) -> None:
        self.start, self.kind = dict(start), string(start.get("type"))
        self.place, self.position = place, position
        """These are the block's index among the message's blocks, and among its calls if it is one."""
        self.body = text_buffer()
        """This has the block's text, thinking or input JSON."""
        self.splitter = ThinkSplitter()
        self.opaque = self.kind not in PLAIN
        self.is_models_call = self.kind == "tool_use" and not by_program(start)
        self.closed = self._signed = False
        self._stray_thinking = text_buffer()
        """Some gateways send the model's thinking inside a text block."""
        if self.kind in ("text", "thinking"):
            self.body.write(string(start.get(self.kind)))

    def add(self, delta: BlockDelta) -> str:
        """Returns what the delta adds to the body. As in the SDKs, one of the wrong kind adds nothing."""
        if text := delta.text if self.kind == "text" else delta.thinking or delta.partial_json:
            self.body.write(text)
            return text
        self._stray_thinking.write(delta.thinking or "")
        if delta.signature:
            self.start["signature"], self._signed = delta.signature, True
        elif delta.citation:
            self.start["citations"] = [*objects(self.start.get("citations")), delta.citation]
        elif delta.type == "compaction_delta":
            self.start["content"] = delta.content
            if delta.encrypted_content:
                self.start["encrypted_content"] = delta.encrypted_content
        return ""

    @property
    def unsigned(self) -> bool:
        """Tells whether this is thinking that would be refused if it ended here, before its signature."""
        return self.kind == "thinking" and not (self._signed or self.closed)

    def arguments(self) -> str:
        """Returns a call's input as the model wrote it, in deltas or whole in the block's start."""
        body = self.body.getvalue()
        return body if body or not self.closed else arguments_text(self.start.get("input") or {})

    def as_written(self) -> list[Json]:
        """Returns the blocks that say just what the model wrote, with no mark of ours and no input parsed."""
        if self.kind not in ("text", "thinking"):
            return [self.start | {"input": self.arguments()}]
        stray = {"type": "thinking", "thinking": self._stray_thinking.getvalue()}
        return [stray, {"type": self.kind, self.kind: self.body.getvalue()}]

    def json(self) -> Json:
        """Returns the block as a client of the stream has it once we have closed it."""
        body = self.body.getvalue()
        if self.kind in ("text", "thinking"):
            return self.start | {self.kind: body + CUT_MARK if self.unsigned else body}
        if not body:
            return dict(self.start)
        try:
            return self.start | {"input": wire.load_object(body.encode(errors="replace"))}
        except Unreadable:
            return self.start | {"input": {}}

    def in_whole_message(self, *, ended: bool) -> Json:
        """Returns the block for a whole message. If that has `ended`, we did not cut the block."""
        block, body = self.json(), self.body.getvalue()
        if self.kind in ("text", "thinking") and (ended or self.closed):
            block[self.kind] = body
        elif self.kind == "text":
            # As in a stream, our own words must not land inside an open think tag.
            if (opener := split_think(body)[2]) and TAGS[opener] not in body:
                block["text"] = body + TAGS[opener]
        elif body and block.get("input") == {}:
            # An input that stops short keeps the values that are complete.
            with suppress(ValueError):
                block["input"] = as_object(from_json(body.encode(errors="replace"), allow_partial=True))
        return block


class MessageDraft:
    """A message so far. A reader has one for what the upstream sent, and a writer for what it passed on."""

    def __init__(self) -> None:
        self.blocks: list[BlockDraft] = []
        self.calls: list[BlockDraft] = []
        self.open: dict[int, BlockDraft] = {}
        """The blocks that deltas may add to, by the index that the upstream's events give them."""
        self._fields: Json = {}

    def begin(self, message: Json) -> None:
        """Takes the message of `message_start`, whose output count is only that of the first few tokens."""
        self._fields = message | {"usage": as_object(message.get("usage")) | {"output_tokens": 0}}

    def start(self, index: int | None, start: Json) -> BlockDraft:
        """Adds a block. One of our own has no index."""
        block = BlockDraft(start, len(self.blocks), len(self.calls))
        self.blocks.append(block)
        if block.kind == "tool_use":
            self.calls.append(block)
        if index is not None:
            self.open[index] = block
        return block

    def stop(self, index: int) -> BlockDraft | None:
        """Closes a block and returns it, if it was open."""
        if block := self.open.pop(index, None):
            block.closed = True
        return block

    def update(self, frame: bytes) -> None:
        """Takes a `message_delta`. Its counts are totals, and a null leaves what an earlier event said."""
        with suppress(Unreadable):
            event = wire.load_event(frame)
            beside = {key: value for key, value in event.items() if key not in ("type", "delta")}
            usage = _over(as_object(self._fields.get("usage")), as_object(event.get("usage")))
            self._fields = _over(self._fields, beside | as_object(event.get("delta"))) | {"usage": usage}

    def json(self, *, ended: bool) -> Json:
        """Returns the whole message so far. One that was cut has no stop reason. Raises Unreadable."""
        if not (self._fields or self.blocks):
            raise Unreadable("no message")
        message: Json = {"type": "message", "role": "assistant", "stop_reason": None, "stop_sequence": None}
        message |= self._fields
        content = objects(message.get("content")) + [
            each.in_whole_message(ended=ended) for each in self.blocks
        ]
        for block in content:
            if block.get("type") == "fallback" and (model := as_object(block.get("to")).get("model")):
                message["model"] = model
        return message | {"content": content}


def _over(old: Json, new: Json) -> Json:
    return old | {key: value for key, value in new.items() if value is not None or key not in old}
