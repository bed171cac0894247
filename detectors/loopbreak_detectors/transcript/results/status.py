"""What the words of a result say: that it failed, that it is empty, or that work is still under way."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.transcript.text import ends


@dataclass(frozen=True, slots=True)
class _Sign:
    """A pattern that is tried only on lines with one of its hints, since searching for a literal is cheap."""

    hints: tuple[str, ...]
    pattern: re.Pattern[str]

    def line_in(self, text: str) -> str:
        """The first line that matches, or nothing."""
        lowered = text.lower()
        hints = [hint for hint in self.hints if hint in lowered]
        for line, small in zip(text.split("\n"), lowered.split("\n"), strict=True) if hints else ():
            if any(hint in small for hint in hints) and self.pattern.search(line):
                return line
        return ""


def _sign(hints: str, *patterns: str, flags: int = 0) -> _Sign:
    return _Sign(tuple(hints.split("|")), re.compile("|".join(patterns), flags))


_ERROR = _sign(
    "err|exception|fail|traceback|e   |panic|fatal|***|fault|not found|no such|denied|refused|.go:|severity",
    r"^(?:Traceback \(most|[\w.]{0,80}(?:Error|Exception)(?::|$)|FAIL(?:ED)?\b|ERROR\b|error\b|E {3})",
    r"^(?:panic:|fatal:|npm (?:ERR!|error)|make(?:\[\d+\])?: \*\*\*|--- FAIL|BUILD FAIL|Segmentation fault)",
    r"\b(?:error(?:\[\w+\]| [A-Z]+\d+)?:|[1-9]\d{0,5} (?:failed|failing|errors?)\b|panicked at)",
    r"command not found|No such file or directory|Permission denied|Connection refused",
    r"\d:\d+:? +error\b|[sS]everity\W{1,4}(?:[eE]rror|1\b)|^\S{1,200}\.go:\d+:\d+: ",
)
_LINT_CODE = re.compile(r":\d+: [A-Z]{1,4}\d{3,4}:? .{0,200}")
_BUSY = _sign(
    "still |running|no new|not |try again|status|state|phase",
    r"still (?:running|in progress|processing|building|working|pending|waiting|starting)",
    r"running with (?:session|cell)|no new output|not (?:yet )?(?:ready|finished|complete)\b",
    r"(?:status|state|phase)\W{1,5}(?:running|in.progress|queued|processing|building|starting|waiting)",
    r"try again (?:later|in \d)",
    flags=re.I,
)
_UNDER_WAY = _sign(
    "pending|running|progress|queued|processing|building|waiting|starting|deploying|creating|provision|false",
    r"\b(?:pending|running|in.progress|queued|processing|building|waiting|starting|deploying)\b",
    r"creating\b|provisioning|\"(?:done|ready|finished|complete|completed)\": ?false",
    flags=re.I,
)
_OPENS_BADLY = re.compile(
    r"\W{0,3}(?:\w{0,30}(?:error|exception)\b(?!\.\w| handl|\W{1,3}(?:null|false|none|0|\"[,}]))"
    r"|(?:fatal|failed|failure|invalid)\b(?!\W{1,3}(?:0|false|\]))|traceback \(|tool_use_error>"
    r"|an error occurred|command failed|(?:could ?n[o']t|cannot|unable to) |unknown tool|enoent"
    r"|tool \S{1,64} not found)|\s{0,3}[⚠❌]",
    re.I,
)
_COMPLAINS = _sign(
    "fail|error|rejected|denied|not |no |timed out|refused",
    r"\b(?<!\b0 )(?<!no )(?:failed|errors?:)(?!\W{1,3}(?:0|false|null|none)\b)",
    r"rejected|denied|not found|no such file|timed out|refused|does not exist|did not match",
    r"no replacement was performed",
    flags=re.I,
)
_NOTHING = re.compile(
    r"\W*+(?:|none|null|no output|\w+ completed with no output|\w+\W+(?<=\[\])"
    r"|(?:found )?(?:no|0) (?:\w+ ){0,2}(?:match|file|result|hit|item|row).{0,100})\W*+",
    re.I,
)


def error_line(text: str) -> str:
    """The first line near either end that a compiler, linter, test runner or shell prints for an error."""
    sample = ends(text, 1500)
    return _ERROR.line_in(sample) or (found[0] if (found := _LINT_CODE.search(sample)) else "")


def opens_badly(text: str) -> bool:
    return bool(_OPENS_BADLY.match(text))


def complains(text: str) -> bool:
    """Whether this is a short result with words of failure somewhere in it."""
    return len(text) <= 400 and bool(_COMPLAINS.line_in(text))


def is_empty(text: str) -> bool:
    return len(text) <= 150 and bool(_NOTHING.fullmatch(text))


def is_busy(text: str) -> bool:
    """Whether it says that the work is not finished yet."""
    return bool(_BUSY.line_in(ends(text, 200)))


def is_under_way(text: str) -> bool:
    """Whether it has a word such as "pending", which means busy only in answer to a status check."""
    return len(text) <= 2000 and bool(_UNDER_WAY.line_in(ends(text, 300)))
