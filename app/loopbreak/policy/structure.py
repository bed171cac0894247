"""The parts of an answer that programs parse: code fences, JSON values, tags, edit blocks and bare code."""

from __future__ import annotations

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.parsers import expat

Kind = Literal["fence", "value", "tag", "edit", "code"]

_VOID = "area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr"
_EDIT_START = r"(?:<{5,9}|-{5,9}) SEARCH|\*\*\* Begin Patch"
_EDIT_END = r"(?:>{5,9}|\+{5,9}) REPLACE|\*\*\* End Patch"
_JSON_START = r'\{\s*+(?:"|\Z)|\[\s*+(?:["{\[]|\Z)|\[\s*+-?[\d.]++\s*+,'
_OPENER = re.compile(
    r"(?P<fence>^[ \t]*+(?:`{3,}+[^`\n]*+|~{3,}+\w*+)$|(?<=[:.] )```\w++\r?$)"
    rf"|(?P<edit>^(?:{_EDIT_START}))"
    rf"|(?P<tag>(?:^[ \t]*+|(?<=[:.] ))<(?!(?:{_VOID})\b)[A-Za-z_][\w:.-]*+(?:[\s>=]|\Z))"
    rf"|(?P<value>(?:^[ \t]*+|(?<=[:=] ))(?:{_JSON_START})|\{{[ \t]*+\r?$)",
    re.MULTILINE,
)
_BARE_CODE = re.compile(
    r"\s*+(?:(?:async )?def \w+\(|class \w+[(:]|import [\w.]+(?: as \w+)?\r?\n|from [\w.]+ import |#!/)"
)
_FENCE_MARK = re.compile(r"(`{3,}+|~{3,}+)([^`\n]*+)$", re.MULTILINE)
_TAG = re.compile(r"<(/?)([A-Za-z_][\w:.-]*+)([^<>]*+)>")
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
_EDIT_MARK = re.compile(rf"({_EDIT_START})|^({_EDIT_END})", re.MULTILINE)
_LONGEST_CODE = 200_000


