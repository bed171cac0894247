"""Hide what changes from run to run in a tool's output. Counts, sizes and percentages stay."""

from __future__ import annotations

import re
import string

from loopbreak_detectors.steps.text import has_other_digits

MASK = "§"
_MASKED = 100_000
_TIMES = re.compile(
    r"[0-9](?:\d{3}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d{1,9})?"
    r"|\d?:\d\d:\d\d(?:[.,]\d{1,9})?"
    r"|(?<![\w.]\d)\d{0,9}+(?:\.\d{1,20}+)?+ ?"
    r"(?:[mµun]?s|secs?|(?:milli)?seconds?|min(?:ute)?s?|[hm](?= ?\d))(?![a-zA-Z])(?! (?:left|remaining)))"
)
_LATER_PARTS = re.compile(rf"{MASK}(?: ?(?:{MASK}|\d[\d.]{{0,20}}m?s\b))+")
_VALUE = r"\\?[\"']?[:= ]{1,3}\\?[\"']?(?=[\w.-]{0,40}\d|[a-f]{6}\b)[\w.-]{1,64}"
_ID = r"[ _-]?(?:id|Id|ID)" + _VALUE
# Each pattern starts with a literal, often without its first letter, so that it runs only where that occurs.
_NOISE = {
    "pid": _VALUE,
    "PID": _VALUE,
    "rocess": r"(?: id| ID)?" + _VALUE + r"(?![\w.-]| ?(?:of|/))",
    "hunk": _ID,
    "equest": _ID,
    "race": _ID,
    "orrelation": _ID,
    "uration": r"\w{0,8}" + _VALUE,
    "lapsed": r"\w{0,8}" + _VALUE,
    "atency": r"\w{0,3}" + _VALUE,
    "imestamp": _VALUE,
    "wall_time": r"\w{0,8}" + _VALUE,
    "ime_ms": _VALUE,
    "imeMs": _VALUE,
    'took"': _VALUE,
    "okens used": _VALUE,
    "original_token_count": _VALUE,
    " at 0x": r"[0-9a-fA-F]{6,16}(?=>)",
    "/tmp/": r"(?:pytest-of-\w{1,32}/pytest-\d+|(?:tmp|[\w.-]{0,40}[_.-](?=\w{0,9}[\d_A-Z]))\w{6,10}\b)",
    "(node:": r"\d+",
    "ou have ": r"\d+ (?:turn|step|iteration)s? (?:left|remaining)",
}
_RETRY_NOISE = {
    "ttempt": r" ?#?\d+",
    "etry": r" ?#?\d+",
    "hread": r" ?#?\d+",
    "line ": r"\d+",
}
_RECEIPT = 1000
_FRESH_ID = re.compile(
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?!0x)(?=[a-zA-Z]{0,64}+\d{1,64}+[a-zA-Z]|[a-z]{0,64}+[A-Z]{2}[a-z]{1,3}[A-Z])[a-zA-Z\d]{8,64})"
    r"|(?:(?<=[\"_ ]id)|(?<=[a-z]Id))\\?\"?[:=] ?\\?\"?[\w.-]{1,64}"
)
"""A UUID, a jumble of letters and digits, or the value of a field that is called an id."""
_PATTERNS = {start: re.compile(re.escape(start) + rest) for start, rest in (_NOISE | _RETRY_NOISE).items()}

# `_TIMES` and `_FRESH_ID` are slow to search for. So a text is first reduced to the kinds of its characters,
# one byte for each, where what they need is a literal. "?" stands for all that is not ASCII, such as "µ".
_TIME_KINDS = bytes.maketrans(b"0123456789hmnsu?", b"0" * 10 + b"u" * 6)
_ID_KINDS = bytes.maketrans((string.ascii_letters + string.digits).encode(), b"x" * 62)
_LONG_RUN = re.compile(rb"xxxxxxxx+")
_ID_FIELD = re.compile(r"d(?<=[iI]d)(?=[\\\":=])")


def mask(text: str, *, failed: bool = False) -> str:
    """Masks times, durations and process ids; in a short result or a failure, any id; in a failure, lines."""
    if len(text) > _MASKED:  # Only the first and last lines: their length varies, their number does not.
        start = sum(len(line) + 1 for line in text[:4000].split("\n")[:-1][:10])
        stop = len(text) - sum(len(line) + 1 for line in text[-4000:].split("\n")[1:][-10:])
        return mask(text[:start], failed=failed) + text[start:stop] + mask(text[stop:], failed=failed)
    text = _without_times(text)
    if MASK in text:
        text = _LATER_PARTS.sub(MASK, text)
    for literal in _PATTERNS if failed else _NOISE:
        if literal in text:
            text = _PATTERNS[literal].sub(literal + MASK, text)
    return _without_fresh_ids(text) if failed or len(text) <= _RECEIPT else text


def fresh_ids_in(text: str) -> int:
    """Counts the characters that belong to ids."""
    return len(text) - len(_without_fresh_ids(text).replace(MASK, ""))


def _without_times(text: str) -> str:
    """The pattern is tried only on lines with a colon between digits, or the start of a unit after one."""
    if has_other_digits(text):
        return _TIMES.sub(MASK, text)
    kinds = text.encode("ascii", "replace").translate(_TIME_KINDS) + b"\n"
    lines: dict[int, int] = {}
    for sign in (b"0u", b"0 u", b"0:00"):
        stop = 0
        while (at := kinds.find(sign, stop)) >= 0:
            stop = lines[kinds.rfind(b"\n", 0, at) + 1] = kinds.find(b"\n", at)
    kept, position = [], 0
    for start, stop in sorted(lines.items()):
        kept += [text[position:start], _TIMES.sub(MASK, text[start:stop])]
        position = stop
    return "".join([*kept, text[position:]])


def _without_fresh_ids(text: str) -> str:
    """The pattern is tried only where eight letters or digits start, and where the name of an id ends."""
    if has_other_digits(text):
        return _FRESH_ID.sub(MASK, text)
    kinds = text.encode("ascii", "replace").translate(_ID_KINDS)
    starts = [*map(re.Match.start, _LONG_RUN.finditer(kinds)), *map(re.Match.end, _ID_FIELD.finditer(text))]
    kept, position = [], 0
    for start in sorted(starts):
        if start >= position and (found := _FRESH_ID.match(text, start)):
            kept.append(text[position:start])
            position = found.end()
    return MASK.join([*kept, text[position:]])
