"""Hide what changes from run to run in a tool's output. Counts, sizes and percentages stay."""

from __future__ import annotations

import re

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
    "/tmp/": r"(?:tmp\w{6,10}|pytest-of-\w{1,32}/pytest-\d+)",
    "(node:": r"\d+",
    "ou have ": r"\d+ (?:turn|step|iteration)s? (?:left|remaining)",
}
_RETRY_NOISE = {
    "ttempt": r" ?#?\d+",
    "etry": r" ?#?\d+",
    "hread": r" ?#?\d+",
    "req_": r"\w{6,40}",
}
_UUID = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PATTERNS = {start: re.compile(re.escape(start) + rest) for start, rest in (_NOISE | _RETRY_NOISE).items()}


def mask(text: str, *, failed: bool = False) -> str:
    """Masks times, durations, and process, chunk and request ids. In a failure, attempts and UUIDs too."""
    if len(text) > _MASKED:  # Only the first and last lines: their length varies, their number does not.
        start = sum(len(line) + 1 for line in text[:4000].split("\n")[:-1][:10])
        stop = len(text) - sum(len(line) + 1 for line in text[-4000:].split("\n")[1:][-10:])
        return mask(text[:start], failed=failed) + text[start:stop] + mask(text[stop:], failed=failed)
    text = _LATER_PARTS.sub(MASK, _TIMES.sub(MASK, text))
    for literal in _PATTERNS if failed else _NOISE:
        if literal in text:
            text = _PATTERNS[literal].sub(literal + MASK, text)
    return _UUID.sub(MASK, text) if failed else text
