"""Telling a file's format from its content, and splitting it into JSON records or one text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, takewhile
from typing import Any

from loopbreak.cli.offline.files import File, Line, whole
from loopbreak.cli.offline.model import Problem, SavedConversation
from loopbreak.cli.offline.records import DONE, JsonRecord, conversations, is_known, reply_of
from loopbreak_detectors import Message
from loopbreak_detectors.detection import Channel

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*_JSON_SUFFIXES, ".sse")
"""A file with one of these is meant for us, whatever it holds."""
_SSE_START = re.compile(r"(data|event|id|retry)?:|HTTP/\d")
_SSE_DATA = re.compile(r"data:\s*\{")
_SSE_OTHER = re.compile(r"[\w-]*:|HTTP/\d")
_VALUE_START = re.compile(r"\S")
_SNIFFED = 60


def read(
    file: File, lines: Iterator[Line], channel: Channel, prompt: str
) -> Iterator[SavedConversation | Problem]:
    """All that a file holds. `channel` and `prompt` are for text that does not give its own."""
    if file.is_tool_output:
        yield Problem(0, "is a tool's output", foreign=True)
        return
    head: list[Line] = []
    filled: list[str] = []
    for line in lines:
        head.append(line)
        filled += [line[1].strip()] if line[1].strip() else []
        if len(filled) >= _SNIFFED or len(head) >= 100 * _SNIFFED or len(line[1]) > 1 << 20:
            break
    first = next(filter(_has_data, filled), "")
    comments = list(takewhile(lambda line: not _has_data(line[1]), head))
    lines = chain(((number, "\n") for number, _ in comments), head[len(comments) :], lines)
    records: Iterable[JsonRecord | Problem]
    if file.suffix not in _JSON_SUFFIXES and _is_binary("".join(filled)):
        yield Problem(0, "holds binary data, not text", foreign=True)
        return
    if file.suffix == ".sse" or (_SSE_START.match(first) and any(map(_SSE_DATA.match, filled))):
        records = _sse(lines)
    elif file.suffix in _JSON_SUFFIXES and isinstance(_parsed(first), dict):
        records = _json_lines(lines)
    elif file.suffix in _JSON_SUFFIXES:
        records = _json(whole(lines))
    elif first.startswith("{") and first.endswith("}") and any(is_known(_parsed(each)) for each in filled):
        records = _json_lines(lines)
    else:
        text = whole(lines)
        records = list(_json(text)) if first.startswith(("{", "[")) else []
        if not any(isinstance(each, JsonRecord) and is_known(each.value) for each in records):
            yield _plain(whole(comments) + text[len(comments) :], channel, prompt)
            return
    yield from conversations(records, file.path, channel, prompt)


def _has_data(line: str) -> bool:
    """Exports often start with a comment."""
    return bool(line.strip()) and not line.lstrip().startswith(("#", "//", "--", ";"))


def _is_binary(start: str) -> bool:
    """A log may have a few zero bytes, from a crash."""
    return 20 * start.count("\0") > len(start)


def _plain(text: str, channel: Channel, prompt: str) -> SavedConversation:
    text = text.replace("\0", "")
    return SavedConversation([Message("user", prompt), reply_of(text, channel)], [1, 1], plain=text)


def _parsed(text: str) -> Any:
    record = _record(0, text)
    return record.value if isinstance(record, JsonRecord) else None


def _record(number: int, text: str) -> JsonRecord | Problem:
    if "\0" in text:
        return Problem(number, "holds binary data, not text")
    try:
        return JsonRecord(number, json.loads(text, strict=False))
    except (ValueError, RecursionError) as error:
        return _problem(number, error)


def _problem(number: int, error: ValueError | RecursionError) -> Problem:
    if isinstance(error, json.JSONDecodeError):
        return Problem(number, f"is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
    return Problem(number, "is nested too deep" if isinstance(error, RecursionError) else str(error))


def _json_lines(lines: Iterable[Line]) -> Iterator[JsonRecord | Problem]:
    return (_record(number, text) for number, line in lines if (text := line.strip().strip("\x1a\x1e")))


def _json(text: str) -> Iterator[JsonRecord | Problem]:
    """One JSON document or several in a row, as jq prints them, or else JSONL with a broken line."""
    records: list[JsonRecord] = []
    decoder, line, seen = json.JSONDecoder(strict=False), 1, 0
    try:
        text, end = text.rstrip("\x1a"), 0
        while start := _VALUE_START.search(text, end):
            line, seen = line + text.count("\n", seen, start.start()), start.start()
            value, end = decoder.raw_decode(text, seen)
            records.append(JsonRecord(line, value))
    except (ValueError, RecursionError) as error:
        lines = text.split("\n")
        if not text.lstrip().startswith("[") and any(is_known(_parsed(x)) for x in lines if x[:1] == "{"):
            yield from _json_lines(enumerate(lines, 1))
            return
        yield from records
        yield _problem(getattr(error, "lineno", line), error)
    else:
        yield from records


def _sse(lines: Iterable[Line]) -> Iterator[JsonRecord | Problem]:
    """Each event's data. Blank lines between events may be missing, as they are after `grep data:`."""
    stripped = ((number, line.strip()) for number, line in lines)
    for is_data, group in groupby(stripped, lambda line: line[1].startswith("data:")):
        if not is_data:
            odd = (number for number, line in group if line and not _SSE_OTHER.match(line))
            yield from (Problem(number, "is not a line of an SSE event") for number in odd)
            continue
        data = [(number, line[5:].strip()) for number, line in group]
        if len(data) > 1 and isinstance(joined := _record(data[0][0], whole(data)), JsonRecord):
            yield joined
        else:
            yield from (
                JsonRecord(at, DONE) if text == DONE else _record(at, text) for at, text in data if text
            )
