"""The part of reading a stream of choices that is the same in every API."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

from loopbreak.dialects.base import Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.choices.draft import ChoiceDraft, ChoiceStep
from loopbreak_detectors import Call

D = TypeVar("D", bound=ChoiceDraft)
MOST_CHOICES = 128


class ChoicesReader(Reader, Generic[D]):
    """Keeps a draft of each choice, and counts the choices that are still open."""

    def __init__(self, new_draft: Callable[[], D], choices: int) -> None:
        self._new_draft, self._open = new_draft, choices
        self._drafts: defaultdict[int, D] = defaultdict(new_draft)
        self._last_index = max(choices, MOST_CHOICES) - 1
        """A higher index, which nobody asked for, counts as this one."""

    def reply(self, choice: int = 0) -> Reply:
        draft = self._drafts.get(choice) or self._new_draft()
        reply, splitter = draft.reply(), draft.splitter
        if not splitter.pending:
            return reply
        name = "reasoning" if splitter.closer else "text"  # No piece has had this text yet.
        given = getattr(reply.message, name).removesuffix(splitter.pending)
        return replace(reply, message=replace(reply.message, **{name: given}))

    def call(self, choice: int, position: int) -> Call:
        return self._drafts[choice].call(position)

    def drop(self, choice: int) -> bool:
        self._finish(self._drafts[choice])
        return self._open <= 0

    def flush(self) -> list[Piece]:
        drafts = self._drafts.items()
        return [piece for choice, draft in drafts for piece in draft.splitter.pieces(choice, "", last=True)]

    def _in_their_places(self) -> list[D]:
        """A whole reply knows a choice by its position, so one that has not begun still takes its place."""
        last = max(self._drafts, default=-1)
        return [self._drafts.get(at) or self._new_draft() for at in range(last + 1)]

    def _report(self, draft: D, step: ChoiceStep, event: StreamEvent, pieces: list[Piece]) -> None:
        """Adds a step to its event, whose pieces are `pieces`."""
        event.data.append(step)
        if step.reasoning:
            pieces.append((step.choice, "reasoning", step.reasoning, 0))
        if step.text and draft.splitter.plain:
            pieces.append((step.choice, "content", step.text, 0))
        elif step.text:
            pieces += draft.splitter.pieces(step.choice, step.text)
            event.leads = event.leads or bool(draft.splitter.pending)
        if step.calls:
            pieces += [(step.choice, "tool_arguments", text, position) for position, text in step.calls]
            event.call, step.draft = True, draft
        if step.finish:
            pieces += draft.splitter.pieces(step.choice, "", last=True)
            self._finish(draft)

    def _finish(self, draft: D) -> None:
        self._open -= not draft.finished
        draft.finished = True
