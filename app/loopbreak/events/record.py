"""What the request path tells the event hub."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from loopbreak.budget.accounts import BUDGET
from loopbreak.budget.calls import UpstreamCall as UpstreamCall
from loopbreak.budget.calls import Use as Use
from loopbreak_detectors import Detection, Message

Outcome = Literal["recovered", "looped_again", "halted", "unknown"]
OPERATOR = "operator"
"""Stands for the rule when the operator stopped a reply, which is no loop."""


@dataclass(frozen=True, slots=True)
class OpenReply:
    """The operator's hold on a request that is under way."""

    length: Callable[[], int] = int
    """Characters that the model has produced so far."""
    written: Callable[[], Message] = lambda: Message("assistant")
    stop: Callable[[], None] = lambda: None
    """Ends the response validly."""


@dataclass(slots=True, eq=False)
class RequestInfo:
    """One model request, from its arrival to its end."""

    id: str
    started: float
    dialect: str
    upstream: str
    """The upstream's name, or `default`."""
    model: str
    mode: str
    """`off` under a pause too."""
    tenant: str
    conversation: str
    """An id of our own, within the tenant."""
    session: str = ""
    """The client's session header, if it sent one."""
    turn: int = 0
    """Model turns in the history."""
    offers_tools: Callable[[], bool] = bool
    messages: Sequence[Message] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The request's credentials, to be masked wherever the conversation quotes them."""
    reply: OpenReply = field(default_factory=OpenReply)
    state: str = ""
    """The state that it leaves its conversation in. Empty if it says nothing of that."""


@dataclass(slots=True, eq=False)
class Incident:
    """One detection and what came of it."""

    id: str
    time: float
    request: RequestInfo
    detection: Detection
    action: str
    """What was done: observe, advise, resume, block, switch, cut or halt."""
    would: str = ""
    """In watch mode, what enforce mode would have done."""
    note: str = ""
    """The exact text that the model was given, or would have been."""
    reply: Message | None = None
    """The reply that was judged, as far as it got. None when the history alone was judged."""
    consecutive: int = 0
    """Stream cuts in a row, this one included."""
    escalated: bool = False
    outcome: Outcome = "unknown"
    saved: int = 0
    """The most tokens that it can have saved."""

    @property
    def is_loop(self) -> bool:
        return kind_of(self.detection.rule, self.action, self.detection.details) == "loop"


def kind_of(rule: str, action: str, details: Mapping[str, Any]) -> str:
    """What an event is about. Only a `loop` is a detection."""
    if rule == BUDGET:
        return {"advise": "budget_low", "halt": "budget_spent"}.get(action, "budget_watched")
    if rule == OPERATOR:
        return "operator_stop"
    return "error_cleared" if details.get("kind") == "cleared" else "loop"
