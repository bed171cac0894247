"""The records that came before a loop. A retry must begin with them, or it is only another sample."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from loopbreak.dialects.wire import Json
from loopbreak.policy import schema
from loopbreak.policy.structure import blocks, open_block
from loopbreak_detectors import Call
from loopbreak_detectors.stream.records import is_field, is_row, opens_data

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.?)*+(")?|[\[\]{},:]|[^\s\[\]{},:"]++', re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_INK = re.compile(r"^[-|: \t\r]++$|(\S)", re.MULTILINE)
"""The rule under a table's heading is layout, as white space is."""
_LINE_OPENING = re.compile(r"\w+|\S")
Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class GoodJson:
    """Holds the start of a JSON value, up to its loop."""

    text: str
    schema: Json | None
    is_alone: bool = False
    """No words or fence may stand around the value."""

    def begin(self, answer: str) -> bool:
        """Tells whether each of the answer's arrays begins with the complete items that this has there."""
        value = schema.partial(_value_in(answer)[1])
        return all((_at(value, path) or [])[: len(items)] == items for path, items in self._arrays())

    def are_in(self, answer: str) -> bool:
        """Tells whether the answer has items in any of the places where this has."""
        value = schema.partial(_value_in(answer)[1])
        return any(_at(value, path) for path, _ in self._arrays())

    def go_on_in(self, text: str) -> bool:
        """Tells whether a text may be the rest of this value."""
        return schema.partial(self.text + text) is not None

    def is_valid(self, answer: str) -> bool:
        """Tells whether a finished answer's value parses, and is what the request's schema asks for."""
        try:
            return schema.is_valid(json.loads(answer if self.is_alone else _value_in(answer)[1]), self.schema)
        except (ValueError, RecursionError):
            return False

    def end_in(self, answer: str) -> int | None:
        """Returns the place in the answer from which it goes on from this text, whatever its layout."""
        start, value = _value_in(answer)
        ours = list(_TOKEN.finditer(self.text))
        theirs = list(islice(_TOKEN.finditer(value), len(ours)))
        if not ours or len(theirs) < len(ours):
            return None if ours else start
        last = ours[-1][0]
        end = theirs[-1].start() + len(last) if theirs[-1][0].startswith(last) else theirs[-1].end()
        if value.startswith(space := self.text[ours[-1].end() :], end):
            end += len(space)
        joined = schema.partial(self.text + value[end:])
        return (
            start + end
            if joined is not None and _outline(joined) == _outline(schema.partial(value))
            else None
        )

    def _arrays(self) -> Iterator[tuple[Path, list[Any]]]:
        tokens = [token[0] for token in _TOKEN.finditer(self.text)]
        depth = sum((token in ("[", "{")) - (token in ("]", "}")) for token in tokens)
        return _complete_items(schema.partial(self.text), (), depth)


@dataclass(frozen=True, slots=True)
class GoodRows:
    """Holds records that are no one JSON value, such as a table, YAML or SQL, up to their loop."""

    text: str

    def begin(self, answer: str) -> bool:
        return self.end_in(answer) is not None

    def are_in(self, answer: str) -> bool:
        """Tells whether the answer has rows, or a line that begins as the first or the last of these does."""
        ours = _lines(self.text, " ")
        openings = set(map(_opening, ours[:1] + ours[-1:]))
        lines = [line.strip() for line in answer.split("\n") if line.strip()]
        return sum(map(is_row, lines)) > 1 or not openings.isdisjoint(map(_opening, lines))

    def go_on_in(self, text: str) -> bool:
        """Tells whether a text may be the rest of these rows, and is no remark or new start."""
        *earlier, last = _lines(self.text) or [""]
        first = next(iter(_lines(text)), "")
        heads = [re.split(r"(?<=\w)\W*[,;|]", each)[0] for each in (first, *earlier[:1])]
        starts_again = first != last and (first in earlier or (len(heads) > 1 and heads[0] == heads[1]))
        return not (starts_again or _data_start(text.lstrip()))

    def is_valid(self, answer: str) -> bool:
        # JSON lines are no one value.
        return all(block.closed if block.language == "json" else block.is_sound for block in blocks(answer))

    def end_in(self, answer: str) -> int | None:
        """Returns the place in the answer from which it goes on from these rows, whatever its spacing."""
        ours = [mark[0] for mark in _ink(self.text)]
        theirs = list(islice(_ink(answer), len(ours)))
        if not ours or [mark[0] for mark in theirs] != ours:
            return None
        end, space = theirs[-1].end(), self.text[len(self.text.rstrip()) :]
        rest, line_end, _ = answer[end:].partition("\n")
        if "\n" not in space or answer.startswith(space, end):
            return end + len(space) * answer.startswith(space, end)
        return None if rest.strip() else end + len(rest + line_end)


