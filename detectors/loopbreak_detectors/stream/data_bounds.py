"""How far data may repeat. Equal labels and equal fees are good results, so it is cut only at a bound."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import Literal

from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.records import cell_starts, ends_in_base64, is_base64, record_starts
from loopbreak_detectors.stream.tape import Tape

REPEATS, REPEATS_AT_LIMIT, RUNS_ON = 8000, 4000, 64_000
"""These are the bounds in characters: for exact repeats, for those at the token limit, and for the rest."""
NEVER = sys.maxsize
Records = Literal["repeat", "run on"]
"""A retry may mend records that repeat. Those that run on may all be good, so no other takes their place."""
_SAMPLE, _COPIES = 768, 3
_EXPLAINED, _CELL = 2, 8
_BEFORE = 256
_NUMBERS = re.compile(r" ?(?:[\d.-]*+, )++[\d.-]*+,?")


@dataclass(frozen=True, slots=True)
class Data:
    """Describes a stretch of data that repeats."""

    record: float
    """A record has about this many characters. Encoded data has none."""
    second: int = 0
    """The second copy of exactly repeated records begins here, if that is known."""


def data_at(context: PromptContext, tape: Tape, start: int, period: int, *, exact: bool) -> Data | None:
    """Returns what data the tape ends in, from `start` on, or None if that is other text."""
    # Inexact repeats are weighed often, and their period may be that of many records.
    glance = (
        None
        if exact or _COPIES * period <= _SAMPLE
        else _data_in(context, tape, start, period, _SAMPLE, exact=False)
    )
    return glance or _data_in(context, tape, start, period, max(_SAMPLE, _COPIES * period), exact=exact)


def _data_in(
    context: PromptContext, tape: Tape, start: int, period: int, size: int, *, exact: bool
) -> Data | None:
    first = max(start, tape.end - min(size, tape.reach))
    raw = tape.since(first)
    cells = cell_starts(raw)
    if starts := record_starts(raw) or (cells if cells and "csv" in context.asked.text else []):
        past = min((first + at - start) % period for at in starts) if exact else 0
        return Data(_spacing(starts), start + period + past)
    plain = tape.unescaped(first)
    if plain != raw and (starts := record_starts(plain)):
        return Data(_spacing(starts) * len(raw) / len(plain))
    if not is_base64(plain):
        return None
    # Padding follows real data. A scream does not, and would have been cut before its start was out of reach.
    before = tape.since(start - _BEFORE)[: min(start, _BEFORE)].replace("\\n", "\n")
    return Data(0) if not exact or tape.end - start + _BEFORE > tape.reach or ends_in_base64(before) else None


def is_result(context: PromptContext, tape: Tape) -> bool:
    """Tells whether a program may read this data. None reads reasoning, or numbers in a sentence."""
    if tape.channel != "content" or context.json_mode:
        return tape.channel != "reasoning"
    in_sentence = _NUMBERS.fullmatch(tape.since(tape.end - _BEFORE)) and tape.end < tape.reach
    return not in_sentence or "[" in tape.since(0)


def explained(context: PromptContext, data: Data) -> int:
    """Returns how many characters of these records the request explains."""
    asked = context.asked
    count = max(context.size.items, asked.items, *asked.named.values())
    return int(_EXPLAINED * max(count * data.record, asked.cells * min(data.record, _CELL)))


def expected(context: PromptContext, data: Data) -> int:
    """Returns how many characters of exact repeats are so likely to be wanted that they need not be held."""
    if not _can_count(context, data):
        return NEVER
    return int(max(context.size.listed, context.asked.copies) * data.record)


def some_may_be_real(context: PromptContext, data: Data) -> bool:
    """Tells whether the request suggests that the right answer has more than one copy of these records."""
    wanted = max(context.size.alike, context.asked.items)
    return context.size.has_equal_lines or wanted > round(data.second / data.record)


def exact_bound(context: PromptContext, tape: Tape, data: Data) -> tuple[int, Records]:
    """Returns the length from which exact repeats are a loop, and what kind of loop that is."""
    fits = context.fits_schema(tape) if data.record else None
    if fits == "too many":
        return 0, "repeat"
    if fits == "too few":
        return NEVER, "run on"
    return _bound(context, data, explained(context, data))


def listed_bound(context: PromptContext, data: Data, count: int) -> tuple[int, Records]:
    """Returns the same for records of which the request may call for `count`, and which no schema counts."""
    length, records = _bound(context, data, int(_EXPLAINED * count * data.record))
    # In JSON mode they are inside one string, where a retry is not checked.
    return length, "run on" if context.json_mode else records


def _bound(context: PromptContext, data: Data, explained: int) -> tuple[int, Records]:
    if not _can_count(context, data):
        return max(RUNS_ON, explained), "run on"
    return max(REPEATS_AT_LIMIT if context.ran_out else REPEATS, explained), "repeat"


def _can_count(context: PromptContext, data: Data) -> bool:
    return bool(data.record) and not context.size.has_media


def _spacing(starts: list[int]) -> float:
    return (starts[-1] - starts[0]) / (len(starts) - 1)
