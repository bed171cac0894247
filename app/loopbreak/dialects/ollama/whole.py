"""An Ollama reply that was not streamed, and the same built from a stream."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Unreadable
from loopbreak.dialects.chunks.shape import ChunkStep
from loopbreak.dialects.chunks.whole import ChunkWhole
from loopbreak.dialects.ollama.shape import OllamaShape
from loopbreak.dialects.think import join_think
from loopbreak_detectors import Message


class OllamaWhole(ChunkWhole[OllamaShape]):
    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[0]
        opener = reply.native.opener
        more: Json = {} if opener else {"thinking": said.reasoning or None}
        if ending:
            more["tool_calls"] = [pieces[0] for pieces in reply.native.calls[: len(said.calls)]] or None
        body = self._shape.with_words(self._body, join_think(said.reasoning, said.text, opener), **more)
        if said.text != reply.message.text:
            body.pop("logprobs", None)
        if ending:
            body.pop("context", None)  # It has the loop.
        self._body = self._shape.ended(body, ending) if ending else body


def rebuild(frames: Sequence[bytes], shape: OllamaShape) -> Json:
    """The last chunk with the words of all, as Ollama itself makes a whole reply. Raises Unreadable."""
    steps: list[ChunkStep] = []
    last: Json = {}
    logprobs: list[Json] = []
    images: list[str] = []
    for frame in frames:
        if (chunk := shape.read(frame)) and chunk.steps:
            steps += chunk.steps
            last = shape.load(frame)
            logprobs += wire.objects(last.get("logprobs"))
            images += wire.strings(wire.as_object(last.get("message")).get("images"))
    if not steps:
        raise Unreadable("no reply")
    return shape.with_words(
        last | ({"logprobs": logprobs} if logprobs else {}),
        "".join(step.text for step in steps),
        images=images or None,
        thinking="".join(step.reasoning for step in steps) or None,
        tool_calls=[call.native for step in steps for call in step.calls] or None,
    )