GoodRecords = GoodJson | GoodRows


def of_answer(text: str, wanted: Json | None, *, json_mode: bool) -> GoodRecords:
    """Returns the records in the good part of an answer."""
    is_alone = json_mode and text.lstrip().startswith(("{", "[", '"'))
    value = text.lstrip() if is_alone else _open_value(text)
    # A literal of Python or JavaScript opens as JSON does.
    is_json = value and (json_mode or schema.partial(value) is not None)
    return GoodJson(value, wanted if json_mode else None, is_alone) if is_json else GoodRows(text)


@dataclass(frozen=True, slots=True)
class GoodCall:
    """Holds a call's arguments up to their loop, which may be inside the text of a file."""

    name: str
    arguments: str
    schema: Json | None
    in_records: bool
    is_forced: bool
    """Otherwise the model is free to take another way, in which it has no such records."""

    def is_kept_by(self, calls: Sequence[Call]) -> bool:
        """Tells whether a retry with these calls may take this one's place."""
        own = [call for call in calls if call.name == self.name]
        return not own or any(map(self._is_kept_by, own))

    def _is_kept_by(self, call: Call) -> bool:
        if not self.arguments.lstrip().startswith("{"):  # A custom tool takes plain text.
            rows = GoodRows(self.arguments)
            return rows.begin(call.arguments) or not (self.is_forced or rows.are_in(call.arguments))
        whole = GoodJson(self.arguments.rstrip().removesuffix(","), self.schema, is_alone=True)
        records: GoodRecords = whole
        text = call.arguments
        in_string = not all(token[1] for token in _TOKEN.finditer(self.arguments) if token[0][0] == '"')
        if in_string and self.in_records:
            records = of_answer(_longest_string(self.arguments), None, json_mode=False)
            text = _longest_string(text)
        if not (self.is_forced or records.are_in(text)):
            return True
        return records.begin(text) and whole.is_valid(call.arguments)


def ends_in_json(text: str) -> bool:
    return bool(_open_value(text))


def _opening(line: str) -> str:
    return next(_LINE_OPENING.finditer(line))[0]


def _longest_string(arguments: str) -> str:
    strings = [token[0] for token in _TOKEN.finditer(arguments) if token[0][0] == '"']
    return schema.partial_string(max(strings, key=len, default=""))


def _open_value(text: str) -> str:
    block = open_block(text)
    inner = block and (block if block.kind == "value" else open_block(block.body))
    return inner.text.lstrip() if inner and inner.kind == "value" else ""


def _value_in(answer: str) -> tuple[int, str]:
    """Returns the answer's longest JSON value and its offset, since words or a fence may stand around it."""
    found = [(0, "")]
    for block in blocks(answer):
        if opening := _OPENING.search(block.text) if block.kind in ("value", "fence") else None:
            inner = next(blocks(block.text[opening.start() :]), None)
            found.append(
                (block.start + opening.start(), inner.text if inner else block.text[opening.start() :])
            )
    bare = answer.lstrip()
    start, value = max(found, key=lambda each: len(each[1]))
    return (start, value) if value else (len(answer) - len(bare), bare)


def _complete_items(value: Any, path: Path, depth: int) -> Iterator[tuple[Path, list[Any]]]:
    """`depth` counts the containers that are open from this one inwards, each the last in the one before."""
    if isinstance(value, dict):
        for place, (name, inner) in enumerate(value.items(), 1):
            yield from _complete_items(inner, (*path, name), depth - 1 if place == len(value) else 0)
    elif isinstance(value, list) and value:
        if complete := value[:-1] if depth > 1 else value:
            yield path, complete
        if depth > 1:
            yield from _complete_items(value[-1], (*path, len(value) - 1), depth - 1)


def _at(value: Any, path: Path) -> list[Any] | None:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value if isinstance(value, list) else None


def _outline(value: Any) -> Any:
    """Returns the keys and the arrays of a value, without the other text that two attempts may word apart."""
    if isinstance(value, dict):
        return {name: _outline(inner) for name, inner in value.items()}
    return value if isinstance(value, list) else None


def _data_start(text: str) -> int:
    """Returns the offset of the first line of data, or 0 if there is none."""
    start = 0
    for line in text.splitlines(keepends=True):
        if is_row(line) or opens_data(line) or is_field(line):
            return start
        start += len(line)
    return 0


def _ink(text: str) -> Iterator[re.Match[str]]:
    """Yields each character of the data that counts."""
    return (mark for mark in _INK.finditer(text, _data_start(text)) if mark[1])


def _lines(text: str, space: str = "") -> list[str]:
    """Returns the lines of data, with `space` between their words."""
    return [space.join(line.split()) for line in text[_data_start(text) :].splitlines() if line.strip()]
