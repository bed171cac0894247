"""Paragraphs that recur: the detector behind semantic_loop and output_semantic_loop."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Channel
from loopbreak_detectors.options import Copies, option
from loopbreak_detectors.stream.base import CONTEXT_HELP, DetectorSpec, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

PLACEHOLDERS = ("count",)
_FENCE = "```"
_LEAD = 3
"""Known paragraphs in a row that are suspect."""


@dataclass(frozen=True, slots=True)
class ParagraphsOptions:
    threshold: Copies = option(4, "Sightings of one fingerprint. 0 turns the rule off.", safe=6, eager=3)
    fingerprint_length: int = option(
        120, "A paragraph is known by this many of its first characters.", ge=1, le=4096
    )
    min_length: int = option(40, "Shorter paragraphs are not counted.", le=4096)
    min_span: int = option(
        3000,
        "Count only within a stretch of this many characters in which no paragraph is new and at least two "
        "recur. 0 counts sightings however far apart they are.",
        safe=6000,
        eager=2000,
    )
    memory: int = option(256, "Distinct paragraphs to remember, at least.", ge=16, le=100_000)
    stride: int = option(128, "Characters between looks.", ge=1, le=4096)
    context: bool = option(True, CONTEXT_HELP)


class Paragraphs(TapeDetector):
    def __init__(self, options: ParagraphsOptions, context: PromptContext) -> None:
        self._options, self.stride = options, options.stride
        self.shortest = options.min_span
        self._tolerance = Tolerance(context, options.context)
        self._kept = max(options.fingerprint_length, options.min_length) + 64
        self._trifle = min(len(_FENCE), options.min_length)
        """A shorter paragraph is neither counted, nor news, nor a fence."""
        self._read = self._begins = 0
        self._head = ""
        """The start of the open paragraph, which begins at `_begins`."""
        self._fences, self._fenced = 0, False
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self._stretch: dict[int, int] = {}
        """Sightings since the last new paragraph, which ended at `_start`."""
        self._start = self._again = 0

    def lead(self, tape: Tape) -> Lead | None:
        if sum(self._stretch.values()) < _LEAD:
            return None
        return Lead(self._start, (tape.end - self._start) // max(self._stretch.values()), "pieces")

    def look(self, tape: Tape) -> TapeFinding | None:
        text = tape.since(self._read)
        # What may be the start of a separator or a fence waits for its end.
        held = text[-1:] == "\n" and text[-2:] != "\n\n"
        text = text[: len(text) - (held or (len(text) - len(text.rstrip("`"))) % 3)]
        *closed, last = text.split("\n\n")
        for piece in closed:
            if len(piece) < self._trifle and not self._head:
                self._read = self._begins = self._read + len(piece) + 2
                continue
            self._extend(piece)
            self._read += 2
            if finding := self._close(tape):
                return finding
        self._extend(last)
        if self._options.min_span or not (key := self._fingerprint()):
            return None
        return self._judge(tape, key, self._sightings(hash(key)) + 1)

    def _extend(self, piece: str) -> None:
        self._read += len(piece)
        self._fences += piece.count(_FENCE)
        if len(self._head) < self._kept:
            self._head = (self._head + piece).lstrip()[: self._kept]

    def _fingerprint(self) -> str:
        head = self._head.rstrip()
        if self._fenced or self._fences or len(head) < self._options.min_length:
            return ""
        return head[: self._options.fingerprint_length]

    def _sightings(self, key: int) -> int:
        return self._recent.get(key) or self._older.get(key, 0)

    def _close(self, tape: Tape) -> TapeFinding | None:
        options, finding = self._options, None
        counted = self._fingerprint()
        # Any new paragraph is progress, also one that is too short to count or is code.
        key = hash(counted or (self._head.rstrip(), self._read - self._begins))
        if counted or (options.min_span and self._head):
            count = self._recent[key] = self._sightings(key) + 1
            if len(self._recent) >= options.memory:
                self._older, self._recent = self._recent, {}
            if count == 1 or len(self._stretch) > 2 * options.memory:
                self._stretch.clear()
                self._start, self._again = self._read, 0
            elif counted and options.min_span:
                within = self._stretch[key] = self._stretch.get(key, 0) + 1
                self._again += within == 2
                count = within + 1
            finding = self._judge(tape, counted, count) if counted else None
        self._fenced ^= self._fences % 2 == 1
        self._head, self._fences, self._begins = "", 0, self._read
        return finding

    def _judge(self, tape: Tape, unit: str, count: int) -> TapeFinding | None:
        options = self._options
        if count < options.threshold:
            return None
        start = self._start if options.min_span else self._begins
        length = tape.end - start
        if options.min_span and (length < options.min_span or self._again < max(2, 0.8 * len(self._stretch))):
            return None
        period = length // (count - 1) if options.min_span else 0
        demand = self._tolerance.demand(tape, start, period, "pieces")
        if length < options.min_span * demand.factor or self._tolerance.spares(tape):
            return None
        did = f"began a paragraph in the same way {count:,} times"
        return TapeFinding("semantic", did, unit, start - period, start, {"count": count}, demand)


def spec(channel: Channel) -> DetectorSpec:
    return DetectorSpec((channel,), Paragraphs, lambda options, _: options.threshold)
