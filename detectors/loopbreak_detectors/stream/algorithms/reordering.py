"""One sentence that comes back in other word orders: the detector behind reordered_loop."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations, pairwise

from loopbreak_detectors.options import option
from loopbreak_detectors.steps.text import DIGITS, words
from loopbreak_detectors.stream.base import CONTEXT_HELP, Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import Tolerance

_SAMPLE = 2048
_GLANCE, _ALPHABET = 768, 96
_SENTENCE_END = re.compile(r"[.!?][\"'»”’)]?\s|[。！？।؟۔]")
_LEAST_SENTENCES = 10
_VOCABULARY = 5
"""All of the sentences together have at most this many times the words of one."""
_CORE = 0.4
"""This share of a sentence's words are in most of the others."""
_MOST_COMPARED = 12
_SWAPPED = 0.1


@dataclass(frozen=True, slots=True)
class ReorderingOptions:
    min_span: int = option(
        4000, "Characters that the sentences must cover. 0 turns the rule off.", safe=8000, eager=3000
    )
    context: bool = option(True, CONTEXT_HELP)


class Reordering(TapeDetector):
    """Follows a stretch whose sentences all draw on the same few words."""

    stride = 1024

    def __init__(self, options: ReorderingOptions, context: PromptContext) -> None:
        self._options, self.shortest = options, options.min_span
        self._tolerance = Tolerance(context, options.context)
        self._start = self._period = 0
        self._words: set[str] = set()

    def lead(self, tape: Tape) -> Lead | None:
        return Lead(self._start + self._period, self._period, "rows") if self._period else None

    def look(self, tape: Tape) -> TapeFinding | None:
        text = tape.plain(tape.end - _SAMPLE)
        sentences = _SENTENCE_END.split(text.lower())[1:-1] if _has_few_words(text[-_GLANCE:]) else []
        bags = [words(each) for each in sentences] if len(sentences) >= _LEAST_SENTENCES else []
        if not self._period:
            self._start, self._words = max(0, tape.end - _SAMPLE), set()
        self._words.update(*bags)
        self._period = 0
        if not bags or len(self._words) * len(bags) > _VOCABULARY * sum(map(len, bags)):
            return None
        if not _is_one_sentence(sentences, bags):
            return None
        length, self._period = tape.end - self._start, len(text) // (len(sentences) + 1)
        if length < self._options.min_span:
            return None
        demand = self._tolerance.demand(tape, self._start, self._period, "rows")
        if length < self._options.min_span * demand.factor or self._tolerance.spares(tape):
            return None
        count = length // self._period
        did = f"said one sentence about {count:,} times in other word orders"
        keep = self._start + self._period
        return TapeFinding(
            "reordered", did, sentences[-1], self._start, keep, {"count": count, "length": length}
        )


def _has_few_words(text: str) -> bool:
    """This glance spares nearly all text the full look. Numbers would be news."""
    pieces = text.split()
    if len(pieces) > len(text) / 16:
        return len(set(pieces)) < len(pieces) / 2 and not DIGITS.search(text)
    return not text.isascii() and len(set(text[: len(text) // 3])) < _ALPHABET and not DIGITS.search(text)


def _is_one_sentence(sentences: list[str], bags: list[frozenset[str]]) -> bool:
    """Tells whether the sentences share a core of words, some of which change places.

    A list of combinations keeps its order. A list of permutations changes its first word seldom.
    """
    counts = Counter(word for bag in bags for word in bag)
    core = [word for word, count in counts.items() if count > len(bags) / 2]
    if sum(counts[word] for word in core) < _CORE * counts.total():
        return False
    alike = sum(one.strip()[:3] == other.strip()[:3] for one, other in pairwise(sentences))
    if len(set(sentences)) == len(sentences) and alike > 0.75 * len(sentences):
        return False
    # A short word may also stand inside another.
    telling = sorted(core, key=lambda word: (-len(word), word))[:_MOST_COMPARED]
    for one, other in combinations([word for word in telling if len(word.encode()) > 3], 2):
        orders = [text.find(one) < text.find(other) for text in sentences if one in text and other in text]
        if min(orders.count(True), orders.count(False)) >= _SWAPPED * len(sentences):
            return True
    return False
