"""One short chunk, over and over: the detector behind chunk_loop."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.options import Copies, option
from loopbreak_detectors.stream.algorithms.periodic import matched, tail_period
from loopbreak_detectors.stream.base import TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape

_TOKEN = 4
"""A token is taken to hold this many copies of a single character."""


@dataclass(frozen=True, slots=True)
class ChunksOptions:
    copies: Copies = option(0, "Equal chunks in a row. 0 turns the rule off.", le=10_000)
    max_length: int = option(16, "The longest chunk, in characters.", ge=1, le=64)


class Chunks(TapeDetector):
    stride = 32

    def __init__(self, options: ChunksOptions, context: PromptContext) -> None:
        self._options = options
        self.reach = options.copies * max(options.max_length, _TOKEN) + self.stride

    def _span(self, period: int) -> int:
        return self._options.copies * (period if period > 1 else _TOKEN)

    def look(self, tape: Tape) -> TapeFinding | None:
        text, low, end = tape.view()
        period = tail_period(text, low, end, self._options.max_length, self._span)
        if not period:
            return None
        length = period + matched(text, low, end, period, self.reach)
        start, count = tape.end - length, length // period
        return TapeFinding(
            "chunks",
            f"repeated a {period}-character chunk {count:,} times",
            text[end - length : end - length + period],
            start,
            start + period,
            {"count": count, "period": period, "length": length},
        )
