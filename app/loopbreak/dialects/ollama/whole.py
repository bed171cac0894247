"""An Ollama reply that was not streamed."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, Reply, Unreadable, Whole
from loopbreak.dialects.ollama.chunks import CHUNK, Route, read_turn, with_usage
from loopbreak.dialects.think import join_think, split_think
from loopbreak_detectors import Message


@dataclass(frozen=True, slots=True)
class OllamaNative:
    """What a reply needs, beyond its text, to go back upstream."""

    calls: list[Json]
    opener: str
    """The inline think tag that the reply used."""


class OllamaWhole(Whole):
    """A whole reply, which has the shape of a last chunk."""

    def __init__(self, body: bytes, route: Route) -> None:
        chunk = wire.load_typed(body, CHUNK)
        if chunk is None or chunk.error or chunk.done is None:
            raise Unreadable("no reply")
        self._route, self.body = route, wire.load_object(body)
        self.replies, self.usage, self.opaque = [reply_of(self.body, route)], chunk.usage(), chunk.is_opaque()

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[0]
        opener = reply.native.opener
        more: Json = {} if opener else {"thinking": said.reasoning or None}
        if ending:
            more["tool_calls"] = reply.native.calls[: len(said.calls)] or None
        body = self._route.with_words(self.body, join_think(said.reasoning, said.text, opener), **more)
        if said.text != reply.message.text:
            body.pop("logprobs", None)
        if ending:
            body.pop("context", None)  # It has the loop.
        self.body = self._route.ended(body, ending) if ending else body

    def render(self, closing: Closing) -> bytes:
        return wire.dumps(with_usage(self.body, closing.usage) | {"loopbreak": closing.info})


def reply_of(body: Json, route: Route) -> Reply:
    """Reads a whole reply, or a draft in that shape."""
    message, done = route.message(body), body.get("done")
    opener = split_think(wire.string(message.get("content")))[2]
    native = OllamaNative(wire.objects(message.get("tool_calls")), opener)
    reason = body.get("done_reason") if done else None
    interrupted = reason not in (None, "", "stop", "length")
    return Reply(read_turn(message), native, reason == "length", "" if done else "silent", interrupted)
