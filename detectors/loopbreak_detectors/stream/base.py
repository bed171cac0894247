"""What the stream rules have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopbreak_detectors.detection import Channel, Detection, Span
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.stream.tolerance import USUAL, Demand, MadeOf

ALL_CHANNELS: tuple[Channel, ...] = ("reasoning", "content", "tool_arguments")
UNIT_LENGTH = 200
CONTEXT_HELP = "Ask for more evidence in code, tables and grids, and where the prompt asks for repetition."
_NOUNS = {"reasoning": "the reasoning", "content": "the answer", "tool_arguments": "a call's arguments"}
_STREAMS = {"reasoning": "thinking", "content": "output", "tool_arguments": "tool_arguments"}


@dataclass(frozen=True, slots=True)
class TapeFinding:
    """A loop as a detector sees it, before it is given a rule's name."""

    kind: str
    did: str
    """The summary without its subject."""
    unit: str
    start: int
    keep: int
    counts: Mapping[str, int]
    demand: Demand = USUAL
    """The loop has met this."""

    def detection(self, rule: str, channel: Channel, end: int, tool: str = "") -> Detection:
        start = min(max(self.start, 0), end)
        details = {"stream": _STREAMS[channel], "kind": self.kind, **self.counts}
        return Detection(
            rule=rule,
            level="block",
            summary=f"{_NOUNS[channel]} {self.did}",
            message=template(rule),
            values=self.counts,
            details={**details, **self.demand.details},
            # A clipped escape can leave half of a surrogate pair, which no log can encode.
            unit=self.unit[:UNIT_LENGTH].encode("utf-8", "replace").decode(),
            span=Span(channel, start, min(max(self.keep, self.demand.keep, start), end), end),
            tool=tool,
        )


class Lead(NamedTuple):
    """Part of the evidence for a loop."""

    start: int
    """Where the text begins that would be dropped: the second copy."""
    period: int
    made_of: MadeOf


class TapeDetector:
    """One rule's state for one channel. It is shown the tape at every multiple of `stride`."""

    stride = 128
    reach = 8192
    """How far back it reads."""
    shortest = 0
    """It finds no loop in fewer characters than this, so a shorter text needs no look at its end."""

    def look(self, tape: Tape) -> TapeFinding | None:
        raise NotImplementedError

    def lead(self, tape: Tape) -> Lead | None:
        """What it suspects after its latest look. Asking must change nothing that a look depends on."""
        return None


@dataclass(frozen=True, slots=True)
class DetectorSpec:
    """How the watcher runs a rule."""

    channels: tuple[Channel, ...]
    make: Callable[[Any, PromptContext], TapeDetector]
    """Takes the rule's options."""
    on: Callable[[Any, Channel], object]
    """False when the options turn the rule off for this channel."""


def template(rule: str) -> str:
    """The name of the rule's note to the model."""
    return f"MSG_{rule.upper()}"
