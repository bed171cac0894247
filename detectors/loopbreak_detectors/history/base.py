"""What the history rules have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip

RANK = "rank"
"""In a detection's state: a further note on one incident needs a higher rank than those before it."""
KEEP = "keep"
"""In a detection's state: the rule needs the mark even where its note is not given."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """A reply that has not been delivered yet."""

    message: Message
    calls: tuple[ParsedCall, ...]


@dataclass(frozen=True, slots=True)
class HistoryDetector:
    """A rule's code. Neither part runs while there is no turn to judge, unless a flag says so."""

    review: Callable[[ParsedTranscript], Detection | None] | None = None
    check: Callable[[ParsedTranscript, Proposal], Detection | None] | None = None
    from_start: bool = False
    """`check` judges the first calls too."""


def indexes(transcript: ParsedTranscript, positions: Iterable[int]) -> tuple[int, ...]:
    """The replies of these turns, oldest first."""
    return tuple(transcript.indexes[position] for position in sorted(set(positions)))


def last_tool(transcript: ParsedTranscript) -> str:
    """The tool of the latest turn, whose overrides apply to a verdict on the history."""
    steps = transcript.turns[-1].steps if transcript.turns else ()
    return steps[-1].call.name if steps else ""


def since_own_mark(transcript: ParsedTranscript, rule: str) -> int:
    """The first position after the rule last fired. A reply that was just refused does not count."""
    fired = (mark.index for mark in transcript.marks if mark.rule == rule)
    pending = len(transcript.messages)
    return max((transcript.position(index) + 1 for index in fired if index < pending), default=0)


def requested_times(transcript: ParsedTranscript) -> int:
    """Returns how often the instruction or the system prompt asks for something, as in "run it ten times"."""
    if "times" not in transcript.memo:
        prompt, opening = transcript.instruction(), transcript.messages[:1]
        standing = [transcript.prompt(each).times for each in opening if each.role == "system"]
        transcript.memo["times"] = max([prompt.times if prompt else 0, *standing])
    return int(transcript.memo["times"])


def is_named(tool: str, tools: Sequence[str]) -> bool:
    return any(tool.lower() == each.lower() for each in tools)


def name(tool: str) -> str:
    """A tool's name, fit for a summary."""
    return clip(tool, 64) or "a tool"
