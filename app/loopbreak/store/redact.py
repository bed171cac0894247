"""Masking what looks like a credential, before text is stored or sent to a sink."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

from loopbreak_detectors import Detection

T = TypeVar("T")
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
_PRIVATE_KEY = re.compile(r"-----BEGIN[A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*")
_NAMED = re.compile(
    r"""
    (?=[abpst:-])  # Skips most places quickly.
    (?:
    (?: (?:api[-_ ]?key|access[-_]key|secret[-_]key|secret|token|password|passwd)
            [\\"']{0,3} [ ]{0,3} [:=] [ ]{0,3} [\\"']{0,3}
      | bearer[ ] | authorization:[ ]basic[ ] | --(?:api-key|token|password)[ ]
    ) (?P<value> (?=[A-Za-z_.~+/=-]{0,64}[0-9]) [A-Za-z0-9_.~+/=-]{8,} | [A-Za-z_-]{32,} )
    | ://[^\s/:@]{0,64}: (?P<password> [^\s/@]{1,128} ) @
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD = re.compile(r"[A-Za-z0-9_.+/=-]{0,200}")


def _mask(length: int) -> str:
    return "[redacted]".ljust(length, "*") if length >= 10 else "*" * length


def _mask_value(match: re.Match[str]) -> str:
    start, end = match.span(match.lastgroup or 0)
    return match.string[match.start() : start] + _mask(end - start) + match.string[end : match.end()]


def without_keys(value: T, secrets: Sequence[str] = ()) -> T:
    """A JSON value with API keys masked, and nothing else."""
    masked: Any = value
    if isinstance(value, str):
        for secret in secrets:
            masked = masked.replace(secret, _mask(len(secret)))
        masked = KEY_SHAPE.sub(_mask_value, masked)
    elif isinstance(value, list | tuple):
        masked = [without_keys(item, secrets) for item in value]
    elif isinstance(value, dict):
        masked = {name: without_keys(item, secrets) for name, item in value.items()}
    return cast(T, masked)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Valid Unicode of the same length, so offsets still hold, with credentials masked."""
    text = _NAMED.sub(_mask_value, _PRIVATE_KEY.sub(_mask_value, without_keys(text, tuple(secrets))))
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def redacted_unit(detection: Detection, secrets: Sequence[str] = ()) -> str:
    """A passage that repeats may be reported from any of its characters, even from the middle of a key."""
    unit = detection.unit
    if detection.span:
        unit = redact(unit * 3, secrets)[len(unit) : 2 * len(unit)]
    return redact(unit, secrets)


def head(text: str, size: int) -> str:
    """At most the first `size` characters. The cut leaves no piece of a word, which might be half a key."""
    if len(text) <= size:
        return text
    return text[: size - _word(text[max(0, size - 200) : size][::-1])]


def tail(text: str, size: int) -> str:
    """At most the last `size` characters, cut as `head` cuts."""
    if len(text) <= size:
        return text
    rest = text[len(text) - size :]
    return rest[_word(rest) :]


def brief(text: str, size: int, secrets: Iterable[str] = ()) -> str:
    """The start of a text, redacted. It is masked before the cut, so that a key across the cut is known."""
    shown = redact(text[: size + 600], secrets)
    return shown if len(text) <= size else shown[: size - 1] + "…"


def _word(text: str) -> int:
    match = _WORD.match(text)
    return match.end() if match else 0
