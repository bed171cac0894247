"""A cycle in which only a counter moves: the detector behind counter_loop."""

from __future__ import annotations

import operator
import re
from collections import deque
from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream import data_bounds
from loopbreak_detectors.stream.algorithms.periodic import matched, tail_period
from loopbreak_detectors.stream.algorithms.running_records import only_run_on
from loopbreak_detectors.stream.base import CONTEXT_HELP, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.data_bounds import Data
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape, TapeReader
from loopbreak_detectors.stream.tolerance import Demand, Tolerance

_NUMERALS = {numeral: value for value, numeral in enumerate("零一二三四五六七八九")}
_TENS = {"十": 10, "百": 100, "千": 1000}
_DIGIT = r"[\d零一二三四五六七八九十百千]"
_NUMBER = re.compile(f"{_DIGIT}{_DIGIT}*+")  # Unlike `+`, a plain first character lets `re` skip ahead.
_TIME = re.compile(r"\d+(?::\d\d)+(?:[.,]\d+)?|\d+\.\d+")
_MAX_PERIOD, _NEAR = 6144, 1024
_FAR_EVERY = 2048
"""Periods over `_NEAR` are sought only once in this many characters."""
_SAMPLED = 8
"""Copies whose numbers are compared, at least."""
_WINDOW = 3 * _MAX_PERIOD
_DERIVED_FACTOR = 2.5
"""Several counters may be values worked out from one, as in test cases, so they must run longer."""
_SEVERAL = 2
_CUE = 256
_LEAD = 6
"""Copies that show whether their numbers only count."""


@dataclass(frozen=True, slots=True)
class CountersOptions:
    min_span: int = option(
        1600, "Characters that the cycle must cover. 0 turns the rule off.", safe=3200, eager=1000
    )
    copies: int = option(16, "Copies in a row.", ge=_SAMPLED + 1, safe=30, eager=12)
    context: bool = option(True, CONTEXT_HELP)


