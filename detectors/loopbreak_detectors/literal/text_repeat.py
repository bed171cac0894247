"""The agent says much the same at every step."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, indexes, last_tool
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, jaccard, words

ID = "text_repeat"
_SHORTEST = 10
_COMPARED = 200


@dataclass(frozen=True, slots=True)
class TextRepeatOptions:
    limit: int = option(4, "Steps in a row with much the same text. 0 turns the rule off.")
    similarity: float = option(0.7, "The share of words that each has in common with the latest.", le=1)
    progress: bool = option(True, "Count only steps that brought nothing new.")


def _opening(transcript: ParsedTranscript, position: int) -> frozenset[str] | None:
    reply = transcript.reply(position)
    if "opening" not in reply.memo:
        text = clip(reply.text, _COMPARED) or clip(reply.reasoning, _COMPARED)
        reply.memo["opening"] = words(text) if len(text) >= _SHORTEST else None
    found: frozenset[str] | None = reply.memo["opening"]
    return found


def _review(transcript: ParsedTranscript) -> Detection | None:
    tool, last = last_tool(transcript), len(transcript.turns) - 1
    options: TextRepeatOptions = transcript.config.options(ID, tool)
    positions, latest = [], None
    for position in range(last, -1, -1) if options.limit > 1 else ():
        if options.progress and not (
            transcript.turns[position].steps and novelty_of(transcript).is_stale(position)
        ):
            break
        opening = _opening(transcript, position)
        latest = opening if position == last else latest
        if latest is None or (opening is not None and jaccard(opening, latest) < options.similarity):
            break
        positions += [] if opening is None else [position]
    if not 1 < options.limit <= len(positions):
        return None
    text = clip(transcript.reply(-1).text or transcript.reply(-1).reasoning, _COMPARED)
    return Detection(
        ID,
        "advise",
        f"{len(positions)} steps in a row had much the same text",
        "MSG_TEXT_REPEAT",
        {"count": len(positions), "text": text},
        {"count": len(positions)},
        unit=text,
        indexes=indexes(transcript, positions),
        tool=tool,
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """The agent says much the same at step after step.

The first 200 characters of each step's text, or else of its reasoning, are compared by their words. Steps
with fewer than ten characters are passed over.

These pass: a fixed phrase such as "Reading the next part" while the results differ, and polling.""",
    TextRepeatOptions,
    HistoryDetector(_review),
    {"MSG_TEXT_REPEAT": ("count", "text")},
)
