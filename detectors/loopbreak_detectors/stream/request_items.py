"""The lines and list items of a request, by their words, which a record keeps whatever its syntax."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from loopbreak_detectors.message import Message

_MATERIAL = 32_768
"""This many characters are read, newest first. A longer list shows what it is within them."""
_ITEM_END = re.compile(r"\\n|[\n,;|\t、，；。]|\. ")
_WORD = re.compile(r"[^\W\d_]{2,}|[^\W\d_a-z]")
_FIGURE = re.compile(r"\d+(?:[.:/-]\d+)+|\d\d+")


def terms(text: str) -> frozenset[str]:
    """Returns the words of a text, or its figures if it has none. Ids and dates vary among equal items."""
    return frozenset(_WORD.findall(text.lower()) or _FIGURE.findall(text))


class RequestItems:
    """Leaves out the model's own messages, whose repetition is no cause for more."""

    def __init__(self, conversation: Sequence[Message]) -> None:
        self._counts = Counter[tuple[int, frozenset[str]]]()
        left = _MATERIAL
        for place, message in enumerate(reversed(conversation)):
            if left <= 0:
                break
            if message.role != "assistant":
                self._counts.update((place, terms(item)) for item in _ITEM_END.split(message.text[-left:]))
                left -= len(message.text) + 1
        self._with_word = defaultdict[str, list[tuple[int, frozenset[str]]]](list)
        for key in self._counts:
            for word in key[1]:
                self._with_word[word].append(key)

    def restated_by(self, words: frozenset[str]) -> Counter[frozenset[str]]:
        """Counts the items that have at least half of their words among these, by the words that they share.

        Each count is that of one message, since an agent's results are often alike.
        """
        shared = Counter(key for word in words for key in self._with_word.get(word, ()))
        by_message = Counter[tuple[int, frozenset[str]]]()
        for (place, item), count in shared.items():
            if 2 * count >= len(item):
                by_message[place, item & words] += self._counts[place, item]
        found = Counter[frozenset[str]]()
        for (_, item), count in by_message.items():
            found[item] = max(found[item], count)
        return found