class Counters(TapeDetector):
    """Finds an exact cycle with the numbers masked, then checks that the numbers only count."""

    stride = 256
    reach = 2 * _WINDOW

    def __init__(self, options: CountersOptions, context: PromptContext) -> None:
        self._options = options
        self.shortest = options.min_span // 2
        self._context, self._tolerance = context, Tolerance(context, options.context)
        self._reader = TapeReader()
        self._masked, self._in_number = "", False
        self._looks: deque[tuple[int, int]] = deque(maxlen=self.reach // self.stride)
        """Where each recent look was, and how much masked text it added."""
        self._period = self._run = self._start = 0
        self._began = 0
        """The masked cycle began here, whatever its numbers have done since."""

    def _follow(self, tape: Tape) -> None:
        fresh = _NUMBER.sub("0", self._reader.read(tape))
        split, self._in_number = self._in_number, fresh.endswith("0")
        fresh = "".join((fresh.removeprefix("0") if split else fresh).split())
        masked = self._masked = self._masked[-_WINDOW:] + fresh
        end = len(masked)
        self._looks.append((tape.end, len(fresh)))
        if self._period and matched(masked, 0, end, self._period, len(fresh)) == len(fresh):
            self._run += len(fresh)
            return
        longest = _NEAR if tape.end % _FAR_EVERY else _MAX_PERIOD
        self._period = tail_period(masked, 0, end, longest, lambda period: max(256, 3 * period))
        if self._period:
            self._run = self._period + matched(masked, 0, end, self._period, end)
            self._start = self._began = self._offset(self._run)

    def _offset(self, back: int) -> int:
        """Where the last `back` masked characters begin in the stream: a little late, never early."""
        for end, size in reversed(self._looks):
            if back <= size:
                return end - back
            back -= size
        return self._looks[0][0]

    def lead(self, tape: Tape) -> Lead | None:
        if not self._period or self._run < _LEAD * self._period:
            return None
        slots = self._masked.count("0", -self._period)
        period = (self._reader.offset - self._start) * self._period // self._run
        if not slots:
            return None
        counters = _counters(tape.plain(max(self._start, tape.end - _SAMPLED * period)), slots)
        if not counters or (counters > 1 and tape.end - self._start < self._options.min_span):
            return None
        return Lead(self._start + period, period, "rows")

    def look(self, tape: Tape) -> TapeFinding | None:
        self._follow(tape)
        options, length = self._options, tape.end - self._start
        if self._period and tape.end - self._began >= data_bounds.RUNS_ON and (found := self._runs_on(tape)):
            return found
        if not self._period or length < options.min_span / 2:
            return None
        count = self._run // self._period
        slots = self._masked.count("0", -self._period)
        if count < options.copies or not slots:
            return None
        period = length // count
        demand = self._tolerance.demand(tape, self._start, period, "rows")
        span = options.min_span * demand.factor / demand.density
        if length < max(span, demand.floor) or count < options.copies * demand.factor:
            return None
        sample = tape.plain(tape.end - min(max((_SAMPLED + 1) * period, 1024), length))
        counters = _counters(sample, slots) or (_SEVERAL if _are_cues(sample, slots) else 0)
        if not counters:
            # These are rows of data. A loop that follows them starts from nothing.
            self._start, self._run = tape.end, 0
        if not counters or (counters > 1 and length < span * _DERIVED_FACTOR) or self._tolerance.spares(tape):
            return None
        return self._finding(tape, count, period, demand)

    def _runs_on(self, tape: Tape) -> TapeFinding | None:
        """Judges records, or other text, that has passed the bound. All of it is kept, as it may be good."""
        if tape.end % _FAR_EVERY or not self._options.context:
            return None
        text, length = tape.plain(self._began), tape.end - self._began
        period = self._period * len(text) // len("".join(_NUMBER.sub("0", text).split()))
        data = self._tolerance.demand(tape, self._began, period, "rows").data
        data = data or Data(min(period, len(text) / (text.count("\n") + 1)))
        if (
            length < data_bounds.explained(self._context, data)
            or self._context.fits_schema(tape) == "too few"
        ):
            return None
        samples = text[-max(_NEAR, 2 * _SAMPLED * period) :], text  # The first is enough to see news.
        if not all(map(only_run_on, samples)) or self._tolerance.has_source(tape):
            self._began = tape.end
            return None
        self._start = self._began
        return self._finding(
            tape, length // period, period, Demand(details={"records": "run on"}, keep=tape.end)
        )

    def _finding(self, tape: Tape, count: int, period: int, demand: Demand) -> TapeFinding:
        return TapeFinding(
            "counter",
            f"repeated a {period:,}-character passage {count:,} times with only a counter changing",
            tape.plain(tape.end - period),
            self._start,
            self._start + period,
            {"count": count, "period": period, "length": tape.end - self._start},
            demand,
        )


def _are_cues(text: str, slots: int) -> bool:
    """Whether the copies are words under times that only rise, by uneven steps, and nothing else is new."""
    if (":" not in text and "." not in text) or sum(map(str.isalpha, text[-_CUE:])) < _CUE / 5:
        return False
    stamps = _TIME.findall(text)[1:-1]
    times = [tuple(map(_value, _NUMBER.findall(stamp))) for stamp in stamps]
    if len(times) < _SAMPLED or times != sorted(times):
        return False
    if ":" not in stamps[0] and not any(map(operator.eq, times, times[1:])):
        return False  # Plain decimals are measurements, unless a cue begins where the last one ends.
    still = _TIME.sub(lambda stamp: _NUMBER.sub("0", stamp[0]), text)
    return _counters(still.partition("\n")[2] or still, slots) is not None


def _counters(text: str, slots: int) -> int | None:
    """How many different counters run through the copies; None if any number does more than count."""
    numbers = [_value(number) for number in _NUMBER.findall(text)[1:-1]]
    values = []
    for slot in range(slots):
        column = numbers[slot::slots]
        steps = list(map(operator.sub, column[1:], column))
        # An odd step now and then is a carry or a clock that wraps round.
        step = max(steps[:2], key=steps.count, default=0)
        if len(steps) < 4 or steps.count(step) < len(steps) - max(1, len(steps) // 9):
            return None
        if step:
            values.append(column[3])
    # A number and the one after it are the same counter.
    return len({value for value in values if value - 1 not in values})


def _value(number: str) -> int:
    if number.isdecimal():
        return int(number[-18:])
    total = digit = 0
    for numeral in number[-18:]:
        if numeral in _TENS:
            total, digit = total + (digit or 1) * _TENS[numeral], 0
        else:
            digit = _NUMERALS.get(numeral, 0)
    return total + digit
