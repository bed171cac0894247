"""The events of a Messages stream, and a content block as its events build it."""

from __future__ import annotations

from dataclasses import dataclass, field
from io import StringIO
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.messages.blocks import CUT_MARK
from loopbreak.dialects.wire import objects, string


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
    type: str = ""
    index: int = 0
    delta: BlockDelta | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: Any = None
    error: Any = None


@dataclass(slots=True)
class MessageStart:
    """The `message` of the latest attempt's first event, which the writer needs even if it was held."""

    message: Json = field(default_factory=dict)


_FRAME = msgspec.json.Decoder(MessagesPayload)


def decode(raw: bytes) -> MessagesPayload | None:
    """An SSE frame's event, or None if it has none that we can read."""
    return wire.load_typed(wire.payload(raw), _FRAME)


class BlockDraft:
    """One content block, so far."""

    __slots__ = ("body", "closed", "kind", "signed", "start")

    def __init__(self, start: Json) -> None:
        self.start = dict(start)
        self.kind = string(start.get("type"))
        self.body = StringIO(newline="")
        """Its text, thinking or input JSON."""
        self.closed = self.signed = False
        if self.kind in ("text", "thinking"):
            self.body.write(string(start.get(self.kind)))

    def add(self, delta: BlockDelta) -> str:
        """Returns what the delta adds to the body. As in the SDKs, one of the wrong kind adds nothing."""
        if text := delta.text if self.kind == "text" else delta.thinking or delta.partial_json:
            self.body.write(text)
            return text
        if delta.signature:
            self.start["signature"], self.signed = delta.signature, True
        elif delta.citation:
            self.start["citations"] = [*objects(self.start.get("citations")), delta.citation]
        elif delta.type == "compaction_delta":
            self.start["content"] = delta.content
            if delta.encrypted_content:
                self.start["encrypted_content"] = delta.encrypted_content
        return ""

    @property
    def unsigned(self) -> bool:
        """Thinking that would be refused if it ended here. The signature comes last."""
        return self.kind == "thinking" and not (self.signed or self.closed)

    def block(self) -> Json:
        body = self.body.getvalue()
        if self.kind in ("text", "thinking"):
            return self.start | {self.kind: body + CUT_MARK if self.unsigned else body}
        if not body:
            return dict(self.start)
        try:
            return self.start | {"input": wire.load_object(body.encode(errors="replace"))}
        except Unreadable:
            return self.start | {"input": {}}
