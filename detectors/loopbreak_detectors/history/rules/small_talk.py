"""Agents that only thank each other."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.text import clip, digest, jaccard, overlap, words

ID = "small_talk"
_BRIEF = 240
_MIRRORED = 0.4
"""The share of its words that each side has from the other."""
_NEW = 0.5
_MENDED = 0.5


@dataclass(frozen=True, slots=True)
class SmallTalkOptions:
    exchanges: int = option(6, "Exchanges in a row before a note. 0 turns the rule off.", le=100)


def _review(transcript: ParsedTranscript) -> Detection | None:
    count: int = transcript.config.options(ID).exchanges
    first = len(transcript.messages) - 2 * count
    if not count or first < 1:
        return None
    talk = transcript.messages[first:]
    for message, role in zip(talk, ("assistant", "user") * count, strict=True):
        if message.role != role or message.calls or message.media or not 0 < len(message.text) <= _BRIEF:
            return None
    if any(mark.rule == ID and mark.index >= first for mark in transcript.lasting_marks):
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
    return Detection(
        ID,
        "advise",
        f"{count} short exchanges in a row only echoed each other",
        "MSG_SMALL_TALK",
        {"count": count},
        {"count": count},
        unit=clip(talk[-1].text, 200),
        incident=digest(ID, talk[0].text, talk[-1].text),
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """Two speakers, such as agents in one channel, only thank and acknowledge each other.

Both sides are brief, use each other's words and bring few new ones, and there is no call, question or figure.
It gives only notes, since the other side may be a person.

These pass: a person who says "one moment" again and again, and lines that are sent to be translated.""",
    SmallTalkOptions,
    HistoryDetector(_review, chats=True),
    {"MSG_SMALL_TALK": ("count",)},
)
