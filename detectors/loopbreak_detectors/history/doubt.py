"""A history that no rule can call a loop, and that only its meaning can clear."""

from __future__ import annotations

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import DIGITS, ends, words

WINDOW = 12
_STALE, _RECALLED, _FEW_WORDS = 10, 30, 2


def has_little_new(transcript: ParsedTranscript) -> bool:
    """Whether nearly all of the latest turns brought no news, or hardly a new word. A known poll does not."""
    count, novelty = len(transcript.turns), novelty_of(transcript)
    if count < WINDOW:
        return False
    seen: set[str] = set()
    stale = 0
    for position in range(count)[-_RECALLED:]:
        steps, known = transcript.turns[position].steps, len(seen)
        for message in [transcript.answer(position, step) for step in steps] or [transcript.reply(position)]:
            seen |= _words(message)
        if position >= count - WINDOW and not any(step.waiting for step in steps):
            stale += len(seen) - known <= _FEW_WORDS or not novelty.is_new(position)
    return stale >= _STALE


def _words(message: Message) -> frozenset[str]:
    found: frozenset[str] | None = message.memo.get(_words)
    if found is None:
        found = message.memo[_words] = words(DIGITS.sub(" ", ends(message.text, 1500))).union(message.media)
    return found
