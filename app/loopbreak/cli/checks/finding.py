"""What one check of `loopbreak doctor` found."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A finding is one line of the report, with a second that says what to do about it."""

    state: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
    advice: str = ""


def passed(subject: str, text: str) -> Finding:
    return Finding("ok", subject, text)


def noted(subject: str, text: str, advice: str = "") -> Finding:
    """Returns a finding that is no fault, such as a check that could not be made."""
    return Finding("note", subject, text, advice)


def failed(subject: str, text: str, fix: str) -> Finding:
    return Finding("FAIL", subject, text, fix)
