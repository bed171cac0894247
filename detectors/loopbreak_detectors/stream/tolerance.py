"""How much more evidence the surroundings of a repetition call for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from loopbreak_detectors.stream import data_bounds
from loopbreak_detectors.stream.data_bounds import NEVER, Data, Records
from loopbreak_detectors.stream.listed_records import Listed, listed_at
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.sources import QUOTE
from loopbreak_detectors.stream.tape import Tape

Layout = Literal["prose", "symbols", "structured", "grid"]
MadeOf = Literal["copies", "pieces", "rows", "words"]
"""Exact copies, old pieces in a new order, copies that each differ a little as rows do, or ever new words."""

_FACTORS: dict[Layout, float] = {"prose": 1, "symbols": 1.2, "structured": 1.4, "grid": 8}
_VARIED_FACTORS: dict[Layout, float] = {"prose": 1, "symbols": 1.2, "structured": 4, "grid": 8}
_DATA = 2
"""For tool arguments and JSON mode, and for inexact repetition in a fence."""
_FLAT = 5
"""For a grid on one line, and for encoded data."""
_WIDTH_PER_FACTOR = 6
"""A grid's factor is its width over this, which allows a narrow one about a hundred rows."""
_PICTURES = 2 / 3
"""For a grid of emoji or the like, each of which costs several tokens."""
_INVITED = 2
"""The factor where the prompt asks for something repetitive."""
_MARGIN = 1.25
"""Models miscount."""
_MOST_ASKED = 200_000
"""A count in the prompt delays a cut by at most this many characters, so it never turns a rule off."""
_PLACEHOLDER_SPAN = 8000
_SAMPLE, _COUNTED = 512, 128
_RECHECK, _LONGEST_RECHECK = 512, 4096
_LABEL = 24
"""A line no longer than this may be a label."""
_QUOTED_WORDS = 12
_MENTIONED = 1.5
"""The factor for rows that a number in the conversation may be the count of."""
_FEW = 10
_CALL_ROWS = 64_000
"""Rows in a call are a file that someone wants, and to cut it loses all of it."""
_COPIED = 2048
"""How far rows may run past the last ones that were found in the conversation."""
_MOST_AT_STAKE: dict[MadeOf, int] = {"copies": 2560, "pieces": 8192, "rows": 8192, "words": 0}

_WORD = re.compile(r"[^\W\d_]{3,}|[\u0900-\u0e7f\u3040-\u9fff\uac00-\ud7af]+")
_WHOLE_NUMBERS = re.compile(r"\d+"), re.compile(r"\d+(?:,\d{3})*")
_FILLER = re.compile(r"([a-zA-Z])\1{3,}|\b(?:null|None|nil|NaN|[tT]rue|[fF]alse)\b")
_DENSE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]+")
_CELL = re.compile(r"[\d\"'], ?[-\d\"']|\d[ \t]\d|\|[^|\n]{0,12}\|\n")
_RECORD = re.compile(r"\" ?:|[;{}|,]\r?\n|</\w|\t\S+\t|\w,\w+,\w")


@dataclass(frozen=True, slots=True)
class Demand:
    factor: float = 1
    """Multiplies the rule's own threshold."""
    floor: int = 0
    """The repetition may be this long in any case."""
    asked: int = 0
    """This much is likely to be what the conversation calls for, so it need not be held."""
    density: float = 1
    """How much more than a Latin letter each character says."""
    details: Mapping[str, object] = field(default_factory=dict)
    """A detection that meets this demand has these too."""
    keep: int = 0
    """The text up to this offset is good data, wherever the repetition began."""
    data: Data | None = None


USUAL = Demand()


