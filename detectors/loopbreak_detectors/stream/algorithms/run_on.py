"""Words that never come to the end of a sentence or a name: the detector behind run_on_loop."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream.base import CONTEXT_HELP, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

_STOPS = '\n,;:|"(){}<>=。，、'
"""Each ends a line, a clause or an item of a list. A full stop does so only before a space."""
_MOST_STOPS = 2
_GLANCE = 96
_ALPHABET = 8
_SAMPLE = 2048
_WORD = re.compile(r"[^\W\d_][^\W\d_A-Z]{2,15}(?![^\W\d_A-Z])")
_WORDED = 0.7
_FRESH = 0.8
"""Speech with no punctuation has at most about 60% different words, since it needs the small ones."""


@dataclass(frozen=True, slots=True)
class RunOnOptions:
    min_span: int = option(
        2500, "Characters with next to no punctuation. 0 turns the rule off.", safe=5000, eager=1500
    )
    context: bool = option(True, CONTEXT_HELP)


class RunOn(TapeDetector):
    stride = 512

    def __init__(self, options: RunOnOptions, context: PromptContext) -> None:
        self._options = options
        self.shortest = options.min_span
        self._tolerance = Tolerance(context, options.context)
        self._start = self._seen = self._period = 0

    def lead(self, tape: Tape) -> Lead | None:
        return Lead(self._start, self._period, "words") if self._period else None

    def look(self, tape: Tape) -> TapeFinding | None:
        fresh, self._seen, self._period = tape.since(self._seen), tape.end, 0
        if _has_stops(fresh) or not _may_be_words(fresh[-_GLANCE:]):
            self._start = tape.end
            return None
        if self._start == tape.end - len(fresh):
            self._start += max(fresh.rfind("\n"), fresh.rfind(". ")) + 1
        text = tape.plain(max(self._start, tape.end - _SAMPLE))
        words, pieces = _WORD.findall(text), text.lower().split()
        one_name = len(pieces) <= len(words) / 16
        if sum(map(len, words)) <= _WORDED * len(text) or not (
            one_name or len(set(pieces)) >= _FRESH * len(pieces)
        ):
            self._start = tape.end
            return None
        length, self._period = tape.end - self._start, len(text) // len(words)
        if length < self._options.min_span:
            return None
        demand = self._tolerance.demand(tape, self._start, self._period, "words")
        if length < self._options.min_span * (1 if one_name else demand.factor) or self._tolerance.spares(
            tape
        ):
            return None
        did = "kept adding pieces to one name" if one_name else "strung words together with no sentence"
        return TapeFinding(
            "run_on",
            f"{did} for {length:,} characters",
            text[-200:],
            self._start,
            self._start,
            {"length": length},
        )


def _has_stops(text: str) -> bool:
    stops = text.count(". ") + text.count("\\n")
    return stops > _MOST_STOPS or stops + sum(map(text.count, _STOPS)) > _MOST_STOPS


def _may_be_words(text: str) -> bool:
    """A glance, which spares the full look at encoded data and drawings."""
    return len(set(text)) >= _ALPHABET and sum(map(len, _WORD.findall(text))) >= len(text) / 3
