"""What `analyze` reads from a file, and what it finds there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopbreak_detectors import Message


@dataclass(frozen=True, slots=True)
class SavedConversation:
    """Messages to judge. A lone text is a conversation with one reply."""

    messages: Sequence[Message]
    lines: Sequence[int]
    """The line of the file at which each message starts."""
    id: str = ""
    model: str = ""
    json_mode: bool = False
    context: int = 0
    """This many messages at the start are only context: a loop in them is not reported."""
    plain: str = ""
    """The file's text, if that is the reply. An offset in the reply is then on some line of the file."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A line that could not be read, or with line 0 a whole file."""

    line: int
    message: str
    foreign: bool = False
    """No model wrote the file, as with an image. Inside a folder that is no error."""
    prose: bool = False
    """The line is not even the start of JSON. Among the lines that an agent printed, that is no error."""


def refusal(line: int, name: str) -> Problem:
    return Problem(line, f"is {name}, which loopbreak does not read")


@dataclass(frozen=True, slots=True)
class FoundLoop:
    """One loop. The fields are those of `--json`."""

    line: int
    id: str
    rule: str
    action: str
    summary: str
    unit: str
    wasted_chars: int
    wasted_turns: int | None = None
    message: int | None = None
    channel: str | None = None
    start: int | None = None
    cut_at: int | None = None
