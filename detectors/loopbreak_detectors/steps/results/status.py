"""What the words of a result say: that it failed, that it is empty, or that work is still under way."""

from __future__ import annotations

import re

from loopbreak_detectors.steps.text import ends
from loopbreak_detectors.vocabulary import Vocabulary, has_any_part

_ERROR_HINTS = (
    "err",
    "exception",
    "fail",
    "traceback",
    "e   ",
    ", line ",
    "-> ",
    "panic",
    "fatal",
    "***",
    "fault",
    "not found",
    "no such",
    "denied",
    "refused",
    ".go:",
    "severity",
)
"""The pattern is tried only on lines with one of these, since searching for a literal is cheap."""
_ERROR = re.compile(
    r"^(?:Traceback \(most|  File \".*\", line \d|-+> \d)"
    r"|^(?:[\w.]{0,80}(?:Error|Exception)(?::|$)|FAIL(?:ED)?\b|ERROR\b|error\b|E {3})"
    r"|^(?:panic:|fatal:|npm (?:ERR!|error)|make(?:\[\d+\])?: \*\*\*|--- FAIL|BUILD FAIL|Segmentation fault)"
    r"|\b(?:error(?:\[\w+\]| [A-Z]+\d+)?:|[1-9]\d{0,5} (?:failed|failing|errors?)\b|panicked at)"
    r"|command not found|No such file or directory|Permission denied|Connection refused"
    r"|\d:\d+:? +error\b|[sS]everity\W{1,4}(?:[eE]rror|1\b)|^\S{1,200}\.go:\d+:\d+: "
)
_LINT_CODE = re.compile(r":\d+: [A-Z]{1,4}\d{3,4}:? .{0,200}")
_OPENS_BADLY = re.compile(
    r"\W{0,3}(?:\w{0,30}(?:error|exception)\b(?!\.\w| handl|\W{1,3}(?:null|false|none|0|\"[,}]))"
    r"|(?:fatal|failed|failure|invalid)\b(?!\W{1,3}(?:0|false|\]))|traceback \(|tool_use_error>"
    r"|an error occurred|command failed|(?:could ?n[o']t|cannot|unable to) |unknown tool|enoent"
    r"|tool \S{1,64} not found)|\s{0,3}[⚠❌]",
    re.I,
)
_FAILED = re.compile(r"\b(?<!\b0 )(?<!no )(?:failed|failure:|errors?:)(?!\W{1,3}(?:0|false|null|none)\b)")
_NOTHING = re.compile(
    r"\W*+(?:|none|null|no output|\w+ completed with no output|\w+\W+(?<=\[\])"
    r"|(?:found )?(?:no|0) (?:\w+ ){0,2}(?:match|file|result|hit|item|row).{0,100})\W*+",
    re.I,
)


def error_line(text: str) -> str:
    """The first line near either end that a compiler, linter, test runner or shell prints for an error."""
    sample = ends(text, 1500)
    lowered = sample.lower()
    hints = [hint for hint in _ERROR_HINTS if hint in lowered]
    for line, small in zip(sample.split("\n"), lowered.split("\n"), strict=True) if hints else ():
        if has_any_part(small, hints) and _ERROR.search(line):
            return line
    return found[0] if (found := _LINT_CODE.search(sample)) else ""


def opens_badly(text: str) -> bool:
    return bool(_OPENS_BADLY.match(text))


def complains(text: str, known: Vocabulary) -> bool:
    """Whether this is a short result with words of failure somewhere in it."""
    return len(text) <= 400 and (
        bool(_FAILED.search(text.lower())) or known["refusals"].occur_in(text.lower())
    )


def is_empty(text: str) -> bool:
    return len(text) <= 150 and bool(_NOTHING.fullmatch(text))


def is_busy(text: str, known: Vocabulary) -> bool:
    """Whether it says that the work is not finished yet."""
    sample = ends(text, 200).lower()
    return known["busy"].occur_in(sample) or is_still(sample, known, ("still", "status", "state", "phase"))


def is_still(lowered: str, known: Vocabulary, labels: tuple[str, ...] = ("still",)) -> bool:
    """Whether a word such as "pending" follows one of the labels."""
    states = [part for label in labels for part in lowered.split(label)[1:]]
    return any(known["under_way"].begin(part[:40].lstrip("\"\\': =*|\t")) for part in states)


def is_under_way(text: str, known: Vocabulary) -> bool:
    """Whether it has a word such as "pending", which means busy only in answer to a status check."""
    return known["under_way"].occur_in(ends(text, 300).lower())


def is_shortened(text: str, known: Vocabulary) -> bool:
    """Whether it ends in a mark that the client has left out some or all of it."""
    mark = text[-160:].rpartition("\n")[2].lower()
    return known["shortened"].occur_in(mark) and (
        mark.endswith(("]", ">")) or known["result_words"].occur_in(mark)
    )
