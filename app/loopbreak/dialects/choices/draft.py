"""What the reader of a stream of choices keeps of each choice, and tells the writer of each chunk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from loopbreak.dialects.base import Reply
from loopbreak.dialects.think import ThinkSplitter
from loopbreak_detectors import Call


class ChoiceDraft(ABC):
    """One choice of a reply so far. Each API's subclass assembles it in that API's own shape."""

    def __init__(self) -> None:
        self.splitter = ThinkSplitter()
        self.finished = False

    @abstractmethod
    def reply(self) -> Reply:
        """Reads the draft with the function that reads a choice of a whole reply."""

    @abstractmethod
    def call(self, position: int) -> Call:
        """Returns one call, with its arguments so far."""


class ChoiceStep(Struct, gc=False):
    """One choice's share of a chunk. `StreamEvent.data` is a list of these."""

    choice: int
    text: str
    """The answer text as it came, with any think tags."""
    reasoning: str = ""
    calls: Sequence[tuple[int, str]] = ()
    """For each piece of a call, this has the call's position and its new arguments."""
    finish: Any = None
    """The API's reason why the choice ends here, or None if it goes on."""
    has_role: bool = False
    draft: ChoiceDraft | None = None
    """If the step has calls, this is the draft that assembles them."""
