"""One frame of words round a word that changes: the detector behind drift_loop."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream.algorithms.phrases import without_ordinals
from loopbreak_detectors.stream.base import CONTEXT_HELP, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

_SAMPLE = 2048
_ANCHOR = 6
_LEAST_COPIES = 8
_SLOT_SHARE = 0.4
_SLOT_WORDS = 2.5
_FRESH_FACTOR = 2
_LABELS = 6
"""A slot with no more values than this holds a label, such as a grade."""
_MOST_WORDS = 1024
_WORD = re.compile(r"\w+")
_ONLY_WORDS = re.compile(r"[^\d.,:;!?()\[\]{}<>=|/\\。，、]+")


@dataclass(frozen=True, slots=True)
class DriftOptions:
    copies: int = option(80, "Copies of the frame in a row. 0 turns the rule off.", safe=120, eager=50)
    min_span: int = option(4000, "Characters that they must cover.", safe=6000, eager=2500)
    context: bool = option(True, CONTEXT_HELP)


class Drift(TapeDetector):
    """Splits the latest text at a piece that recurs, and looks at where the parts differ."""

    stride = 1024

    def __init__(self, options: DriftOptions, context: PromptContext) -> None:
        self._options = options
        self.shortest = options.min_span // 2  # A character of a dense script counts twice.
        self._tolerance = Tolerance(context, options.context)
        self._anchor, self._start, self._period = "", 0, 0
        self._words: set[str] = set()

    def lead(self, tape: Tape) -> Lead | None:
        if not self._anchor:
            return None
        return Lead(self._start + self._period, self._period, "rows")

    def look(self, tape: Tape) -> TapeFinding | None:
        text = tape.plain(tape.end - _SAMPLE)
        slots = _slots(text, self._anchor)
        if not slots:
            self._anchor, self._start = _anchor(text), max(0, tape.end - _SAMPLE)
            self._words.clear()
            slots = _slots(text, self._anchor)
        if not slots:
            self._anchor = ""
            return None
        words = _WORD.findall(" ".join(slots).lower())
        if len(self._words) < _MOST_WORDS:
            self._words.update(words)
        options, length = self._options, tape.end - self._start
        period = self._period = min(_SAMPLE, tape.end) // (len(slots) + 1)
        count = length // period
        if count < options.copies:
            return None
        demand = self._tolerance.demand(tape, self._start, period, "rows")
        # A real list keeps finding new words.
        fresh = len(self._words) > count * len(words) / len(slots) / 2
        factor = demand.factor * (_FRESH_FACTOR if fresh else 1)
        if (
            length < options.min_span * factor / demand.density
            or count < options.copies * factor
            or self._tolerance.spares(tape)
        ):
            return None
        return TapeFinding(
            "drift",
            f"repeated one frame of words about {count:,} times with only a word or two changing",
            self._anchor + text.split(self._anchor)[-2],
            self._start,
            self._start + period,
            {"count": count, "period": period, "length": length},
            demand,
        )


def _anchor(text: str) -> str:
    """A piece of the frame. A middling count avoids both the slot and a piece that the frame has twice."""
    if text.isascii() and text.isalnum():
        return ""  # It has no words.
    pieces = (text[at - _ANCHOR : at] for at in range(len(text), max(len(text) - 160, _ANCHOR), -13))
    counted = sorted((count, piece) for piece in pieces if (count := text.count(piece)) >= _LEAST_COPIES)
    return counted[len(counted) // 2][1] if len(counted) > 2 else ""


def _slots(text: str, anchor: str) -> list[str]:
    """What differs from copy to copy, if the text is all copies of one frame with one small slot of words."""
    count = text.count(anchor) if anchor else 0
    if count < _LEAST_COPIES or max(map(len, text.split(anchor))) > 2 * len(text) / count:
        return []
    parts = without_ordinals(text)[0].replace("\n", " ").split(anchor.replace("\n", " "))[1:-1]
    if len(parts) < _LEAST_COPIES - 2:
        return []
    before = _shared(parts)
    after = _shared([part[before:][::-1] for part in parts])
    slots = [part[before : len(part) - after] for part in parts]
    drift = " ".join(slots)
    small = len(drift) <= _SLOT_SHARE * len(text) and len(drift.split()) <= _SLOT_WORDS * len(slots)
    return slots if small and len(set(slots)) > _LABELS and _ONLY_WORDS.fullmatch(drift) else []


def _shared(texts: list[str]) -> int:
    """The length of the prefix that they all have."""
    first, last = min(texts), max(texts)
    return next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
