"""Tells data from other text: items of JSON, rows of a table or CSV, and base64.

All of it goes by shape, so that it works on a stretch that begins and ends anywhere.
"""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import accumulate

_STRINGS = {quote: re.compile(rf"{quote}(?:[^{quote}\\]++|\\.)*+{quote}?", re.DOTALL) for quote in "\"'"}
_NOT_JSON = re.compile(r"[^\s\d_,:\[\]{}.+eE-]+")
_LITERALS = re.compile(r"[tT]rue|[fF]alse|null|None|NaN")
_EDGE = 8
"""A literal may be cut off at either end of a stretch, within this many characters."""
_MARK = re.compile(r"[\[{]|[\]}](?:\s*\n(?=[\[{]))?|,\s*")
_HTML_ROW = re.compile(r"</tr>\s*")
_QUOTED_CELL = re.compile(r'"[^"]*"')
_DELIMITER = re.compile(r"[,;|\t]")
_OPENING = re.compile(r"^[ \t]*+(?:[{\[]|<table|<tr)", re.MULTILINE)
_BARE_DELIMITER = re.compile(r"[,;|](?! )|\t")
_DEEPEST = 8
_CELL = re.compile(r'"?\w[^.!?。]{0,40}')
_ROW_SHARE = 0.75
_KEYED = re.compile(
    r"""^\W*+[^\W\d][\w-]++(?: [\w-]++){0,2}["'*]*+(?::[ *]*+[^\s:*]| ?= ?(?:["'\d\[{-]|true|false))""",
    re.IGNORECASE,
)
_VALUES = re.compile(
    r"^\s*+[-*+] \S"  # An item of a list
    r"""|[^<>\s]</\w|\w=["'][^<>]*+>"""  # An element with a value
    r"""|(?:["'\d]|true|false|null|none) ?[)}\]]++(?:;|,\s*+(?:$|\w*+[({]))"""  # The last of a tuple's values
    r"| & .*\\\\",  # A row of cells
    re.IGNORECASE,
)
_SENTENCE_END = tuple(".!?。！？")
_SENTENCE_BREAK = re.compile(r"[.!?] |[。！？]")
_ENCLOSED = re.compile(r"\([^()]*+\)|\{[^{}]*+\}|\[[^\[\]]*+\]|<[^<>]*+>(?:[^<>]*+</[^<>]*+>)?")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/_-]++(?:\r?\n)?)++")
_LEAST_BASE64, _BASE64_LINE = 16, 60


def record_starts(text: str) -> list[int]:
    """Returns where each of the outermost records begins, or nothing if the text is not records."""
    starts = _row_starts(text) or _item_starts(text) or [row.end() for row in _HTML_ROW.finditer(text)]
    return starts if len(starts) > 1 else []


def cell_starts(text: str) -> list[int]:
    """Returns where each line begins, if they may be the rows of CSV with one column."""
    *lines, _ = text.split("\n")
    are_cells = len(lines) > 2 and all(_CELL.fullmatch(line) for line in lines[1:])
    return list(accumulate(len(line) + 1 for line in lines)) if are_cells else []


def is_row(line: str) -> bool:
    """Tells whether a line looks like one of a table or of CSV, and not like a sentence or code."""
    if not _DELIMITER.search(line):
        return False
    line = line.rstrip()
    if line.lstrip().startswith("|"):
        return (
            line.endswith("|")
            if any(map(str.isalnum, line))
            else line.startswith("|") and line.count("|") > 2
        )
    is_code = (
        line.count("(") > line.count(" (") or line.endswith(("{", ":")) or line.count("=") > line.count(",")
    )
    if line[:1].isspace() or is_code:
        return False
    cells = _QUOTED_CELL.sub("0", line)
    delimiters = len(_BARE_DELIMITER.findall(cells, 0, len(cells) - 1)) + cells.count(" | ")
    return delimiters > (", " in cells or line.endswith((".", "!", "?", "。")))


