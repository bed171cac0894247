"""The one record of what was decided about a detection."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loopbreak.dialects.base import Ending
from loopbreak.journal.records import Route
from loopbreak_detectors import Detection, Message

Action = Literal["remember", "reset", "observe", "advise", "block", "resume", "switch", "cut", "halt"]
"""The journal, the events and the `loopbreak` object all use these names."""
ErrorCode = Literal["loop_detected", "budget_exceeded", "stopped_by_operator"]
UNFINISHED, SERVER_STOP = "unfinished_reasoning", "server_stop"
JUDGE = "judge"
"""This stands for the rule in what only the judge finds."""


@dataclass(frozen=True, slots=True)
class Stop:
    """Says how we end a choice ourselves."""

    said: Message
    """This is the reply with its loop trimmed, and with our words. Its calls, if any, are delivered."""
    text: str = ""
    """A streamed client is to have all of this answer text, which starts with what it has."""
    ending: Ending = "stop"
    error: ErrorCode | None = None
    """The API's error follows the text, in place of the ending."""
    usable: bool = False
    """The client gets all that it asked for, since only what followed that looped."""
    reason: str = ""
    report: str = ""
    """An error comes with our reason and the model's own report."""


@dataclass(frozen=True, slots=True)
class Decision:
    """Says what is done about a detection.

    A loop in a reply begins as `cut`, `block` or, if no retry can help, `halt`. `decide` then works out the
    rest: a retry, which has no `stop`, or an ending.
    """

    detection: Detection
    action: Action
    in_stream: bool = False
    """A stream rule found the loop. Otherwise a history rule did."""
    stop: Stop | None = None
    route: Route | None = None
    """The retry goes to this model."""
    asks_for_report: bool = False
    """The retry is the last, and asks only for what the model has found out."""
    whole_calls: int = 0
    """This many of the reply's calls were complete before the loop, and are delivered."""
    innocent: Sequence[int] = ()
    """The calls at these positions are blocked only because they came with one that repeats."""

    @property
    def channel(self) -> str:
        return self.detection.span.channel if self.detection.span else ""

    @property
    def in_records(self) -> bool:
        """Records repeat exactly, so a retry must keep those that came before."""
        return self.detection.details.get("records") == "repeat"

    @property
    def runs_on(self) -> bool:
        """Data has passed its bound. It may all be good, so no retry takes its place."""
        return self.detection.details.get("records") == "run on"

    @property
    def ran_out(self) -> bool:
        """The reasoning used up the token limit. That ending is better than the failure of our retry."""
        return self.detection.rule == UNFINISHED

    @property
    def concludes(self) -> bool:
        """The reasoning was only too long, so the model is asked for its answer from it."""
        return self.detection.rule in (UNFINISHED, "reasoning_budget")

    @property
    def by_server(self) -> bool:
        """The model server ended the reply for its repetition."""
        return self.detection.rule == SERVER_STOP

    @property
    def by_judge(self) -> bool:
        """No rule found the loop."""
        return self.detection.rule == JUDGE
