"""What the policy is told when it must decide about a loop in a reply."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from loopbreak.dialects.base import Reply, Request
from loopbreak.dialects.servers import UNKNOWN, ModelServer
from loopbreak.policy.fit import cut_point
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection, Message

UNFINISHED, SERVER_STOP = "unfinished_reasoning", "server_stop"
JUDGE = "judge"
"""Stands for the rule in what only the judge finds."""


@dataclass(frozen=True, slots=True)
class Loop:
    """A reply that must not go on as it is."""

    detection: Detection
    cut: bool
    """A stream rule found it. Otherwise a history rule refused the complete reply."""
    final: bool = False
    """No retry can help."""
    reports: bool = False
    """The retry is the last, and asks only for what the model has found out."""
    opaque: bool = False
    """The reply holds something that a retry could lose or repeat, so there is none."""
    whole_calls: int = 0
    """How many of the reply's calls were complete before the loop, and are delivered."""
    innocent: Sequence[int] = ()
    """The positions of the calls that are blocked only because they came with one that repeats."""

    @property
    def channel(self) -> str:
        return self.detection.span.channel if self.detection.span else ""

    def trim(self, message: Message) -> Message:
        """The attempt with one copy of its loop. A call that we cut goes nowhere, not even back upstream."""
        span, text, reasoning = self.detection.span, message.text, message.reasoning
        if span and span.channel == "content":
            text = text[: cut_point(text, span.keep)]
        elif span and span.channel == "reasoning":
            reasoning = reasoning[: span.keep]
        return Message("assistant", text, reasoning, () if self.cut else message.calls)

    @property
    def concludes(self) -> bool:
        """The reasoning was only too long, so the model is asked for its answer from it."""
        return self.detection.rule in (UNFINISHED, "reasoning_budget")


@dataclass(frozen=True, slots=True)
class ReplySoFar:
    """What there is of the reply, from all attempts."""

    written: Message
    """As the model wrote it, loop included."""
    good: Message
    """With one copy of the loop."""
    text: str
    """The good answer text, and any more that the client has, up to the end of that line or sentence."""
    source: Reply
    turn: Message
    """The attempt that a hidden turn is made from, and its own part of `good`."""
    sent: bool = False
    """The client has some answer text."""
    unfinished: bool = False
    """The answer text was cut, now or in an earlier attempt."""
    broken: bool = False
    """`text` has a structure that no later text can mend, or an action more than once."""


@dataclass(frozen=True, slots=True)
class Situation:
    """Where a request stands."""

    request: Request
    profile: Profile
    dialect: str
    upstream: str
    """The name of the upstream that the caller addressed."""
    now: float
    can_edit: bool
    """False while the store is down: an edit that cannot be replayed would do harm."""
    server: ModelServer = UNKNOWN
    refused: Set[str] = frozenset()
    """Those of a retry's extras that the model does not take."""
    retries: int = 0
    switched: bool = False
    concluded: bool = False
    """The model was already asked to answer from its reasoning."""
    acts_by: str = ""
    """For an agent, `calls` or `text`."""
    can_pay: bool = True
    """No budget is spent."""
