"""The one masker: finds keys, passwords and private keys, before text is stored or sent to a sink."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from os.path import commonprefix

from loopbreak_detectors import Detection

Stretch = tuple[int, int]
REACH = 8000
"""A private key is known by its first line, which may lie this far before the text in question."""
_KNOWN_START = 16
"""From this many characters on, the start of a secret counts as the secret, as a cut can fall inside one."""
KEY_SHAPE = re.compile(
    r"""
    (?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) )  # In JSON, a key may follow an escaped line end.
    (?: (?:sk|pk|rk|csk|gsk|xai|pplx|nvapi|glpat|hf|r8|fw|tvly|npm|pypi|whsec|lbadmin|gh[pousr]|github_pat
           |xox[a-z])[-_] (?=[a-z_-]{0,64}[A-Z0-9]) [A-Za-z0-9_-]{16,}
      | sk-[a-z_-]{16,}
      | AIza[A-Za-z0-9_-]{30,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | ya29\.[A-Za-z0-9_-]{20,}
      | eyJ[A-Za-z0-9_-]{8,500}\.eyJ[A-Za-z0-9_.-]{8,}
    )
    """,
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(
    r"""
    -----BEGIN[A-Z0-9 ]{0,20}PRIVATE[ ]KEY(?:[ ]BLOCK)?-----
    # A tool may put a number or a sign before each line. The end may have been cut off.
    (?P<body> (?:(?!-----).)*+(?=-----END)
      | (?: [A-Za-z0-9+/=\s\\|>→] | (?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80} )*+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_KEY_LINE = re.compile(r"\\+[nrt]|([A-Za-z0-9+/=]{4,})")
_LABELLED = re.compile(
    r"""
    (?: (?:api[-_ ]?key|access[-_]key|account_?key|secret[-_]key|secret|token)
            [\\"']{0,4} [ ]{0,3} [:=] [ ]{0,3} [\\"']{0,4}
      | bearer[ ] | authorization[\\"']{0,4}:[ \\"']{1,5}basic[ ]
      | --(?:api-key|token)[ ] | [?&](?:key|sig|signature)=
    ) ( (?=[a-z_.~+/=-]{0,64}[0-9]) [a-z0-9_.~+/=%-]{8,} | [a-z_-]{32,} )
    | :// (?: [^\s/:@"\\]{0,64}: ([^\s/"\\]{1,128}) | ([a-z0-9_-]{16,200}) ) @
    | (?: (?:pass(?:word|wd|phrase)|_pass|[_;]pwd) [\\"']{0,4} [ ]{0,3}
            (?: => | := | [:=] | (?<=[ ])is:?[ ](?=\S{0,40}[0-9]) ) [ ]{0,3}
        | --password[ ] | curl[ ][^\n]{0,200}?-(?:u|-user)[ ]["']?[\w.@-]{1,64}: | mysql[^\n]{0,80}?[ ]-p
      )
      (?: \\{0,3}["'] (?![,:}\]]) ([^"'\\\n]{3,200})
        # A variable, a type or a name that code goes on from is no password, nor is JSON's own syntax.
        | (?! [-$<{\[=] | [a-z_.]{1,80}[(\[] | self\. | (?:str|string|none|null|true|false|required)\b )
          ( (?: [^\s"'\\,;)}\]] | [,;)}\]](?=[a-z0-9]) ){3,200} )
      )
    """,
    re.VERBOSE,
)
"""This pattern is for text in lower case, which takes a fraction of the time that ignoring case would."""
_LABEL_STARTS = (
    *("api", "access", "account", "secret", "token", "bearer ", "authorization", "--", "?", "&", "://"),
    *("pass", "_p", ";pwd", "curl ", "mysql"),
)
"""Each match of `_LABELLED` starts with one of these. Finding them is many times faster than its search."""
_AS_KEY_CHARACTERS = bytes(
    ord("k" if chr(each).isalnum() or chr(each) in "_.-" else " ") for each in range(256)
)
_LONG_RUN = re.compile(b"k" * 19 + b"+")
"""No match of `KEY_SHAPE` is shorter, so only these runs are searched."""
_LOWER_CASE = {letter: letter + 32 for letter in range(ord("A"), ord("Z") + 1)}
_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD = re.compile(r"[A-Za-z0-9_.+/=-]{0,200}")


def find_secrets(text: str) -> Iterator[Stretch]:
    """Yields what looks like a credential. No stretch has a quote or an escape, so the text may be JSON."""
    for run in _LONG_RUN.finditer(text.encode("ascii", "replace").translate(_AS_KEY_CHARACTERS)):
        yield from (match.span() for match in KEY_SHAPE.finditer(text, *run.span()))
    for match in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *match.span("body")) if line[1])
    lower = text.lower()
    lower, end = lower if len(lower) == len(text) else text.translate(_LOWER_CASE), 0
    for start in sorted(at for label in _LABEL_STARTS if label in lower for at in _places(lower, label)):
        if start >= end and (labelled := _LABELLED.match(lower, start)):
            end = labelled.end()
            yield labelled.span(labelled.lastindex or 0)


def _places(text: str, word: str) -> Iterator[int]:
    at = -1
    while (at := text.find(word, at + 1)) >= 0:
        yield at


def find_known(text: str, secrets: Iterable[str]) -> Iterator[Stretch]:
    """Yields each place where the text has one of these secrets, or a long start of one."""
    for secret in filter(None, secrets):
        end = 0
        while (start := text.find(secret[:_KNOWN_START], end)) >= 0:
            end = start + len(commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
            yield start, end


def replace_stretches(text: str, stretches: Iterable[Stretch], mask: Callable[[str], str]) -> str:
    """Puts `mask` of each stretch in its place. Of two that overlap, the earlier or longer comes first."""
    parts, done = [], 0
    for start, end in sorted(stretches, key=lambda each: (each[0], -each[1])):
        if end > done:
            parts += [text[done:start], mask(text[max(start, done) : end])]
            done = end
    return "".join([*parts, text[done:]])


def _stars(secret: str) -> str:
    return "[redacted]".ljust(len(secret), "*") if len(secret) >= 10 else "*" * len(secret)


def redact(text: str, secrets: Iterable[str] = (), mask: Callable[[str], str] = _stars) -> str:
    """Returns valid Unicode of the same length, so that offsets still hold, with credentials masked."""
    text = replace_stretches(text, [*find_known(text, secrets), *find_secrets(text)], mask)
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def redacted_unit(detection: Detection, secrets: Sequence[str] = ()) -> str:
    """A passage that repeats may be reported from any of its characters, even from the middle of a key."""
    unit = detection.unit
    if detection.span:
        unit = redact(unit * 3, secrets)[len(unit) : 2 * len(unit)]
    return redact(unit, secrets)


def head(text: str, size: int) -> str:
    """Returns at most the first `size` characters, and no piece of a word, which might be half a key."""
    if len(text) <= size:
        return text
    return text[: size - _word(text[max(0, size - 200) : size][::-1])]


def tail(text: str, size: int) -> str:
    """Returns at most the last `size` characters, and no piece of a word, which might be half a key."""
    if len(text) <= size:
        return text
    rest = text[len(text) - size :]
    return rest[_word(rest) :]


def brief(text: str, size: int, secrets: Iterable[str] = ()) -> str:
    """Returns the start of a text, redacted. It is masked first, so a key across the cut is known."""
    shown = redact(text[: size + 600], secrets)
    return shown if len(text) <= size else shown[: size - 1] + "…"


def _word(text: str) -> int:
    match = _WORD.match(text)
    return match.end() if match else 0
