"""What the reader of a stream of choices keeps of each choice, and tells the writer of each chunk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from loopbreak.dialects.base import Json
from loopbreak.dialects.think import ThinkSplitter
from loopbreak_detectors import Call


class CallDraft(ABC):
    """A tool call that may still be arriving."""

    __slots__ = ()

    @abstractmethod
    def json(self) -> Json:
        """Returns the call so far, as a whole reply would have it."""

    @abstractmethod
    def call(self) -> Call:
        """Returns the call so far, as the rules read it."""


class ChoiceDraft:
    """One choice of a reply so far. Each API's subclass assembles it in that API's own shape."""

    def __init__(self) -> None:
        self.calls: Sequence[CallDraft] = ()
        self.splitter = ThinkSplitter()
        self.finished = False


class ChoiceStep(Struct, gc=False):
    """One choice's share of a chunk. `StreamEvent.data` is a list of these."""

    choice: int
    text: str
    """The answer text as it came, with any think tags."""
    reasoning: str = ""
    calls: Sequence[tuple[int, CallDraft, str]] = ()
    """For each piece of a call, this has the call's position, the call, and the new arguments."""
    finish: Any = None
    """The API's reason why the choice ends here, or None if it goes on."""
    has_role: bool = False
