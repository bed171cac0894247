"""Repetitions that the operator has said are no loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopbreak_detectors import Detection, Message
from loopbreak_detectors.repetition import Repetition


@dataclass(frozen=True, slots=True)
class Allowances:
    """Allowances are the repetitions that the operator lets through for one request."""

    repetitions: Sequence[Repetition]
    latest: float
    """The newest allowance was made at this time."""

    def cover_passage(self, found: Detection, passage: str) -> bool:
        return any(each.covers_passage(found, passage) for each in self.repetitions)

    def cover_steps(self, found: Detection, messages: Sequence[Message], reply: Message | None) -> bool:
        return any(each.covers_steps(found, messages, reply) for each in self.repetitions)


def model_scope(model: str) -> str:
    """Returns what stands for a conversation's id in an allowance for all conversations with a model."""
    return f"model:{model}"
