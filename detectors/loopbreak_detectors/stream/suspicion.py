"""Where text begins that may turn out to be a loop. Nothing here bears on a verdict."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from loopbreak_detectors.stream.algorithms.copying import Copying
from loopbreak_detectors.stream.algorithms.echo import TAIL, Echo
from loopbreak_detectors.stream.base import Lead, TapeDetector
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.record_hold import RecordHold
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import MadeOf, Tolerance

LONGEST_HOLD = 4096
_VALUE_END = re.compile(r'\n|",|\d, ?\d')
_STRIDE = 64
_IDLE_STRIDE = 128
"""Characters between surveys while there is a lead, and while there is none."""
_GLANCE = 16
"""Characters between checks of a young copy, most of which soon end."""
_BRIEF = 192
_MOST_PATIENCE = 256
"""To bridge a changed word, suspicion outlives its leads by its length beyond `_BRIEF`, up to this."""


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
        self._tape, self._watching, self._context = tape, watching, context
        self._cutting = {rule: watching[rule] for rule in cutting}
        self._tolerances: dict[MadeOf, Tolerance] = {}
        self._echo, self._copying = Echo(), Copying()
        self._leads: list[Lead] = []
        self._suspect: int | None = None
        self._held: int | None = None
        """What the leads say, to which the echo is added."""
        self._watched = len(watching)
        self._until = self._surveyed = 0
        self._fragile = 0
        """The distance to its source of a young copy on which all of `_held` rests, or 0."""
        self._asked = False
        self._longest = LONGEST_HOLD
        """Records that repeat wait for longer, up to their cut."""
        self._next = _STRIDE
        self._latest: Callable[[int], str] = lambda count: tape.latest(count) + "".join(pending)
        self._records = RecordHold(self._latest, context.json_mode)
        self.due = 0

    def follow(self, piece: str, size: int) -> int | None:
        """Must see each piece that holds a line break or brings the channel's `size` to `due`."""
        records = self._records
        if size >= records.due or "\n" in piece:
            records.follow(piece, size, self._is_asked)
        if records.start is None or not self._cutting:
            self._follow_text(piece, size)
        else:
            if self._echo.tail:
                self._echo = Echo()
            if size >= self._next and _VALUE_END.search(self._latest(_IDLE_STRIDE)[-_IDLE_STRIDE:]):
                self._held, self._next = None, size + _IDLE_STRIDE  # The rules' leads are for long values.
            elif size >= self._next:
                self._survey(size)
            held = records.start if self._held is None else max(self._held, self._next - self._longest)
            self._suspect = min(records.start, held)
        self.due = 0 if self._echo.tail else min(self._next, records.due)
        return self._suspect

    def _follow_text(self, piece: str, size: int) -> None:
        echo = self._echo
        if echo.tail:
            tail = echo.tail + piece
            if echo.lag and size < self._next and "\n" not in piece and tail.endswith(piece, 0, -echo.lag):
                echo.tail = tail  # Indentation makes this the commonest case by far.
                return
            echo.follow(tail, piece, size)
        elif "\n" in piece:
            echo.follow(self._latest(TAIL), piece, size)
        if size >= self._next:
            self._survey(size)
        start, held = echo.start, self._held
        if start is None or self._asked or (held is not None and held < start):
            start = held
        if start is not None and start < self._next - self._longest:
            start = self._next - self._longest
        self._suspect = start

    def _survey(self, size: int) -> None:
        """Asks for leads, and sets when to do so again."""
        if not self._cutting:
            self._held, self._asked = None, True  # No rule is left that could drop what waits.
            self._next = size + LONGEST_HOLD
            return
        if self._fragile and size // _STRIDE == self._surveyed // _STRIDE:
            if not self._still_copies(size):
                self._held, self._fragile = None, 0
        else:
            self._weigh(size)
        idle = self._held is None and not self._asked
        stride = _IDLE_STRIDE if idle else _GLANCE if self._fragile else _STRIDE
        self._next = size - size % stride + stride

    def _still_copies(self, size: int) -> bool:
        fresh = size - self._tape.end
        text = self._latest(self._fragile + fresh)
        return text.endswith(text[len(text) - fresh :], 0, -self._fragile)

    def _weigh(self, size: int) -> None:
        copy, ruled = self._copying.lead(self._tape), self._ask_rules(size)
        leads = [*ruled, copy] if copy else ruled
        self._fragile = 0
        if not leads and self._held is None:
            self._asked, self._longest = False, LONGEST_HOLD
            return
        # Reading the prompt is dear, and most suspicion lapses within a stride.
        lasting = self._asked or self._held is not None or size - (self._echo.start or size) >= _STRIDE // 2
        starts = [lead.start for lead in leads if not (lasting and self._is_asked(lead))]
        self._asked = len(starts) < len(leads)
        bridged = self._held is not None and size <= self._until and not self._asked
        if starts:
            self._held = max(0, min(*starts, self._held or 0) if bridged else min(starts))
            self._until = size + min(size - self._held - _BRIEF, _MOST_PATIENCE)
            if copy and not ruled and self._until < size + _STRIDE:
                self._fragile = copy.period
        elif not bridged:
            self._held = None

    def _ask_rules(self, size: int) -> list[Lead]:
        tape, before, self._surveyed = self._tape, self._surveyed, size
        fired = len(self._watching) != self._watched
        if fired or size // TapeDetector.stride > before // TapeDetector.stride:
            self._leads = [lead for detector in self._cutting.values() if (lead := detector.lead(tape))]
        if fired:
            # A rule that fires has this last word, so that the cut finds its text still held.
            self._cutting = {rule: each for rule, each in self._cutting.items() if rule in self._watching}
            self._watched = len(self._watching)
        return self._leads

    def _is_asked(self, lead: Lead) -> bool:
        """Whether the conversation allows this much of the repetition in any case."""
        if not self._context.conversation:
            return False
        if lead.made_of not in self._tolerances:
            self._tolerances[lead.made_of] = Tolerance(self._context)
        tape, first = self._tape, lead.start - lead.period
        tolerance = self._tolerances[lead.made_of]
        demand = tolerance.demand(tape, first, lead.period, lead.made_of)
        if lead.made_of == "copies":
            self._longest = demand.floor + LONGEST_HOLD if "records" in demand.details else LONGEST_HOLD
        return tape.end - first < demand.asked or tolerance.has_source(tape, hurried=True)
