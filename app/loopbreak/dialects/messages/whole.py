"""A Messages reply that was not streamed."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, Reply, Unreadable, Whole
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.usage import of_messages
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_TRUNCATED = ("max_tokens", "model_context_window_exceeded")
_USUAL_STOPS = (None, "end_turn", "tool_use", "stop_sequence", *_TRUNCATED)


class MessagesWhole(Whole):
    """A whole message, whose blocks are the reply's `native`."""

    def __init__(self, body: bytes) -> None:
        self.body = wire.load_object(body)
        if not isinstance(self.body.get("content"), list):
            raise Unreadable("no content")
        blocks = content.blocks_of(self.body["content"])
        self.id = string(self.body.get("id"))
        self.usage = of_messages(self.body)
        self.replies = [reply_of(blocks, self.body.get("stop_reason"))]
        self.opaque = any(block.get("type") not in content.PLAIN for block in blocks)

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[0]
        calls = said.calls if ending else reply.message.calls
        self.body["content"] = content.saying(reply.native, replace(said, calls=calls))
        if ending:
            self.body |= {
                "stop_reason": content.stop_reason(ending, calls=bool(calls)),
                "stop_sequence": None,
            }

    def render(self, closing: Closing) -> bytes:
        usage = content.with_usage(self.body.get("usage"), closing.usage)
        return wire.dumps(self.body | {"usage": usage, "loopbreak": closing.info})


def reply_of(blocks: list[Json], reason: object) -> Reply:
    """Reads the blocks and the stop reason of a whole message, or of a draft."""
    return Reply(
        content.read_turn(blocks), blocks, reason in _TRUNCATED, interrupted=reason not in _USUAL_STOPS
    )
