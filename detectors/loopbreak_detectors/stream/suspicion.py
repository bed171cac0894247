"""Where text begins that may turn out to be a loop. Nothing here bears on a verdict."""

from __future__ import annotations

from collections.abc import Mapping

from loopbreak_detectors.stream.algorithms.echo import TAIL, Echo
from loopbreak_detectors.stream.algorithms.periodic import matched
from loopbreak_detectors.stream.base import Lead, TapeDetector
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import MadeOf, PromptContext, Tolerance

LONGEST_HOLD = 4096
_STRIDE = 64
_ANCHOR = 24
_NEAR = 512
_FAR = 2048
"""How far back an exact copy is sought. The rules' own leads cover longer cycles."""
_FAR_EVERY = 256
_SHARE = 0.6
"""A copy is suspect once it fills this share of the distance to its source."""
_BRIEF = 128
_MOST_PATIENCE = 256
"""Suspicion outlives its leads by as much as it lasted beyond `_BRIEF`, up to this, to bridge a changed word."""


class Suspicion:
    """Joins three views of one channel: a line's echo, an exact copy, and the leads of the rules."""

    def __init__(
        self,
        tape: Tape,
        pending: list[str],
        watching: Mapping[str, TapeDetector],
        cutting: list[str],
        context: PromptContext,
    ) -> None:
        """`tape`, `pending` and `watching` are the lane's own. `cutting` names the rules that block."""
        self._tape, self._pending, self._watching, self._context = tape, pending, watching, context
        self._cutting = {rule: watching[rule] for rule in cutting}
        self._tolerances: dict[MadeOf, Tolerance] = {}
        self._echo = Echo()
        self._leads: list[Lead] = []
        self._suspect: int | None = None
        self._held: int | None = None
        """What the leads say, to which the echo is added."""
        self._watched = len(watching)
        self._until = self._surveyed = 0
        self._asked = False
        self._next = self.due = _STRIDE

    def follow(self, piece: str, size: int) -> int | None:
        """Must see each piece that holds a line break or brings the channel's `size` to `due`."""
        echo = self._echo
        if echo.tail:
            tail = echo.tail + piece
            if echo.lag and size < self._next and "\n" not in piece and tail.endswith(piece, 0, -echo.lag):
                echo.tail = tail  # Indentation makes this the commonest case by far.
                return self._suspect
            echo.follow(tail, piece, size)
        elif "\n" in piece:
            echo.follow(self._tape.latest(TAIL) + "".join(self._pending), piece, size)
        if size >= self._next:
            self._survey(size)
        self.due = 0 if echo.tail else self._next
        start, held = echo.start, self._held
        if start is None or self._asked or (held is not None and held < start):
            start = held
        if start is not None and start < self._next - LONGEST_HOLD:
            start = self._next - LONGEST_HOLD
        self._suspect = start
        return start

    def _survey(self, size: int) -> None:
        self._next = size - size % _STRIDE + _STRIDE
        if not self._cutting:
            self._held, self._asked = None, True  # No rule is left that could drop what waits.
            return
        leads = self._gather(size)
        if not leads and self._held is None:
            self._asked = False
            return
        # Reading the prompt is dear, and most suspicion lapses within a stride.
        lasting = self._asked or self._held is not None or size - (self._echo.start or size) >= _BRIEF // 4
        starts = [lead.start for lead in leads if not (lasting and self._is_asked(lead))]
        self._asked = len(starts) < len(leads)
        bridged = self._held is not None and size <= self._until and not self._asked
        if starts:
            self._held = max(0, min(*starts, self._held or 0) if bridged else min(starts))
            self._until = size + min(size - self._held - _BRIEF, _MOST_PATIENCE)
        elif not bridged:
            self._held = None

    def _gather(self, size: int) -> list[Lead]:
        tape, before, self._surveyed = self._tape, self._surveyed, size
        fired = len(self._watching) != self._watched
        if fired or size // TapeDetector.stride > before // TapeDetector.stride:
            self._leads = [lead for detector in self._cutting.values() if (lead := detector.lead(tape))]
        if fired:
            # A rule that fires has this last word, so that the cut finds its text still held.
            self._cutting = {rule: each for rule, each in self._cutting.items() if rule in self._watching}
            self._watched = len(self._watching)
        far = self._held is not None or self._asked or size // _FAR_EVERY > before // _FAR_EVERY
        copy = _copy(tape, _FAR if far else _NEAR)
        return [*self._leads, copy] if copy else self._leads

    def _is_asked(self, lead: Lead) -> bool:
        """Whether the prompt allows this much of the repetition in any case."""
        if not self._context.prompt:
            return False
        if lead.made_of not in self._tolerances:
            self._tolerances[lead.made_of] = Tolerance(self._context)
        tape, first = self._tape, lead.start - lead.period
        demand = self._tolerances[lead.made_of].demand(tape, first, lead.period, lead.made_of)
        return tape.end - first < demand.floor


def _copy(tape: Tape, window: int) -> Lead | None:
    """The copy that the tape ends in, if it is long beside the distance to its source."""
    text, low, end = tape.view()
    if end - low <= _ANCHOR:
        return None
    at = text.rfind(text[end - _ANCHOR : end], end - window if end - window > low else low, end - 1)
    if at < 0:
        return None
    lag = end - _ANCHOR - at
    needed = int(lag * _SHARE)
    if needed > end - low or not text.endswith(text[end - needed : end], low, end - lag):
        return None
    return Lead(tape.end - matched(text, low, end, lag, tape.reach), lag, "copies")
