"""A Messages reply that was not streamed."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Reply, Unreadable, Whole
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.messages.reader import TRUNCATED, USUAL_STOPS
from loopbreak.dialects.messages.writer import stop_reason
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message


class MessagesWhole(Whole):
    def __init__(self, body: bytes) -> None:
        self._body = wire.load_object(body)
        if not isinstance(self._body.get("content"), list):
            raise Unreadable("no content")
        blocks = content.blocks_of(self._body["content"])
        self.id = string(self._body.get("id"))
        self.usage = content.usage_of(self._body.get("usage"))
        reason = self._body.get("stop_reason")
        said, interrupted = content.read_turn(blocks), reason not in USUAL_STOPS
        self.replies = [Reply(said, blocks, reason in TRUNCATED, interrupted=interrupted)]
        self.opaque = any(block.get("type") not in content.PLAIN for block in blocks)

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[0]
        calls = said.calls if ending else reply.message.calls
        self._body["content"] = content.saying(reply.native, replace(said, calls=calls))
        if ending:
            self._body |= {"stop_reason": stop_reason(ending, calls=bool(calls)), "stop_sequence": None}

    def render(self, closing: Closing) -> bytes:
        usage = content.with_usage(self._body.get("usage"), closing.usage)
        return wire.dumps(self._body | {"usage": usage, "loopbreak": closing.info})