@dataclass(frozen=True, slots=True)
class Structure:
    kind: Kind
    text: str
    """From its opening to its end, or to the end of the answer."""
    start: int
    closed: bool
    """Bare code has no closing mark, and is never closed."""
    broken: bool = False
    """It was opened a second time inside itself, which no later text can mend."""

    @property
    def closer(self) -> str:
        """What closes it, if it is an open fence."""
        mark = _FENCE_MARK.search(self.text) if self.kind == "fence" and not self.closed else None
        return ("" if self.text.endswith("\n") else "\n") + mark[1] if mark else ""

    @property
    def body(self) -> str:
        """A fence's code, or else all of it."""
        if self.kind != "fence":
            return self.text
        inner = self.text.partition("\n")[2]
        return inner.rstrip().rstrip("`~") if self.closed else inner

    @property
    def language(self) -> str:
        """By its label or its first characters."""
        label = self.text.partition("\n")[0].strip(" \t\r`~").lower() if self.kind == "fence" else ""
        body = self.body.lstrip()
        if label or self.kind == "edit":
            return label
        if re.match(_JSON_START, body):
            return "json"
        return "xml" if body.startswith(("<svg", "<?xml")) else "python" if self.kind == "code" else ""

    @property
    def is_sound(self) -> bool:
        """Whether it is complete, and parses if it is in a language that we can check."""
        if self.broken or not (self.closed or self.kind == "code"):
            return False
        if marks := [bool(start) for start, _ in _EDIT_MARK.findall(self.text)]:
            return marks == [True, False] * (len(marks) // 2)  # The code in an edit is a fragment.
        parse = _PARSERS.get(self.language)
        try:
            if parse and not self.body.lstrip().startswith((">>>", "#!/bin")):
                parse(self.body)
        except (ValueError, SyntaxError, RecursionError, MemoryError, expat.ExpatError):
            return False
        return True


def blocks(text: str) -> Iterator[Structure]:
    """Those that stand in no other. Only the last can be open."""
    if _BARE_CODE.match(text) and not _FENCE_MARK.search(text):
        yield Structure("code", text, 0, closed=False)
        return
    at = 0
    while opener := _OPENER.search(text, at):
        kind, scan = _SCANNERS[opener.lastgroup or ""]
        end, broken = scan(text, opener.start())
        yield Structure(kind, text[opener.start() : end or None], opener.start(), bool(end), broken)
        if not end:
            return
        at = end


def open_block(text: str) -> Structure | None:
    """The one that the text ends inside."""
    return next((block for block in blocks(text) if not block.closed), None)


def finished_blocks(text: str, stops: Sequence[str]) -> list[Structure]:
    """The blocks of a reply that ended by itself. A stop sequence may be the closing mark that it lacks."""
    found = list(blocks(text))
    if found and not found[-1].closed:
        for stop in stops:
            if (ended := list(blocks(text + stop))) and ended[-1].closed:
                return ended
    return found


def stands_alone(lines: str) -> bool:
    """Whether these are whole lines that close all that they open, so that any others may follow."""
    tags = sum(-1 if tag[1] else not tag[3].endswith("/") for tag in _TAG.finditer(lines))
    paired = all(lines.count(opener) == lines.count(closer) for opener, closer in ("()", "[]", "{}"))
    marks = (
        _FENCE_MARK.search(lines) or _EDIT_MARK.search(lines) or re.search("^={5,9}$", lines, re.MULTILINE)
    )
    whole = lines.endswith("\n") and not lines.rstrip().endswith((":", "\\"))
    return whole and paired and not (tags or marks or lines.count('"') % 2)


def _scan_fence(text: str, start: int) -> tuple[int, bool]:
    marks, broken = _FENCE_MARK.finditer(text, start), False
    first = next(marks)
    for mark in marks:
        if mark[1].startswith(first[1]):
            if not mark[2].strip():
                return mark.end(), broken
            # A fence may quote another, but a label that we have seen is the answer beginning again.
            broken = broken or mark[2].strip().isalnum()
    return 0, broken


def _scan_tag(text: str, start: int) -> tuple[int, bool]:
    """Goes by the outer tag alone, as the text of a tool call may hold any other."""
    name, depth = re.split(r"[\s>=]", text[start : start + 200].lstrip())[0][1:], 0
    for tag in _TAG.finditer(text, start):
        if tag[2] == name:
            depth += -1 if tag[1] else not tag[3].endswith("/")
            if depth <= 0:
                return tag.end(), False
    return 0, False


def _scan_value(text: str, start: int) -> tuple[int, bool]:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        if token[0][0] != '"':
            depth += 1 if token[0] in "{[" else -1
            if not depth:
                return token.end(), False
    return 0, False


def _scan_edit(text: str, start: int) -> tuple[int, bool]:
    for count, mark in enumerate(_EDIT_MARK.finditer(text, start)):
        if mark[2]:
            return mark.end(), count > 1
    return 0, len(_EDIT_MARK.findall(text, start)) > 1


def _parse_python(code: str) -> None:
    if len(code) <= _LONGEST_CODE:
        with warnings.catch_warnings(action="ignore"):  # They would put the model's text in our log.
            ast.parse(textwrap.dedent(code))


def _parse_xml(document: str) -> None:
    if "<!ENTITY" not in document:
        expat.ParserCreate().Parse(document.strip(), True)


_SCANNERS: dict[str, tuple[Kind, Callable[[str, int], tuple[int, bool]]]] = {
    "fence": ("fence", _scan_fence),
    "tag": ("tag", _scan_tag),
    "value": ("value", _scan_value),
    "edit": ("edit", _scan_edit),
}
"""Each gives where its block ends, or 0, and whether it is broken."""
_PARSERS: dict[str, Callable[[str], object]] = {
    "json": json.loads,
    "python": _parse_python,
    "py": _parse_python,
    "xml": _parse_xml,
    "svg": _parse_xml,
}
