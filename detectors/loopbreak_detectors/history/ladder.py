"""The one ladder: a scorer's evidence earns a note, and more of it a block.

Each turn that got nowhere is a share of the way to a rung: a third, if three such turns earn it. So turns of
different kinds add up, and a turn that may be meant just counts for less.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import intent
from loopbreak_detectors.history.base import RANK, Proposal
from loopbreak_detectors.steps.parsed import ParsedTranscript

_REACHED = 1 - 1e-9
_FORGOTTEN = 0.02
"""Turns that news has drained to less than this share of their weight are not read."""
_HORIZON = 1000
_AMPLE, _MOST_EVIDENCE = 2, 24
"""Past both of these, more turns would change nothing but a count."""


class Limits(NamedTuple):
    """Says how many turns like this one earn each rung. With 0, none do."""

    reason: str
    note: float
    block: float

    def times(self, factor: float) -> Limits:
        return Limits(self.reason, self.note * factor, self.block * factor)


@dataclass(slots=True)
class Score:
    """Holds how far the evidence has come towards each rung, where 1 reaches it."""

    note: float = 0
    block: float = 0
    earlier_note: float = 0
    """This is the share of the way to a note that was made before the latest evidence."""
    reasons: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    positions: list[int] = field(default_factory=list)
    """These are the turns that count, newest first."""

    @property
    def reaches_note(self) -> bool:
        return self.note >= _REACHED

    @property
    def reaches_block(self) -> bool:
        return min(self.block, self.earlier_note) >= _REACHED

    @classmethod
    def of(cls, limits: Limits, count: int) -> Score:
        """Returns the score of so many turns that are all alike."""
        score = cls()
        for _ in range(count):
            score.add(limits)
        return score

    def add(self, limits: Limits, weight: float = 1) -> None:
        note, block = (weight / each if each else 0 for each in limits[1:])
        # The model first gets one turn to heed a note, if the limits leave room for one.
        self.earlier_note += note * bool(self.reasons) if 0 < limits.note < limits.block else block
        self.note += note
        self.block += block
        self.reasons[limits.reason] += max(note, block)


class Evidence(NamedTuple):
    """Holds a scorer's score, and words its finding if that reaches a rung."""

    score: Score
    describe: Callable[[], Detection]
    rank: int = 0
    """A further note on one incident needs a higher rank than those before it."""


Scorer = Callable[[ParsedTranscript, Proposal | None], Evidence | None]
"""Weighs the history. Against a proposed reply it gives None, unless that reply is more of the same."""


def add_up(transcript: ParsedTranscript, weigh: Callable[[int], Limits | float]) -> Score:
    """Goes back through the turns. For one that is no evidence, `weigh` gives the share that remains."""
    score, left, stale = Score(), 1.0, 0
    for position in reversed(range(len(transcript.turns))[-_HORIZON:]):
        if not isinstance(weight := weigh(position), Limits):
            if (left := left * weight) < _FORGOTTEN:
                break
            continue
        if weight.note or weight.block:
            score.add(weight, left)
            score.positions.append(position)
        is_settled = min(score.note, score.block) > _AMPLE or not score.positions
        if (stale := stale + 1) >= _MOST_EVIDENCE and is_settled:
            break
    return score


def climb(transcript: ParsedTranscript, scorer: Scorer, proposal: Proposal | None) -> Detection | None:
    """Returns the note that a history has earned, or the block that a proposed reply has."""
    evidence = scorer(transcript, proposal)
    if evidence is None:
        return None
    score = evidence.score
    if proposal:
        if not score.reaches_block:
            return None
        found = replace(evidence.describe(), level="block")
        return intent.with_way_out(transcript, found, proposal.calls[0]) if proposal.calls else found
    if not score.reaches_note:
        return None
    found = evidence.describe()
    return replace(found, state={**found.state, RANK: evidence.rank}) if evidence.rank else found
