"""Whether repeating text follows something that is already in the conversation."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from loopbreak_detectors.message import Message

_MATERIAL = 1_000_000
"""Characters that are searched, newest first."""
_SEARCHED_PER_CHARACTER = 100
QUOTE = 48
_LINE = 12
_VALUES = 8
_LEAST_VALUES = 3
_PLACES = 12
_AROUND = 1536
_WORD = re.compile(r"[^\W\d_]+")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


class Sources:
    def __init__(self, conversation: Sequence[Message]) -> None:
        self._conversation = conversation
        self._found = ""
        """The text round the rows that were last found. The next rows are most likely there."""

    @functools.cached_property
    def pause(self) -> int:
        """A search is worth its cost once in this many characters of the reply."""
        return sum(len(text) for _, text in self._texts()) // _SEARCHED_PER_CHARACTER

    def copies(self, sample: str) -> int:
        """How often one message holds the sample's end, or its longest line. The model's own do not count."""
        line = max(map(str.strip, sample.split("\n")[1:-1]), key=len, default="")
        quotes = [sample[-QUOTE:], line] if len(line) >= _LINE else [sample[-QUOTE:]]
        texts = [text for role, text in self._texts() if role != "assistant"]
        return max((text.count(quote) for text in texts for quote in quotes), default=0)

    def have_rows(self, sample: str, before: str) -> bool:
        """Whether the values of the sample's last rows stand together in a message, in whatever format.

        Those of the text `before` the sample do not count, since a loop may go round the prompt's own words.
        """
        if not self._conversation:
            return False
        counts = Counter(_TOKEN.findall(sample)[1:-1])
        common = max(3, sorted(counts.values())[-1] // 8) if counts else 0
        values = [token for token, count in counts.items() if count < common]
        if (
            sum(any(value in text for _, text in self._texts()) for value in values[-_VALUES:])
            < _LEAST_VALUES
        ):
            return False
        # Numbers come round again sooner than words do, as the ports of one switch after another.
        old = {*_TOKEN.findall(before[-_AROUND:]), *_WORD.findall(before)}
        values = [token for token in values if token not in old][-_VALUES:]
        frame = [token for token, count in counts.items() if count >= common]
        if len(values) < _LEAST_VALUES:
            return False
        for passage in self._passages(*sorted(values, key=len)[:-3:-1]):
            there = Counter(_TOKEN.findall(passage))
            # A listing's line numbers match any counter, so some of what the rows share must be there too.
            shared = sum(there[token] >= _LEAST_VALUES for token in frame)
            if sum(token in there for token in values) >= 0.6 * len(values) and shared >= len(frame) / 8:
                self._found = passage
                return True
        return False

    def _passages(self, *values: str) -> Iterator[str]:
        yield self._found
        for value in values:
            places = 0
            for _, text in self._texts():
                at = -_AROUND
                while places < _PLACES and (at := text.find(value, at + _AROUND)) >= 0:
                    places += 1
                    yield text[max(0, at - _AROUND) : at + 2 * _AROUND]

    def _texts(self) -> Iterator[tuple[str, str]]:
        left = _MATERIAL
        for message in reversed(self._conversation):
            for text in (message.text, *(call.arguments for call in message.calls)):
                if left <= 0:
                    return
                yield message.role, text[-left:]
                left -= len(text) + _AROUND
