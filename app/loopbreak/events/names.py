"""A conversation's name: the part of its instruction that sets it apart from those that open alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from loopbreak.events.titles import GAP, first_line

NEIGHBOURS = 200
"""A conversation is compared with this many of the latest instructions that open as its own does."""
_SENTENCE = re.compile(
    r"\S.{0,99}?(?:[.!?:](?=\s)|[\u3002\uff01\uff1f]|$)|\S.{0,79}(?=\s)|\S.{0,79}", re.MULTILINE
)
"""A long sentence counts as several, so that an opening with no full stop can be dropped too."""


class Names:
    """This names conversations. Use it in a thread, since the first name reads every instruction."""

    def __init__(self, texts: Mapping[str, tuple[str, str]]) -> None:
        """`texts` has each conversation's instruction and its name without one, the latest first."""
        self._texts = texts
        self._neighbours: dict[str, set[str]] = {}
        self._counts: dict[str, Counter[str]] = {}

    def __len__(self) -> int:
        return len(self._texts)

    def of(self, conversation: str) -> str:
        """Returns the rest of the line from the first sentence that the fewest neighbours have."""
        text, fallback = self._texts.get(conversation, ("", ""))
        sentences = list(_SENTENCE.finditer(text))
        if not sentences:
            return fallback
        seen = self._sentences_of_neighbours(sentences[0][0])
        counts = [seen[each[0]] for each in sentences]
        least = min(counts)
        starts = [
            at for at, count in enumerate(counts) if count == least and (not at or counts[at - 1] > least)
        ]
        # Just after a gap, a sentence may seem unshared only because the neighbours were clipped elsewhere.
        start = next((at for at in starts if not at or sentences[at - 1][0] != GAP), starts[0])
        return first_line(text[sentences[start].start() :])

    def _sentences_of_neighbours(self, opening: str) -> Counter[str]:
        """Counts in how many distinct instructions with this opening each sentence is."""
        if not self._neighbours:
            neighbours: dict[str, set[str]] = {}
            for text, _ in self._texts.values():
                if (first := _SENTENCE.search(text)) and len(
                    group := neighbours.setdefault(first[0], set())
                ) < NEIGHBOURS:
                    group.add(text)
            self._neighbours = neighbours
        if opening not in self._counts:
            texts = self._neighbours[opening]
            self._counts[opening] = Counter(each for text in texts for each in set(_SENTENCE.findall(text)))
        return self._counts[opening]