def is_field(line: str) -> bool:
    """Tells whether a line gives values, in whatever syntax, and is no sentence or heading."""
    is_text = _is_sentence(line) or line.rstrip().endswith((":", "{"))
    return not is_text and bool(_KEYED.match(line) or _VALUES.search(line))


def are_fields(lines: list[str]) -> bool:
    """Tells whether at least half of these lines give values, and any sentence among them has a key."""
    others = [line for line in lines if not is_field(line)]
    worded = sum(len(line.split()) > 1 for line in others)  # A tag or a bracket alone counts neither way.
    has_prose = any(_is_sentence(line) and not _KEYED.match(line) for line in others)
    return len(lines) - len(others) >= max(worded, 1) and not has_prose


def are_inline_fields(piece: str) -> bool:
    """Tells whether a piece of a long line gives values, with no sentence outside its brackets and tags."""
    if not _VALUES.search(piece):
        return False
    for _ in range(_DEEPEST):
        piece, enclosed = _ENCLOSED.subn(lambda part: "_" * len(part[0]), piece)
        if not enclosed:
            break
    # Either end of the piece may be inside a value, and the line repeats, so its middle stands for all of it.
    return not _SENTENCE_BREAK.search(piece, len(piece) // 3, len(piece) * 2 // 3 + 1)


def opens_data(lines: str) -> bool:
    """Tells whether one of these lines begins as JSON or an HTML table does."""
    return bool(_OPENING.search(lines))


def is_base64(text: str) -> bool:
    """Tells whether the text may be base64, whose letters are capitals more often than a name's."""
    if not _BASE64.fullmatch(text.lstrip("\r\n")) or text.count("\n") > len(text) / _BASE64_LINE + 1:
        return False
    return sum(map(str.islower, text)) < 2 * (sum(map(str.isupper, text)) + text.count("/"))


def ends_in_base64(text: str) -> bool:
    """Tells whether the text ends in enough base64 that is no mere run of one letter."""
    lead = _BASE64.match(text[::-1].replace("\n\r", "\n").lstrip("\n"))
    return bool(lead and len(lead[0]) >= _LEAST_BASE64 and is_base64(lead[0]) and not lead[0].isupper())


def _is_sentence(line: str) -> bool:
    return line.rstrip(" \r\n*").endswith(_SENTENCE_END)


def _item_starts(text: str) -> list[int]:
    """The text may begin inside a string, and a model may write a list as Python does."""
    for quote, string in _STRINGS.items() if "," in text or "}" in text else ():
        for skipped in (0, text.find(quote) + 1) if quote in text else (0,):
            bare = "_" * skipped + string.sub(lambda found: "_" * len(found[0]), text[skipped:])
            is_json = not _NOT_JSON.search(_LITERALS.sub("0", bare)[_EDGE:-_EDGE])
            if is_json and (starts := _outermost(bare)):
                return starts
    return []


def _outermost(bare: str) -> list[int]:
    """Takes JSON without its strings. Values that are each on a line of their own need no comma."""
    depth, starts = 0, defaultdict[int, list[int]](list)
    for mark in _MARK.finditer(bare):
        first = mark[0][0]
        depth += (first in "[{") - (first in "]}")
        if first == "," or mark[0][-1] == "\n":
            starts[depth].append(mark.end())
    if len(starts) > _DEEPEST:
        return []  # It only nests deeper.
    return next((starts[depth] for depth in sorted(starts) if len(starts[depth]) > 1), [])


def _row_starts(text: str) -> list[int]:
    """A heading between two tables counts as a row."""
    *lines, _ = text.split("\n")
    ends = list(accumulate(len(line) + 1 for line in lines))
    spare = (1 - _ROW_SHARE) * (ends[-1] - ends[0]) if ends else 0
    others = accumulate(0 if is_row(line) else len(line) + 1 for line in lines[1:])
    return ends if spare and all(size <= spare for size in others) else []