class Tolerance:
    """One rule's view of the context, worked out only once the rule has evidence, and then seldom."""

    def __init__(self, context: PromptContext, on: bool = True) -> None:
        self._context = context if on else None
        self._demand = USUAL
        self._stretch: tuple[int, int, MadeOf] = 0, 0, "copies"
        """These are the start, the period and the make-up of the latest repetition."""
        self._weighed = self._until = self._data_end = self._counted = 0
        self._copied = self._sought = 0
        """The text is taken to follow the conversation up to the first, and is looked up at the second."""

    def demand(self, tape: Tape, start: int, period: int, made_of: MadeOf) -> Demand:
        """Returns what is asked of a repetition that runs from `start` to the end of the tape."""
        self._stretch = start, period, made_of
        ran_out = self._context and self._context.ran_out
        if tape.end >= self._until or start >= self._weighed or ran_out:
            self._renew(tape)
        return self._demand

    def spares(self, tape: Tape) -> bool:
        """Tells whether the repetition of the last `demand` may go on. Ask last, as it can take a search."""
        length, before = tape.end - self._stretch[0], self._demand
        if length < before.floor:
            return True
        if tape.end - self._weighed > _RECHECK:
            self._renew(tape)
        return self._demand != before or self.has_source(tape)

    def _renew(self, tape: Tape) -> None:
        """The longer a repetition has lasted, the less often its surroundings change."""
        if self._context:
            self._weighed, self._demand = tape.end, self._weigh(self._context, tape)
            share = (tape.end - self._stretch[0]) // (2 if self._demand.data else 8)
            self._until = tape.end + min(max(_RECHECK, share), _LONGEST_RECHECK)

    def has_source(self, tape: Tape, *, hurried: bool = False) -> bool:
        """Tells whether that repetition follows the conversation. If `hurried`, an older answer will do."""
        start, period, made_of = self._stretch
        if self._context and made_of != "copies" and _counts_as_asked(self._context, tape):
            self._counted = tape.end + _SAMPLE  # A few words may close the count.
        if tape.end < self._counted:
            return True
        if self._context is None or self._demand.data:
            return False
        sources = self._context.sources
        if tape.end >= self._sought or (tape.end >= self._copied and not hurried):
            # Repetition that the conversation itself holds may be copied out, or translated.
            copies = sources.copies(_sample(tape, start))
            self._copied = max(self._copied, start + int(copies * max(period, QUOTE) * _MARGIN))
            if made_of != "copies":
                size = max(_SAMPLE, 5 * min(period, _SAMPLE))
                text = tape.plain(tape.end - size - 3 * _COPIED)
                if sources.have_rows(text[-size:], text[:-size]):
                    self._copied = max(self._copied, tape.end + _COPIED)
            self._sought = max(self._copied - _COPIED // 2, tape.end + sources.pause)
        return tape.end < min(self._copied, start + _MOST_ASKED)

    def _weigh(self, context: PromptContext, tape: Tape) -> Demand:
        start, period, made_of = self._stretch
        exact = made_of == "copies"
        data = None if made_of == "words" else data_bounds.data_at(context, tape, start, period, exact=exact)
        if data and data_bounds.is_result(context, tape):
            if not exact:
                self._data_end = tape.end
                return Demand(floor=NEVER, asked=NEVER, data=data)
            floor, records = data_bounds.exact_bound(context, tape, data)
            asked = min(floor, data_bounds.expected(context, data))
            return _as_records(context, Demand(floor=floor, asked=asked, data=data), data, records)
        demand = _demand(context, tape, _sample(tape, start), start, period, made_of)
        if data:  # It is no result, so it gets less room.
            return replace(demand, floor=max(demand.floor, data_bounds.explained(context, data) // 2))
        if made_of != "words" and (listed := listed_at(context, tape, start, period, exact=exact)):
            self._data_end = self._data_end if exact else tape.end
            return _with_listed(context, demand, listed, made_of)
        if max(start, 0) < self._data_end:  # Data is no evidence against the text after it.
            floor = max(demand.floor, self._data_end + _LONGEST_RECHECK + _RECHECK - start)
            return replace(demand, floor=floor, keep=self._data_end)
        return demand


def _with_listed(context: PromptContext, demand: Demand, listed: Listed, made_of: MadeOf) -> Demand:
    """Adds the room of records to that of other text. Only exact repeats show which records are good."""
    data, count = listed
    floor, records = data_bounds.listed_bound(context, data, count)
    if made_of == "rows":
        floor, records = int(count * data.record * _MARGIN), "run on"
    elif made_of == "pieces":  # These may be exact repeats too, whose rule must come first.
        floor, records = 2 * max(floor, data_bounds.REPEATS), "run on"
    floor = max(demand.floor, floor)
    asked = floor if records == "run on" else data_bounds.expected(context, data)
    return _as_records(context, replace(demand, floor=floor, asked=asked), data, records)


def _as_records(context: PromptContext, demand: Demand, data: Data, records: Records) -> Demand:
    """Adds what kind of loop these records would be, and how much of them a retry must keep."""
    if records == "run on":
        return replace(demand, details={"records": records}, keep=NEVER)
    details = {"records": records, "some_may_be_real": data_bounds.some_may_be_real(context, data)}
    return replace(demand, details=details, keep=data.second)


def _sample(tape: Tape, start: int) -> str:
    return tape.plain(max(start, tape.end - _SAMPLE)) or " "


def _counts_as_asked(context: PromptContext, tape: Tape) -> bool:
    """Tells whether the text is only numbers that move by one step, inside a range that the prompt gives."""
    sample = tape.plain(tape.end - _COUNTED)
    if any(map(str.isalpha, sample)):
        return False
    for pattern in _WHOLE_NUMBERS:
        numbers = [int(each.replace(",", "")) for each in pattern.findall(sample)[1:-1]]
        steps = {after - before for before, after in pairwise(numbers)}
        if len(numbers) > 3 and len(steps) == 1 and steps != {0}:
            return max(numbers) <= context.asked.range_end
    return False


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
        factor *= 1 if sample.isascii() else _PICTURES
    if not (data or fenced):
        return factor
    if shape == "symbols" and len(sample.split()) == 1:
        return _FLAT
    if made_of == "rows":
        return max(factor, _VARIED_FACTORS["structured"])
    return max(factor, _FACTORS["structured"] if made_of == "copies" and not data else _DATA)


def _demand(
    context: PromptContext, tape: Tape, sample: str, start: int, period: int, made_of: MadeOf
) -> Demand:
    shape, asked, in_call = layout(sample), context.asked, tape.channel == "tool_arguments"
    data, fenced = context.json_mode or in_call, tape.fenced()
    factor = _factor(sample, shape, made_of, data, fenced)
    if asked.repetitive:
        # Verse ends its lines in commas, as records do, which is no second reason to wait.
        factor = _INVITED if factor < _INVITED else factor * _INVITED
    lines = sample.count("\n")
    unit = max(period, _SAMPLE // lines + 1) if lines else period
    count, likely = asked.copies, 0
    if made_of in ("rows", "words") or shape == "grid" or _is_quoted(sample, asked.text):
        count, likely = asked.items, int(asked.mentioned * unit * _MARGIN)
    if made_of in ("rows", "words"):
        count = max([count, *(number for stem, number in asked.named.items() if stem in sample.lower())])
    if made_of == "rows" and not asked.repetitive and asked.mentioned > _FEW and tape.end - start < likely:
        factor *= _MENTIONED
    wanted = max(count * unit, asked.cells * 4 if shape != "prose" else 0)
    allowed = min(int(max(wanted, asked.echo * 3 // 2) * _MARGIN), _MOST_ASKED)
    if rows := in_call and _are_rows(tape, sample, shape, period, made_of):
        allowed = max(allowed, _CALL_ROWS)
    if in_call:
        allowed = max(allowed, _nesting_span(tape, start, made_of))
    if _is_placeholder(tape, sample):
        allowed = max(allowed, _PLACEHOLDER_SPAN)
    # A cut risks the good text before it: a file is lost whole, and long reasoning often finds its way out.
    at_stake = 0
    if tape.channel == "reasoning":
        at_stake = min(start // 2, _MOST_AT_STAKE["copies"])
    elif data or fenced:
        at_stake = min(start, _MOST_AT_STAKE[made_of])
    is_label = lines * _LABEL >= len(sample)
    if is_label or (made_of == "rows" and tape.channel != "reasoning"):  # One for each line of the prompt.
        each = len(sample) / lines if is_label else unit
        at_stake = max(at_stake, min(int(context.size.lines * each * _MARGIN) - start, _MOST_ASKED))
    density = 1 + sum(map(len, _DENSE.findall(sample))) / len(sample)
    return Demand(
        factor, max(allowed, at_stake), max(allowed, likely), density, {"rows": True} if rows else {}
    )


def _are_rows(tape: Tape, sample: str, shape: Layout, period: int, made_of: MadeOf) -> bool:
    """Whether the text is lines or records, of which the latest are not all old."""
    recent = tape.plain(tape.end - max(_SAMPLE, 2 * period))
    if made_of == "rows":
        return shape in ("structured", "grid") or "\n" in recent or sample.count(",") >= len(sample) / 64
    counts = Counter(tape.plain(tape.end - 8 * len(recent)).split("\n")[1:-1])
    return made_of == "pieces" and any(counts[line] == 1 for line in recent.split("\n")[1:-1])


def _nesting_span(tape: Tape, start: int, made_of: MadeOf) -> int:
    """Returns how far arguments may repeat by going deeper, or by closing what they can have opened."""
    raw = tape.since(max(start, tape.end - _SAMPLE))
    if "\\" in raw or ('":' not in raw and raw.strip("[]{}, \n")):
        return 0
    # Where opening turns into closing, the two cancel out over the whole sample.
    for text in (raw, raw[-_SAMPLE // 8 :]):
        deeper = sum(map(text.count, "[{")) - sum(map(text.count, "]}"))
        if abs(deeper) >= _FEW:
            return start if deeper < 0 and made_of == "copies" else _CALL_ROWS
    return 0


def _is_quoted(sample: str, instructions: str) -> bool:
    """Whether the prompt spells out the few words that repeat."""
    words = set(_WORD.findall(sample.lower())[1:-1]) or set(sample.lower().strip())
    return 0 < len(words) <= _QUOTED_WORDS and all(word in instructions for word in words)


def _is_placeholder(tape: Tape, sample: str) -> bool:
    """Some hosted models fill the whole reasoning channel with a word or two while they think unseen."""
    if tape.channel != "reasoning" or tape.end > 2 * _PLACEHOLDER_SPAN:
        return False
    return all(0 < len(set(_WORD.findall(text)[1:-1])) <= 3 for text in (sample, tape.since(0)))
