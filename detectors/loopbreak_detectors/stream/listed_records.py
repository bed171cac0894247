"""Tells from the request that text is records, in a syntax that we do not read, such as YAML, XML or SQL.

Shape alone would take much code and markup for data, so the request must list the records, or give cause to
expect many.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from loopbreak_detectors.steps.calls.text_calls import written_call
from loopbreak_detectors.steps.text import DIGITS
from loopbreak_detectors.stream.data_bounds import Data
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.records import are_fields, are_inline_fields
from loopbreak_detectors.stream.request_items import terms
from loopbreak_detectors.stream.request_size import LONG_LIST
from loopbreak_detectors.stream.tape import Tape

_SAMPLE, _LONGEST_SAMPLE = 768, 4096
_ALIKE = 8
"""So many items of the request that say the same are a list."""
_RESTATED = 0.25
"""This share of a record's words must be the request's. The rest may be keys and syntax."""
_INK = re.compile(r"[^\d\s.]")
"""Bare numbers have none of this, and get the room of grids and labels."""
_OPENING = re.compile(r"\W*\w*")
_LINE_START = re.compile(r"(?:\n|\\n)( *+)(?!</|[)}\]\r\n]|\\[rn])")
_BRACKET = re.compile(r"()(?=[({]|<\w)")


class Listed(NamedTuple):
    data: Data
    wanted: int
    """The request may call for this many records."""


def listed_at(context: PromptContext, tape: Tape, start: int, period: int, *, exact: bool) -> Listed | None:
    """Returns the records that the tape ends in, from `start` on, or None if that is other text."""
    if tape.channel == "reasoning" or not context.conversation:
        return None
    first = max(start, tape.end - min(max(_SAMPLE, 3 * period), _LONGEST_SAMPLE))
    text = tape.unescaped(first) if context.json_mode else tape.plain(first)
    if not _INK.search(text):
        return None
    lines = list(filter(str.strip, text.split("\n")[1:-1]))
    # Lines that differ only in their numbers are read once.
    shapes = list(filter(str.strip, dict.fromkeys(DIGITS.sub("0", "\n".join(lines) or text).split("\n"))))
    fields = are_fields(shapes) if lines else are_inline_fields(text)
    words = terms("\n".join(lines) or text.partition(" ")[2].rpartition(" ")[0])
    if not (words and (fields or lines)):
        return None
    items = context.items.restated_by(words)
    count = max(*items.values(), context.size.longest, context.asked.items, *context.asked.named.values())
    if _restates(words, (item for item, alike in items.items() if alike >= _ALIKE)):
        count = max(count, context.size.items)
    else:
        has_cause = count >= LONG_LIST or context.size.has_media or _restates(words, items)
        if not (fields and has_cause) or _are_actions(tape, shapes):
            return None
    # Each record has at least one line of each kind.
    kinds = Counter(next(_OPENING.finditer(line))[0] for line in lines)
    records = min((copies for copies in kinds.values() if copies > 1), default=0)
    record = (tape.end - first) / records if records else period
    if not exact:
        return Listed(Data(max(record, 1)), count)
    return Listed(Data(min(record, period), _second_copy(tape, start, period)), count)


def _restates(words: frozenset[str], items: Iterable[frozenset[str]]) -> bool:
    return len(frozenset().union(*items)) >= _RESTATED * len(words) > 0


def _are_actions(tape: Tape, lines: list[str]) -> bool:
    """Tells whether a client may run each copy, which it does not if they stand inside something else."""
    if tape.channel != "content" or all(line[0].isspace() for line in lines):
        return False
    text = "\n".join(lines * 2)  # The sample may begin inside one.
    return "```" in text or (not tape.fenced() and written_call(text) is not None)


def _second_copy(tape: Tape, start: int, period: int) -> int:
    """A record is taken to begin at a line with the least indentation, or else at a bracket or a tag."""
    first = max(start, tape.end - 2 * period)
    raw = tape.since(first)
    marks = list(_LINE_START.finditer(raw)) or list(_BRACKET.finditer(raw))
    starts = [
        (len(mark[1]), (first + mark.start(1) - start) % period)
        for mark in marks
        if mark.end() < len(raw) - 1
    ]
    return start + period + min(starts, default=(0, 0))[1]
