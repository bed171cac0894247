"""Telling a file's format from its content, and splitting it into JSON records or one text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, takewhile
from typing import Any

from pydantic_core import from_json

from loopbreak.cli.offline.files import File, Line, whole
from loopbreak.cli.offline.model import Problem, SavedConversation, refusal
from loopbreak.cli.offline.records import AS_TEXT, DONE, JsonRecord, conversations, is_known, is_log, reply_of
from loopbreak.cli.offline.unread import mentions_calls
from loopbreak_detectors import Message
from loopbreak_detectors.detection import Channel

SUFFIXES = (".json", ".jsonl", ".ndjson", ".sse")
"""A file with one of these is never plain text, however broken it is."""
_JSON_START = re.compile(r"[\s\x1e]*(?:\[\s*)*(?:\{\s*(?:[\"}]|$)|\[\s*$)")
_GLUED_BANNER = re.compile(r"^Exporting session: \w+(?=\{)")
"""Some versions of opencode print no line end after it."""
_SPEAKER = re.compile(r'"role"\s*:\s*"assistant"')
_OTHER_DATA = {
    "XML": re.compile(r"<\?xml "),
    "a conversation in YAML": re.compile(r"(?:- )?\w+:.*\n(?s:.*)^(?:- )?role: [\"']?assistant\b", re.M),
    "a conversation in Python's notation": re.compile(r"\[?\{'(?s:.*)'role': 'assistant'"),
    "a table of messages": re.compile(
        r"(?=.*\b(?:role|prompt|response|completion|messages|output)\b)(?:\"?[\w.]*\"?[,;\t])+\"?[\w.]+\"?\n",
        re.I,
    ),
}
_PADDING = "\x1a\x1e \t\r\n"
_SSE_START = re.compile(r"(data|event|id|retry)?:|HTTP/\d")
_SSE_DATA = re.compile(r"data:\s*\{")
_SSE_OTHER = re.compile(r"[\w-]*:|HTTP/\d")
_VALUE_START = re.compile(r"\S")
_SNIFFED = 200
_Records = Iterable[JsonRecord | Problem]


def read(
    file: File, lines: Iterator[Line], channel: Channel | None, prompt: str
) -> Iterator[SavedConversation | Problem]:
    """All that a file holds. Raises OSError or UnicodeError.

    `channel` and `prompt` are for text that does not give its own. With a `channel`, the user says that the
    file is a model's text, so it is not refused for looking like data.
    """
    if file.is_tool_output:
        yield Problem(0, "is a tool's output", foreign=True)
        return
    if not (first := next(lines, None)):
        yield Problem(0, "is empty", foreign=True)
        return
    damage: list[OSError] = []
    found = _split(file, chain([first], _until_damage(lines, damage)), is_text=bool(channel))
    if not isinstance(found, str):
        yield from conversations(found, file.path, channel or "content", prompt)
    elif not damage:
        yield _plain(found, channel or "content", prompt)
    if damage:
        raise damage[0]


def _until_damage(lines: Iterator[Line], damage: list[OSError]) -> Iterator[Line]:
    """A log that was packed while its agent ran may end in the middle. What came before is still judged."""
    try:
        yield from lines
    except OSError as error:
        damage.append(error)


def _split(file: File, lines: Iterator[Line], *, is_text: bool) -> _Records | str:
    """Returns a file's JSON records, or why it is refused, or else its plain text."""
    head = _head(lines)
    filled = [line.strip(_PADDING) for _, line in head if _has_data(line)]
    named = file.suffix in SUFFIXES
    comments = len(list(takewhile(lambda line: not _has_data(line[1]), head)))
    if not named and _is_binary("".join(filled)):
        return [Problem(0, "holds binary data, not text", foreign=True)]
    is_sse = any(map(_SSE_DATA.match, filled)) and _SSE_START.match(filled[0])
    if is_sse or (file.suffix == ".sse" and not any(map(_JSON_START.match, filled[:1]))):
        return _sse(chain(head[comments:], lines))
    other = next((name for name, shape in _OTHER_DATA.items() if shape.match("\n".join(filled))), "")
    if other and not is_text:
        return [Problem(0, f"{refusal(0, other).message}. {AS_TEXT}")]
    starts = (at for at in range(comments, len(head)) if _JSON_START.match(head[at][1]))
    start = next(starts, comments if named else None)
    banner = [line for line in head[comments:start] if _has_data(line[1])]
    # JSON in a fence is quoted in a text, unless it is a log and all that there is.
    is_fenced = not named and any("```" in line for _, line in banner)
    if start is None or (is_fenced and len(banner) > 1):
        return whole(chain(head, lines))
    is_text |= is_fenced
    known = is_log if banner else is_known
    if any(isinstance(_parsed(line.strip(_PADDING)), dict) for _, line in head[start : start + 1]):
        values = [value for line in filled if isinstance(value := _parsed(line), dict)]
        is_data = 2 * len(values) > len(filled) or any(map(_SPEAKER.search, filled))
        is_data |= len(banner) + len(values) == len(filled) and mentions_calls(values)
        is_json = named or any(map(known, values)) or (is_data and not is_text)
        return _json_lines(chain(head[comments:], lines)) if is_json else whole(chain(head, lines))
    body = whole(chain(head[start:], lines))
    records = list(_json("\n" * start + body))
    values = [each.value for each in records if isinstance(each, JsonRecord)]
    # Broken JSON may be a reply that ran away, but also a log that was cut off, which as text looks healthy.
    is_bare = "{" in body and not any(isinstance(each, Problem) and each.prose for each in records)
    first = _first_value(body)
    starts_a_log = first is not None and (is_log(first) or bool(_SPEAKER.search(body)))
    is_data = starts_a_log or (is_bare and (not banner or mentions_calls(values or [first])))
    is_json = named or any(map(known, values)) or (is_data and not is_text)
    return chain(_json_lines(banner), records) if is_json else whole(head[:start]) + body


def _head(lines: Iterator[Line]) -> list[Line]:
    """Returns the lines that tell the format."""
    head: list[Line] = []
    filled = 0
    for number, line in lines:
        head.append((number, _GLUED_BANNER.sub("", line) if not filled else line))
        filled += _has_data(line)
        if filled >= _SNIFFED or len(head) >= 100 * _SNIFFED or len(line) > 1 << 20:
            break
    return head


def _has_data(line: str) -> bool:
    """Exports often start with a comment."""
    return bool(line.strip()) and not line.lstrip().startswith(("#", "//", "--", ";"))


def _first_value(text: str) -> Any:
    """Returns the JSON value that a text starts with, although it may be cut off, or else None."""
    try:
        return from_json(text[: 1 << 20].rstrip().encode(errors="replace"), allow_partial=True)
    except ValueError:
        return None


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
        return replace(_problem(number, error), prose=not (text.startswith("{") or '"type":' in text))


def _problem(number: int, error: ValueError | RecursionError) -> Problem:
    if isinstance(error, json.JSONDecodeError):
        return Problem(number, f"is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
    return Problem(number, "is nested too deep" if isinstance(error, RecursionError) else str(error))


def _json_lines(lines: Iterable[Line]) -> Iterator[JsonRecord | Problem]:
    return (_record(number, text) for number, line in lines if (text := line.strip().strip(_PADDING)))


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
        problem = _problem(getattr(error, "lineno", line), error)
        if records:
            yield replace(problem, prose=getattr(error, "pos", None) == seen)
        else:
            yield replace(problem, message=f"{problem.message}. {AS_TEXT}")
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
