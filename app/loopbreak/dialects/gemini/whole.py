"""A Gemini reply that was not streamed."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, Reply, Unreadable, Whole
from loopbreak.dialects.gemini import chunks
from loopbreak.dialects.gemini.chunks import FINISH_REASONS
from loopbreak.dialects.gemini.parts import parts_of, read_turn, saying
from loopbreak.dialects.usage import of_gemini
from loopbreak_detectors import Message

_ABOUT_THE_TEXT = ("avgLogprobs", "logprobsResult", "citationMetadata")


class GeminiWhole(Whole):
    """A whole reply, which has the shape of one chunk."""

    def __init__(self, body: bytes) -> None:
        self.body = wire.load_object(body)
        candidates = chunks.candidates_of(self.body)
        if self.body.get("error") or not candidates:
            raise Unreadable("no reply")
        self.replies, self.usage = list(map(reply_of, candidates)), of_gemini(self.body)
        self.opaque = any(chunks.is_opaque(each, parts_of(each.get("content"))) for each in candidates)

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        reply = self.replies[choice]
        candidates = self.body["candidates"] = wire.objects(self.body.get("candidates")) or [{}]
        parts = saying(reply.native, replace(said, calls=said.calls if ending else reply.message.calls))
        candidate = candidates[choice] = chunks.with_parts(candidates[choice], parts)
        for name in _ABOUT_THE_TEXT if said.text != reply.message.text else ():
            candidate.pop(name, None)
        if ending:
            candidate["finishReason"] = FINISH_REASONS[ending]

    def render(self, closing: Closing) -> bytes:
        body = chunks.after_retry(self.body) if closing.info.get("attempts", 1) > 1 else self.body
        return wire.dumps(chunks.with_usage(body, closing.usage) | {"loopbreak": closing.info})


def reply_of(candidate: Json) -> Reply:
    """Reads one candidate of a whole reply, or a draft in that shape. Its parts are the reply's `native`."""
    parts, reason = parts_of(candidate.get("content")), chunks.finish_reason(candidate)
    truncated = reason == FINISH_REASONS["length"]
    interrupted = bool(reason) and reason not in FINISH_REASONS.values()
    return Reply(read_turn(parts), parts, truncated, "" if reason else "silent", interrupted)
