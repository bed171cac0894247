"""A small pool of phrases in any order: the detector behind the two phrase rules."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream.algorithms.phrases import SHORT_ITEM, Passages
from loopbreak_detectors.stream.base import CONTEXT_HELP, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape, TapeReader
from loopbreak_detectors.stream.tolerance import Tolerance

PLACEHOLDERS = ("count", "phrases", "length")
_SENTENCE = re.compile(r"\n|[。！？।؟۔]|[.!?](?<!\.\.) ")
_SLOT = re.compile(r"\d+|\b[A-Za-z]\b")
_RUN_ON = 384
"""Text this long with no sentence end is split at clauses or words instead."""
_CLAUSE = re.compile(r"[,;，、；]")
_DATA = re.compile(r"[\d\"'=>→]")
_LETTER = re.compile(r"[^\W\d]")
_TINY = 8
_LABELS = 6
_CHANGING = 2
_LIST_FACTOR = 4
_NOVELTY_COST = 4
_OPENING = 5
_RECOMBINED = 3
"""Sentences for each opening, from which a pool is a few frames with changing objects."""
_MOST_CREDIT = 768
"""Known phrases earn credit and new ones spend it. The cap lets new text soon end even a long stretch."""
_LONGEST_LINE = 16_384
_MOVES_FACTOR = 6
_LEAD = 200
_LEAD_SHARE = 0.5
"""A stretch is suspect once repeated phrases have this many characters, and this share of it."""


@dataclass(frozen=True, slots=True)
class PoolOptions:
    min_repeated: int = option(
        1200,
        "Characters in phrases that were said more than once. 0 turns the rule off.",
        safe=2400,
        eager=900,
    )
    coverage: float = option(0.8, "The share of the stretch that those phrases must fill.", le=1)
    concentration: float = option(
        3.0,
        "Phrases divided by distinct phrases. It spares a passage that is quoted again.",
        safe=4.0,
        eager=2.5,
    )
    sentences: bool = option(
        True,
        "Phrases are sentences, without case or list numbers. If false, they are whole lines as written.",
    )
    restart: bool = option(True, "New phrases start the counts again. If false, they cover the whole reply.")
    memory: int = option(512, "Distinct phrases to remember, at least.", ge=16, le=100_000)
    stride: int = option(128, "Characters between looks.", ge=1, le=4096)
    context: bool = option(True, CONTEXT_HELP)


class Pool(TapeDetector):
    """Counts phrases over a stretch that holds next to nothing new."""

    def __init__(self, options: PoolOptions, context: PromptContext) -> None:
        self._options, self.stride = options, options.stride
        self.shortest = (
            options.min_repeated // 4
        )  # `look` asks for half, and lower case can be twice as long.
        self._tolerance = Tolerance(context, options.context)
        self._passages, self._reader, self._line = Passages(), TapeReader(), ""
        self._recent: set[int] = set()
        self._older: set[int] = set()
        self._counts: dict[int, int] = {}
        self._shapes: set[int] = set()
        self._openings: set[str] = set()
        """Of the short sentences that came twice. A new one that begins alike is old words recombined."""
        self._restart(0)

    def _restart(self, at: int) -> None:
        self._counts.clear()
        self._shapes.clear()
        self._openings.clear()
        self._framed = 0
        self._start, self._keep, self._unit = at, 0, ""
        self._credit = self._total = self._repeated = self._phrases = self._quiet = self._clauses = 0

    def _read(self, tape: Tape) -> tuple[int, list[str]]:
        if self._options.sentences:
            text = self._passages.read(tape)
            phrases = _SENTENCE.split(text)
            if len(phrases) > len(text) / _TINY and not _LETTER.search(text):
                phrases = [text]  # A column of numbers holds no phrases.
            elif len(phrases) == 1 and len(text) > _RUN_ON and not _DATA.search(text):
                clauses = _CLAUSE.split(text)
                phrases = clauses[1:-1] if len(clauses) > 8 else text.split()
                self._clauses += len(text)
            return self._passages.start, phrases
        start = self._reader.offset - len(self._line)
        *lines, line = (self._line + self._reader.read(tape)).split("\n")
        self._line = line[:_LONGEST_LINE]
        return start, lines

    def _count(self, phrase: str, at: int, end: int) -> None:
        key, size, recent = hash(phrase), len(phrase), self._recent
        known = key in recent or key in self._older
        recent.add(key)
        if known:
            if self._credit < _MOST_CREDIT:
                self._credit += size
            self._quiet += size
        elif self._options.restart:
            cost = size if phrase[:_OPENING] in self._openings else _NOVELTY_COST * size
            self._credit, self._quiet = min(self._credit, _MOST_CREDIT) - cost, 0
            if self._credit < 0:
                if self._phrases:
                    self._restart(end)
                self._credit = 0
                return
        if not self._phrases:
            self._start = at
        count = self._counts[key] = self._counts.get(key, 0) + 1
        self._phrases += 1
        self._total += size
        if count > 1:
            self._repeated += size * (2 if count == 2 else 1)
            self._keep, self._unit = self._keep or at, phrase
        if count == 2 and self._options.context:
            self._shapes.add(hash(_SLOT.sub("", phrase)))
            if size <= SHORT_ITEM and phrase.replace(" ", "").isalpha():
                self._openings.add(phrase[:_OPENING])
                self._framed += 1

    def lead(self, tape: Tape) -> Lead | None:
        if self._repeated < _LEAD or self._repeated < _LEAD_SHARE * self._total:
            return None
        period = self._total * len(self._counts) // self._phrases
        return Lead(self._start if self._options.restart else self._keep, period, "pieces")

    def look(self, tape: Tape) -> TapeFinding | None:
        options = self._options
        at, phrases = self._read(tape)
        stops, count, end = ".!?" * options.sentences, self._count, tape.end
        for phrase in map(str.strip, filter(None, phrases)):
            if len(phrase) > 1:
                count(phrase.rstrip(stops), at, end)
        if len(self._recent) >= options.memory:
            self._older, self._recent = self._recent, set()
        if len(self._counts) > 2 * options.memory:
            self._restart(tape.end)
        return self._judge(tape) if self._repeated >= options.min_repeated / 2 else None

    def _judge(self, tape: Tape) -> TapeFinding | None:
        options, distinct = self._options, len(self._counts)
        # Where every round brings a new phrase, as in letters to several people, more rounds are needed.
        changing = options.restart and self._quiet * self._phrases < 1.2 * self._total * distinct
        changing = changing and self._framed < max(_RECOMBINED * len(self._openings), distinct / 2)
        if (
            self._repeated < options.coverage * self._total
            or self._phrases < options.concentration * distinct * (_CHANGING if changing else 1)
        ):
            return None
        length = tape.end - self._start
        period = length * distinct // self._phrases
        short = distinct <= _LABELS and self._total <= SHORT_ITEM / 2 * self._phrases
        varied = short and self._passages.numbered > self._start
        demand = self._tolerance.demand(tape, self._start - period, period, "rows" if varied else "pieces")
        # Lines that differ only in numbers or letters are moves or records, and the more, the more they say.
        moves = options.context and distinct >= 4 * len(self._shapes) + 2
        # Numbered labels carry news in their order, and so may a list of plain words.
        listed = options.context and ((varied and distinct > 1) or self._clauses > self._total / 2)
        factor = (
            max(demand.factor, max(_MOVES_FACTOR, distinct / 2) * moves, _LIST_FACTOR * listed)
            / demand.density
        )
        if self._repeated < options.min_repeated * factor or self._tolerance.spares(tape):
            return None
        return TapeFinding(
            "phrases",
            f"went round the same {distinct:,} phrase{'s' * (distinct > 1)} for {length:,} characters",
            self._unit,
            self._start - period if options.restart else self._start,
            self._start if options.restart else self._keep,
            {"count": self._phrases // distinct, "phrases": distinct, "length": length},
            demand,
        )
