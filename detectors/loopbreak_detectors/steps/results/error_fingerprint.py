"""Fingerprints of build, lint and test errors, in any language."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.results.parse import output_of
from loopbreak_detectors.steps.results.volatile import MASK, mask
from loopbreak_detectors.steps.text import clip, digest, ends, folded, without_digits
from loopbreak_detectors.vocabulary import has_any_part

_PLACE = re.compile(
    r"(?<![\w./\\-])((?:[A-Za-z]:)?[\w./\\@~-]{1,200}+)(?::\d+(?::\d+)?|\(\d+, ?\d+\)|:\[\d+,\d+\]"
    rf"|\", line (?:\d+|{MASK}))"
)
_POSITION = re.compile(r"[(\[]\d+[,:] ?\d+[)\]]|\b(?:[Ll]ine|Ln|[Cc]ol(?:umn)?)\"?:? \d+")
_CODE_FRAME = re.compile(r"\s{0,12}(?:>? {0,8}\d{0,7} {0,3}[|│]|at \S|> )|[\W_]*$")
_TELLS = re.compile(
    r"error|fail|exception|panic|fatal|assert|undefined|cannot|not found|\b[A-Z]{1,4}\d{3,5}\b", re.I
)
_NO_PROBLEMS = re.compile(
    r"\b(?:no|0|zero|without) (?:\w+ )?(?:errors?|failures?|failed|diagnostics|problems|issues)\b"
    r"|\b(?:errors?|failures?|failed)\W{1,3}(?:0\b|\])",
    re.I,
)
# Few lines match those patterns, and these parts of them are much cheaper to search for.
_PLACE_SIGN = re.compile(r":[\d\[]|\(\d|\", line ")
_POSITION_SIGN = re.compile(r"\(\d|\[\d| \d")
_TELLING = (
    *("error", "fail", "exception", "panic", "fatal", "assert", "undefined", "cannot", "not found"),
    *("diagnostics", "problems", "issues"),
)
_CODE_SIGN = re.compile(r"\d\d\d(?<=[a-z]...)")


@dataclass(frozen=True, slots=True)
class Fault:
    key: str
    """Equal for the same errors, in any order, file or line, however long the run took."""
    located: str
    """Equal only if the files are the same too."""
    files: tuple[str, ...]
    quote: str
    """The first few error lines."""
    errors: int
    """This many lines speak of an error."""
    last: str
    """The last error line, or else the last line."""
    lines: frozenset[int]
    """A hash of each line without its numbers."""


def fault_of(message: Message) -> Fault:
    """The fingerprint of this result, taken as the output of a failed check."""
    found: Fault | None = message.memo.get("fault")
    if found is None:
        found = message.memo["fault"] = _read(output_of(message).text)
    return found


def _read(text: str) -> Fault:
    lines: list[str] = []
    told: list[str] = []
    files: dict[str, None] = {}
    quoted_source = False
    for line in mask(ends(text, 30_000), failed=True).splitlines():
        if quoted_source and line.startswith("    "):  # The source line under a Python frame.
            continue
        quoted_source = line.startswith('  File "')
        plain, lowered = line, folded(line)
        if _PLACE_SIGN.search(line):
            files.update((name, None) for name in _PLACE.findall(line) if not name.isdigit())
            plain = _PLACE.sub("", line)
        if _CODE_FRAME.match(line) or ("warning" in lowered and "error" not in lowered):
            continue
        if _POSITION_SIGN.search(plain):
            plain = _POSITION.sub("", plain)
        if plain := " ".join(plain.strip("=-_>^~ \t").split()):
            lines.append(plain)
        may_tell = has_any_part(lowered, _TELLING) or _CODE_SIGN.search(lowered)
        if may_tell and _TELLS.search(_NO_PROBLEMS.sub("", line)):
            told.append(line)
    key = digest(*sorted(lines))
    quote = " | ".join(clip(line.replace(MASK, "…"), 160) for line in list(dict.fromkeys(told or lines))[:3])
    last = clip(_POSITION.sub("", (told or lines or [""])[-1]).replace(MASK, "…"), 160)
    forms = frozenset(hash(without_digits(line)) for line in lines)
    return Fault(key, digest(key, *sorted(files)), tuple(files)[:20], quote, len(told), last, forms)
