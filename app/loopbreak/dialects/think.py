"""Reasoning that arrives inside the answer text, between think tags."""

from __future__ import annotations

from loopbreak.dialects.base import Piece
from loopbreak_detectors.detection import Channel

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
NO_REASONING = "..."
"""Some upstreams demand reasoning on every assistant message, and refuse an empty string."""
_MOST_SPACE = 16


class ThinkSplitter:
    """Sorts answer text into reasoning and answer, the same however it is split.

    A tag opens only at the start of the text: anywhere else the model is talking about tags.
    """

    __slots__ = ("closer", "opener", "pending", "plain")

    def __init__(self) -> None:
        self.plain = False
        """All further text is answer, so the caller may skip `feed`."""
        self.opener = ""
        """The tag that the text began with."""
        self.closer = ""
        """The tag that would close the open block, if one is open."""
        self.pending = ""
        """This text is kept back, since it may be the start of a tag."""

    def feed(self, text: str) -> list[tuple[Channel, str]]:
        if self.plain:
            return [("content", text)] if text else []
        text, self.pending = self.pending + text, ""
        return self._inside(text) if self.closer else self._at_start(text)

    def flush(self) -> list[tuple[Channel, str]]:
        """Returns what was kept back because it might have been a tag, at the end of the text."""
        text, self.pending = self.pending, ""
        return [("reasoning" if self.closer else "content", text)] if text else []

    def pieces(self, choice: int, text: str, *, last: bool = False) -> list[Piece]:
        """Feeds the text, and returns the result as a choice's pieces. With `last`, nothing is kept back."""
        found = self.feed(text) + self.flush() if last else self.feed(text)
        return [(choice, channel, part, 0) for channel, part in found]

    def _at_start(self, text: str) -> list[tuple[Channel, str]]:
        bare = text.lstrip()
        if len(text) - len(bare) <= _MOST_SPACE:
            for opener, closer in TAGS.items():
                if bare.startswith(opener):
                    self.opener, self.closer = opener, closer
                    return self._inside(bare[len(opener) :])
            if any(opener.startswith(bare) for opener in TAGS):
                self.pending = text
                return []
        self.plain = True
        return [("content", text)]

    def _inside(self, text: str) -> list[tuple[Channel, str]]:
        thought, closed, answer = text.partition(self.closer)
        if closed:
            self.closer, self.plain = "", True
        else:
            start = text.rfind("<", max(0, len(text) - len(self.closer)))
            if start >= 0 and self.closer.startswith(text[start:]):
                thought, self.pending = text[:start], text[start:]
        pieces: list[tuple[Channel, str]] = [("reasoning", thought), ("content", answer)]
        return [piece for piece in pieces if piece[1]]


def split_think(text: str) -> tuple[str, str, str]:
    """Returns a whole text's reasoning, answer and opening tag."""
    splitter = ThinkSplitter()
    found = {"reasoning": "", "content": ""}
    for channel, piece in splitter.feed(text) + splitter.flush():
        found[channel] += piece
    return found["reasoning"], found["content"], splitter.opener


def join_think(reasoning: str, answer: str, opener: str) -> str:
    """Puts reasoning back between its tags before the answer, which undoes `split_think`."""
    return f"{opener}{reasoning}{TAGS[opener]}{answer}" if opener and reasoning else answer
