"""Exact cycles: the detector behind thinking_loop, output_loop and argument_loop."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loopbreak_detectors.detection import Channel
from loopbreak_detectors.options import FractionalCopies, option
from loopbreak_detectors.stream.algorithms.periodic import matched, tail_period
from loopbreak_detectors.stream.base import CONTEXT_HELP, DetectorSpec, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

PLACEHOLDERS = ("count", "period", "length")
_ALWAYS = 4096
_NEAR = 1024
_FAR_EVERY = 512
"""If `max_period` is over `_ALWAYS`, periods over `_NEAR` are sought only once in this many characters."""


@dataclass(frozen=True, slots=True)
class CycleOptions:
    min_span: int = option(
        640,
        "Characters that the cycle must cover, all copies together. 0 turns the rule off.",
        le=100_000,
        safe=1200,
        eager=400,
    )
    copies: FractionalCopies = option(
        2.25, "Copies in a row. 0 turns the rule off.", le=100, safe=3.5, eager=2.1
    )
    min_period: int = option(
        1, "A shorter unit counts in groups of at least this length. 0 turns the rule off.", le=100_000
    )
    max_period: int = option(16_384, "The longest unit, in characters. 0 turns the rule off.", le=100_000)
    min_run: int = option(0, "Characters needed when the unit is one character, as in a divider.", le=100_000)
    stride: int = option(64, "Characters between looks.", ge=1, le=100_000)
    context: bool = option(True, CONTEXT_HELP)


class Cycle(TapeDetector):
    def __init__(self, options: CycleOptions, context: PromptContext) -> None:
        self._options = options
        self.stride, self.shortest = options.stride, options.min_span
        self.reach = max(self._span(options.max_period), self._span(1), options.max_period + options.stride)
        self.reach += _FAR_EVERY + options.stride
        self._tolerance = Tolerance(context, options.context)
        self._period = self._start = self._seen = 0

    def _block(self, period: int) -> int:
        return -(-self._options.min_period // period) * period

    def _span(self, period: int) -> int:
        options = self._options
        return max(options.min_span, math.ceil(options.copies * self._block(period)))

    def lead(self, tape: Tape) -> Lead | None:
        return Lead(self._start + self._period, self._period, "copies") if self._period else None

    def look(self, tape: Tape) -> TapeFinding | None:
        options = self._options
        text, low, end = tape.view()
        fresh, self._seen = tape.end - self._seen, tape.end
        if not self._period or matched(text, low, end, self._period, fresh) < fresh:
            far = options.max_period <= _ALWAYS or tape.end % _FAR_EVERY < fresh or fresh < self.stride
            longest = options.max_period if far else _NEAR
            self._period = tail_period(text, low, end, longest, self._span)
            if not self._period:
                return None
            self._start = tape.end - self._period - matched(text, low, end, self._period, self.reach)

        period, length = self._period, tape.end - self._start
        demand = self._tolerance.demand(tape, self._start, period, "copies")
        span = max(options.min_span * demand.factor, options.min_run * (period == 1))
        # Long units need more copies in such places too, but each copy already says a lot.
        copies = options.copies + min(2 * (demand.factor - 1), 3)
        if length < max(span, copies * period) or self._tolerance.spares(tape):
            return None
        count, first = round(length / period), end - period - length % period
        return TapeFinding(
            "character",
            f"repeated a {period:,}-character passage {count:,} times",
            text[first : first + period],
            self._start,
            self._start + period,
            {"count": count, "period": period, "length": length},
            demand,
        )


def spec(channel: Channel) -> DetectorSpec:
    return DetectorSpec(
        (channel,), Cycle, lambda o, _: o.min_span and o.copies and o.min_period and o.max_period
    )
