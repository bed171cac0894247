"""What the policy is told when it must decide about a loop in a reply."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from loopbreak.dialects.base import Reply, Request
from loopbreak.dialects.servers import UNKNOWN, ModelServer
from loopbreak.policy.decision import Decision
from loopbreak.policy.fit import cut_point
from loopbreak.policy.good_records import ends_in_json
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Message


@dataclass(frozen=True, slots=True)
class ReplySoFar:
    """Holds what all attempts together have written of the reply."""

    written: Message
    """This is the reply as the model wrote it, loop included."""
    good: Message
    """This is the reply with one copy of the loop."""
    text: str
    """This is the good answer text, and any more that the client has, to the end of that line or sentence."""
    source: Reply
    turn: Message
    """A hidden turn is made from the attempt `source`, and says this, which is that one's part of `good`."""
    sent: bool = False
    """The client has some answer text."""
    unfinished: bool = False
    """The answer text was cut, now or in an earlier attempt."""
    broken: bool = False
    """`text` has a structure that no later text can mend, or an action more than once."""
    is_data: bool = False
    """The loop was in records, or in an answer that must be JSON."""


@dataclass(frozen=True, slots=True)
class Situation:
    """Says where a request stands."""

    request: Request
    profile: Profile
    dialect: str
    upstream: str
    """The caller addressed the upstream of this name."""
    now: float
    can_edit: bool
    """This is false while the store is down: an edit that cannot be replayed would do harm."""
    server: ModelServer = UNKNOWN
    refused: Set[str] = frozenset()
    """The model does not take these options of a retry."""
    retries: int = 0
    switched: bool = False
    concluded: bool = False
    """The model was already asked to answer from its reasoning."""
    acts_by: str = ""
    """An agent acts by `calls` or by `text`, and a plain chat by neither."""
    can_pay: bool = True
    """No budget is spent."""
    opaque: bool = False
    """The reply holds something that a retry could lose or repeat, so there is none."""


def without_loop(message: Message, loop: Decision) -> Message:
    """Returns a reply with one copy of its loop. A call that we cut goes nowhere, not even back upstream."""
    span, text, reasoning = loop.detection.span, message.text, message.reasoning
    if span and span.channel == "content" and loop.in_records:
        text = text[: span.keep]
        # Without its comma, an array can still be closed.
        text = text.rstrip().removesuffix(",") if ends_in_json(text) else text
    elif span and span.channel == "content":
        text = text[: cut_point(text, span.keep)]
    elif span and span.channel == "reasoning":
        reasoning = reasoning[: span.keep]
    return Message("assistant", text, reasoning, () if loop.in_stream else message.calls)
