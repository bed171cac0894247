"""Agents that only thank each other."""

from __future__ import annotations

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import Proposal
from loopbreak_detectors.history.ladder import Evidence, Score
from loopbreak_detectors.history.reasons import SMALL_TALK
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest, jaccard, overlap, words

_BRIEF = 240
_MIRRORED = 0.4
"""Each side has this share of its words from the other."""
_NEW = 0.5
_MENDED = 0.5


def small_talk(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    """It never earns a block, since the other side may be a person."""
    count: int = transcript.config.options(SMALL_TALK).exchanges
    first = len(transcript.messages) - 2 * count
    if proposal or not count or first < 1:
        return None
    talk = transcript.messages[first:]
    for message, role in zip(talk, ("assistant", "user") * count, strict=True):
        if message.role != role or message.calls or message.media or not 0 < len(message.text) <= _BRIEF:
            return None
    if any(mark.rule == SMALL_TALK and mark.index >= first for mark in transcript.lasting_marks):
        return None
    said = [words(message.text) for message in talk]
    # A question or a figure is substance, and so is a reply that is the other's words mended.
    if sum(jaccard(said[at], said[at + 1]) >= _MENDED for at in range(1, 2 * count - 1, 2)) >= count - 1:
        return None
    if any("?" in each.text or "？" in each.text for each in talk[1::2]) or transcript.acts_in_text():
        return None
    if any(word.isdigit() for own in said for word in own) or len({each.text for each in talk[1::2]}) < 2:
        return None
    later = [(own, own.difference(*said[:at])) for at, own in enumerate(said) if at >= count and at % 2]
    is_spent = sum(len(new) for _, new in later) <= _NEW * sum(len(own) for own, _ in later)
    if not is_spent or overlap(frozenset().union(*said[::2]), frozenset().union(*said[1::2])) < _MIRRORED:
        return None
    found = Detection(
        SMALL_TALK,
        "advise",
        f"{count} short exchanges in a row only echoed each other",
        "MSG_SMALL_TALK",
        {"count": count},
        {"count": count},
        unit=clip(talk[-1].text, 200),
        incident=digest(SMALL_TALK, talk[0].text, talk[-1].text),
    )
    return Evidence(Score(note=1), lambda: found)
