"""Text that may be circling in new words. No cheap signal tells that from sound thought: no rule cuts it."""

from __future__ import annotations

import re

from loopbreak_detectors.steps.text import words

WINDOW = 2000
_BLOCK = WINDOW // 2
_FIRST, _GROWTH = 4000, 3
"""The length at which doubt may begin, and how much longer the text must get before the next."""
_PROSE_NOVELTY, _PROSE_SYMBOLS = 0.4, 20
_LONG, _LONG_NOVELTY = 32_000, 0.1
_SYMBOL = re.compile(r"[\d#$%&*+/<=>@\[\\\]^_`{|}~()]")


class Circling:
    """Prose is doubtful once most of its words are old. Other reasoning must be long, with few new ones."""

    def __init__(self, *, reasoning: bool, cleared: int = 0) -> None:
        """`cleared` is the length of an earlier text of this kind that was doubted and left alone."""
        self._reasoning = reasoning
        self.length = 0
        """Characters that were looked at."""
        self._due, self._pending = max(_FIRST, _GROWTH * cleared), ""
        self._seen: set[str] = set()
        self._before = 1.0, 0

    def feed(self, text: str) -> bool:
        """Whether a new doubt arises in this piece."""
        text, doubt = self._pending + text, False
        whole = len(text) - len(text) % _BLOCK
        self._pending = text[whole:]
        for start in range(0, whole, _BLOCK):
            doubt = self._look(text[start : start + _BLOCK]) or doubt
        return doubt

    def _look(self, block: str) -> bool:
        own, before = words(block), self._before
        self._before = len(own - self._seen) / max(1, len(own)), len(_SYMBOL.findall(block))
        self._seen |= own
        self.length += _BLOCK
        novelty, symbols = (before[0] + self._before[0]) / 2, max(before[1], self._before[1])
        prose = novelty < _PROSE_NOVELTY and symbols < _PROSE_SYMBOLS
        long = self._reasoning and self.length >= _LONG and novelty < _LONG_NOVELTY
        if self.length < self._due or not (prose or long):
            return False
        self._due = _GROWTH * self.length
        return True
