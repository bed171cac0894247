"""How much more evidence the surroundings of a repetition call for. Nothing here exempts it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Literal

from loopbreak_detectors.stream import requested_repetition
from loopbreak_detectors.stream.tape import Tape

Layout = Literal["prose", "symbols", "structured", "grid"]
MadeOf = Literal["copies", "pieces", "rows"]
"""Exact copies, old pieces in a new order, or copies that each differ a little, as rows of data do."""

_FACTORS: dict[Layout, float] = {"prose": 1, "symbols": 1.2, "structured": 1.4, "grid": 8}
_VARIED_FACTORS: dict[Layout, float] = {"prose": 1, "symbols": 1.2, "structured": 4, "grid": 8}
_DATA = 2
"""For tool arguments and JSON mode, and for inexact repetition in a fence."""
_FLAT = 5
"""For a grid on one line, and for encoded data."""
_WIDTH_PER_FACTOR = 6
"""A grid's factor is its width over this, which allows a narrow one about a hundred rows."""
_INVITED = 2
"""The factor where the prompt asks for something repetitive."""
_MARGIN = 1.25
"""Models miscount."""
_MOST_ASKED = 200_000
"""A count in the prompt delays a cut by at most this many characters, so it never turns a rule off."""
_PLACEHOLDER_SPAN = 8000
_SAMPLE = 512
_RECHECK = 512
_QUOTE = 48
_QUOTED_WORDS = 12
_PROMPT_TAIL = 65_536

_WORD = re.compile(r"[^\W\d_]{3,}|[\u0900-\u0e7f\u3040-\u9fff\uac00-\ud7af]+")
_FILLER = re.compile(r"([a-zA-Z])\1{3,}|\b(?:null|None|nil|NaN|[tT]rue|[fF]alse)\b")
_DENSE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]+")
_CELL = re.compile(r"[\d\"'], ?[-\d\"']|\d[ \t]\d|\|[^|\n]{0,12}\|\n")
_RECORD = re.compile(r"\" ?:|[;{}|,]\r?\n|</\w|\t\S+\t|\w,\w+,\w")


class PromptContext:
    """What the proxy knows about the request."""

    def __init__(self, text: str = "", json_mode: bool = False) -> None:
        self.prompt, self.json_mode = text, json_mode

    @functools.cached_property
    def asked(self) -> requested_repetition.Asked:
        return requested_repetition.read(self.prompt)


@dataclass(frozen=True, slots=True)
class Demand:
    factor: float = 1
    """Multiplies the rule's own threshold."""
    floor: int = 0
    """The repetition may be this long in any case."""
    density: float = 1
    """How much more than a Latin letter each character says."""


class Tolerance:
    """One rule's view of the context, worked out only once the rule has evidence, and then seldom."""

    __slots__ = ("_context", "_demand", "_until")

    def __init__(self, context: PromptContext, on: bool = True) -> None:
        self._context = context if on else None
        self._demand, self._until = Demand(), 0

    def demand(self, tape: Tape, start: int, period: int, made_of: MadeOf) -> Demand:
        """For a repetition that runs from `start` to the end of the tape."""
        if self._context and tape.end >= self._until:
            self._demand = _demand(self._context, tape, start, period, made_of)
            self._until = tape.end + _RECHECK
        return self._demand


def layout(sample: str) -> Layout:
    """What kind of text this is, by its shape alone."""
    ink = len("".join(sample.split()))
    rows = [row for row in sample.split("\n") if row.strip()]
    cells = _FILLER.sub("0", sample)
    worded = sum(map(len, _WORD.findall(cells)))
    if worded < 0.3 * ink:
        widths = [len(row) for row in rows[1:-1]]
        even = bool(widths) and min(widths) >= max(4, 0.9 * max(widths))
        listed = len(_CELL.findall(cells)) > ink / 12
        sums = sample.count("=") >= max(2, len(rows) / 2) and "|" not in sample
        if (even or listed) and worded < 0.15 * ink and not sums:
            return "grid"
        return "structured" if "|" in sample else "symbols"
    spaced = ink < 0.96 * len(sample) or not sample.isascii()
    records = len(_RECORD.findall(sample)) >= max(3, len(rows) / 2)
    return "structured" if records or (len(rows) > 1 and not spaced) else "prose"


def _factor(sample: str, shape: Layout, made_of: MadeOf, data: bool, fenced: bool) -> float:
    factor = (_FACTORS if made_of == "copies" else _VARIED_FACTORS)[shape]
    if shape == "grid" and made_of == "copies":
        rows = sample.count("\n")
        factor = min(factor, max(3, len(sample) / rows / _WIDTH_PER_FACTOR)) if rows else _FLAT
    if not (data or fenced):
        return factor
    if shape == "symbols" and sample.isalnum():
        return _FLAT
    if made_of == "rows":
        return max(factor, _VARIED_FACTORS["structured"])
    return max(factor, _FACTORS["structured"] if made_of == "copies" and not data else _DATA)


def _demand(context: PromptContext, tape: Tape, start: int, period: int, made_of: MadeOf) -> Demand:
    sample = tape.plain(max(start, tape.end - _SAMPLE)) or " "
    shape = layout(sample)
    factor = _factor(
        sample, shape, made_of, context.json_mode or tape.channel == "tool_arguments", tape.fenced()
    )
    asked = context.asked
    if asked.repetitive:
        # Verse ends its lines in commas, as records do, which is no second reason to wait.
        factor = _INVITED if factor < _INVITED else factor * _INVITED
    rows = sample.count("\n")
    unit = max(period, _SAMPLE // rows + 1) if rows else period
    count = (
        asked.items
        if made_of == "rows" or shape == "grid" or _is_quoted(sample, asked.text)
        else asked.copies
    )
    wanted = max(count * unit, asked.cells * 4 if shape != "prose" else 0)
    # Repetition that the prompt itself holds may be copied out, or translated.
    quoted = context.prompt.count(sample[-_QUOTE:], -_PROMPT_TAIL)
    wanted = max(wanted, quoted * max(period, _QUOTE), asked.echo * 3 // 2)
    floor = min(int(wanted * _MARGIN), _MOST_ASKED)
    if _is_placeholder(tape, sample):
        floor = max(floor, _PLACEHOLDER_SPAN)
    return Demand(factor, floor, 1 + sum(map(len, _DENSE.findall(sample))) / len(sample))


def _is_quoted(sample: str, instructions: str) -> bool:
    """Whether the prompt spells out the few words that repeat."""
    words = set(_WORD.findall(sample.lower())[1:-1]) or set(sample.lower().strip())
    return 0 < len(words) <= _QUOTED_WORDS and all(word in instructions for word in words)


def _is_placeholder(tape: Tape, sample: str) -> bool:
    """Some hosted models fill the whole reasoning channel with a word or two while they think unseen."""
    if tape.channel != "reasoning" or tape.end > 2 * _PLACEHOLDER_SPAN:
        return False
    return all(0 < len(set(_WORD.findall(text)[1:-1])) <= 3 for text in (sample, tape.since(0)))
