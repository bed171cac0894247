"""Text made almost wholly of pieces of itself: the detector behind near_copy_loop."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream.algorithms.phrases import SHORT_ITEM, Passages
from loopbreak_detectors.stream.base import CONTEXT_HELP, UNIT_LENGTH, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

_PROBE = 32
_STEP = 16
_RUN = 6
"""Text with a period that divides this is a divider or padding, and counts neither way."""
_WINDOW = 16_384
_WORD_PROBES = 3
"""One changed word spoils at most this many probes in a row. More is a new thought, and costs more."""
_WORD_COST = 4
_SENTENCE_COST = 32
_MOST_CREDIT = 1024
"""Known text earns credit and new text spends it. The cap lets new text soon end even a long stretch."""
_CHANGING = 3
"""Copies that each gain something new may be siblings that differ in a name, so more are needed."""
_LEAD = 64
"""Evidence that makes the stretch suspect."""


@dataclass(frozen=True, slots=True)
class NearCopiesOptions:
    min_repeated: int = option(
        1100,
        "Bytes of UTF-8 said for the third time or more, less a charge for new text. 0 turns the rule off.",
        safe=2400,
        eager=800,
    )
    copies: int = option(
        3, "Copies of a passage that gains nothing new. Twice as many if it does.", ge=2, safe=4
    )
    context: bool = option(True, CONTEXT_HELP)


class NearCopies(TapeDetector):
    """Follows a stretch of text that was all said before, and counts what recurs within that stretch.

    A draft or a list that is quoted again makes such a stretch too, but does not repeat inside it.
    """

    def __init__(self, options: NearCopiesOptions, context: PromptContext) -> None:
        self._options = options
        self.shortest = options.min_repeated // 4  # A character has up to four bytes.
        self._tolerance = Tolerance(context, options.context)
        self._passages = Passages()
        self._text = bytearray()
        self._next = 0
        """The end of the last probe. Like `_first`, an index into `_text`."""
        self._first = self._start = self._credit = self._evidence = self._lag = 0
        self._misses = self._quiet = 0
        """Probes in a row that were new, and bytes since the last one that was."""
        self._period = 0.0

    def _probe(self, end: int) -> None:
        text, at = self._text, end - _PROBE
        probe = text[at:end]
        if text.startswith(probe, max(at - _RUN, 0), end - 1):
            return
        found = at - self._lag
        if not (self._lag and found >= max(self._first, 0) and text.startswith(probe, found)):
            found = text.rfind(probe, 0, end - 1)
        if found < 0:
            self._misses, self._quiet = self._misses + 1, 0
            cost = _STEP * (_WORD_COST if self._misses <= _WORD_PROBES else _SENTENCE_COST)
            self._credit = max(0, self._credit - cost)
            self._evidence = max(0, self._evidence - cost) if self._credit else 0
            return
        if not self._credit:
            self._first, self._start, self._period = at, self._passages.start, 0
        self._credit = min(self._credit + _STEP, _MOST_CREDIT)
        self._lag, self._misses, self._quiet = at - found, 0, self._quiet + _STEP
        if found >= self._first:
            self._evidence += _STEP
            self._period += (self._lag - self._period) / 8 if self._period else self._lag

    def lead(self, tape: Tape) -> Lead | None:
        return Lead(self._start, int(self._period), "pieces") if self._evidence >= _LEAD else None

    def look(self, tape: Tape) -> TapeFinding | None:
        text = self._text
        if len(text) > _WINDOW + 2048:
            spare = len(text) - _WINDOW
            del text[:spare]
            self._next, self._first = self._next - spare, self._first - spare
        text += "".join(self._passages.read(tape).split()).encode("utf-8", "replace")
        end = max(self._next + _STEP, _PROBE)
        if not self._credit and end < len(text):
            # New text is the usual case and the dearest to search for, so one probe a look must do.
            # Its place varies, or it could fall on the changing part of every copy.
            end += tape.end * 37 // self.stride % (len(text) - end)
        while end <= len(text):
            self._probe(end)
            self._next = end if self._credit else len(text)
            end = self._next + _STEP
        return self._judge(tape) if self._evidence >= self._options.min_repeated else None

    def _judge(self, tape: Tape) -> TapeFinding | None:
        options, length = self._options, tape.end - self._start
        copies = 1 + (self._next - self._first) / self._period
        period = int(length / (copies - 1))
        changing = self._quiet < 1.5 * self._period
        varied = changing or (self._passages.numbered > self._start and period <= SHORT_ITEM)
        demand = self._tolerance.demand(tape, self._start - period, period, "rows" if varied else "pieces")
        needed = options.copies * (_CHANGING * min(demand.factor, 2) if changing else 1)
        if (
            self._evidence < options.min_repeated * demand.factor
            or copies < needed
            or self._tolerance.spares(tape)
        ):
            return None
        return TapeFinding(
            "near_copy",
            f"repeated itself with small changes for {length:,} characters",
            tape.plain(tape.end - min(max(period, 40), UNIT_LENGTH)),
            self._start - period,
            self._start,
            {"count": int(copies), "length": length},
            demand,
        )
