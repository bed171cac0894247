"""A response that was not streamed."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, Reply, Unreadable, Whole
from loopbreak.dialects.responses import edits, items, output
from loopbreak.dialects.responses.items import type_of
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.usage import of_responses
from loopbreak.dialects.wire import objects, string
from loopbreak_detectors import Message


class ResponsesWhole(Whole):
    """A whole response that the upstream has finished."""

    def __init__(self, body: bytes) -> None:
        self.body = wire.load_object(body)
        if not isinstance(self.body.get("output"), list):
            raise Unreadable("no output")
        if self.body.get("status") in ("queued", "in_progress", "failed", "cancelled"):
            raise Unreadable("the response holds no finished reply")
        self._output = objects(self.body["output"])
        self.id = string(self.body.get("id"))
        self.usage = of_responses(self.body)
        self.replies = [reply_of(self._output, self.body.get("status"), self.body.get("incomplete_details"))]
        self.opaque = any(map(items.is_opaque, self._output))

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        turn = self._output
        if ending:
            self.body |= output.ended(ending)
            dropped = [at for at, item in enumerate(turn) if items.is_call(item)][len(said.calls) :]
            turn = [item for at, item in enumerate(turn) if at not in dropped]
            # Upstreams refuse hidden reasoning without the very item that followed it.
            while turn and type_of(turn[-1]) == "reasoning" and not items.is_plain_reasoning(turn[-1]):
                turn.pop()
        if said.reasoning != self.replies[0].message.reasoning:
            turn = edits.trimmed(turn, said.reasoning)
        if said.text != self.replies[0].message.text:
            turn = _with_answer(turn, said.text)
        self._output = turn

    def render(self, closing: Closing) -> bytes:
        return wire.dumps(output.closed(self.body, self._output, closing))


def reply_of(turn: list[Json], status: object, incomplete_details: object) -> Reply:
    """Reads the output and the status of a whole response, or of a draft."""
    truncated = (
        status == "incomplete" and wire.as_object(incomplete_details).get("reason") != "content_filter"
    )
    interrupted = status not in (None, "completed") and not truncated
    return Reply(
        items.read_turn(turn), output.ResponsesNative(turn, True), truncated, interrupted=interrupted
    )


def _with_answer(turn: list[Json], text: str) -> list[Json]:
    """Gives the last message this text, and drops the others with the reasoning that led to each."""
    places = [position for position, item in enumerate(turn) if type_of(item) == "message"]
    if not places:
        return [*turn, output.own_message(text)]
    kept: list[Json] = []
    for position, item in enumerate(turn):
        if position == places[-1]:
            inline, _, opener = split_think(items.text_of(item.get("content")))
            kept.append(edits.with_text(item, join_think(inline, text, opener)) | {"status": "completed"})
        elif position not in places:
            kept.append(item)
        elif kept and type_of(kept[-1]) == "reasoning" and not items.is_plain_reasoning(kept[-1]):
            kept.pop()
    return kept
