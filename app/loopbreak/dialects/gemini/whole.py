"""A Gemini reply that was not streamed, and the same built from a stream."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects.base import Ending, Json, Unreadable
from loopbreak.dialects.chunks.whole import ChunkWhole
from loopbreak.dialects.gemini import parts as part_rules
from loopbreak.dialects.gemini.shape import FINISH_REASONS, GeminiShape, index_of, with_parts
from loopbreak.dialects.wire import objects
from loopbreak_detectors import Message

_ABOUT_THE_TEXT = ("avgLogprobs", "logprobsResult", "citationMetadata")


class GeminiWhole(ChunkWhole[GeminiShape]):
    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[choice]
        candidates = self._body["candidates"] = objects(self._body.get("candidates")) or [{}]
        parts = part_rules.saying(
            reply.native.parts, replace(said, calls=said.calls if ending else reply.message.calls)
        )
        candidate = candidates[choice] = with_parts(candidates[choice], parts)
        for name in _ABOUT_THE_TEXT if said.text != reply.message.text else ():
            candidate.pop(name, None)
        if ending:
            candidate["finishReason"] = FINISH_REASONS[ending]


def rebuild(frames: Sequence[bytes], shape: GeminiShape) -> Json:
    """The parts of all chunks, and every other field from the last that has it. Raises Unreadable."""
    body: Json = {}
    candidates: defaultdict[int, Json] = defaultdict(dict)
    parts: defaultdict[int, list[Json]] = defaultdict(list)
    for frame in frames:
        if (chunk := shape.read(frame)) is None:
            continue
        body |= (fields := shape.load(frame))
        for candidate in objects(fields.get("candidates")):
            candidates[index_of(candidate)] |= candidate
        for step in chunk.steps:
            parts[step.choice] += step.parts
    if not parts:
        raise Unreadable("no candidates")
    whole = [with_parts(candidates[at], part_rules.joined(parts[at])) for at in sorted(candidates)]
    return body | {"candidates": whole} if whole else body
