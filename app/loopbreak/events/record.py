"""What the request path tells the event hub."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from loopbreak.budget.accounts import BUDGET
from loopbreak.budget.calls import CallTotals, UpstreamCall
from loopbreak.dialects.registry import Work
from loopbreak_detectors import Detection, Message

Outcome = Literal["recovered", "looped_again", "halted", "unknown"]
OPERATOR = "operator"
"""This name stands for the rule when the operator stopped a reply, which is no loop."""


@dataclass(frozen=True, slots=True)
class OpenReply:
    """An open reply lets the operator watch and stop a request that is under way."""

    length: Callable[[], int] = int
    """This counts the characters that the model has produced so far."""
    written: Callable[[], Message] = lambda: Message("assistant")
    stop: Callable[[], None] = lambda: None
    """This ends the response validly."""


class AttemptInfo(Struct):
    """This describes one call to the upstream. Its times are readings of `time.perf_counter`."""

    number: int
    upstream: str
    host: str
    """The host is given with its port."""
    model: str
    stream: bool
    began: float
    ended: float = 0.0
    waited: float = 0.0
    """The request spent this many seconds on the call and on reading its reply."""
    status: int | None = None
    ending: str = ""
    """It ended as complete, cut, abandoned, refused or failed."""
    error: str = ""
    """The error is our own code for a call that broke, or the upstream's status."""
    rule: str = ""
    """This is the last rule that fired on its reply."""
    is_free: bool = False
    """The upstream did not take the call, so it has no usage."""
    call: UpstreamCall | None = None

    @property
    def usage(self) -> CallTotals:
        """Adds up all that is billed for the call, with the work that the provider did inside it."""
        return sum(map(CallTotals.of, self.call.billed() if self.call else ()), CallTotals())

    def end(self, how: str, now: float) -> None:
        """Notes the end of the call. One that had an error is never merely complete or abandoned."""
        if self.status and (self.is_free or self.status >= 400):
            how = "refused"
        elif self.error and how == "abandoned":
            how = "failed"
        self.ending, self.ended = how, now


class Finding(NamedTuple):
    """A finding is what a request's own record keeps of an incident. It has no text."""

    event: str
    time: float
    rule: str
    action: str
    would: str
    outcome: Outcome


@dataclass(slots=True, eq=False)
class RequestInfo:
    """This describes one model request, from its arrival to its end."""

    id: str
    started: float
    dialect: str
    upstream: str
    """The upstream is given by its name, or as `default`."""
    model: str
    mode: str
    """The mode is `off` under a pause too."""
    tenant: str
    conversation: str
    """The conversation has an id of our own, within the tenant."""
    session: str = ""
    """The session is the client's session header, if it sent one."""
    turn: int = 0
    """The history has this many model turns."""
    offers_tools: Callable[[], bool] = bool
    messages: Sequence[Message] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The request's credentials are masked wherever the conversation quotes them."""
    reply: OpenReply = field(default_factory=OpenReply)
    state: str = ""
    """The request leaves its conversation in this state or, if it is empty, as it was."""
    arrived: float = 0.0
    """The request's head came at this reading of `time.perf_counter`."""
    stream: bool = False
    work: Work = "reply"
    attempts: list[AttemptInfo] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    ending: Literal["", "complete", "failed"] = ""
    """This says whether the client gets a whole reply or a failure, which its status may not show."""

    def waive_attempt(self) -> None:
        """Notes that the upstream did not take the latest attempt."""
        if self.attempts:
            self.attempts[-1].is_free = True


@dataclass(slots=True, eq=False)
class Incident:
    """An incident is one detection and what came of it."""

    id: str
    time: float
    request: RequestInfo
    detection: Detection
    action: str
    """The action that was taken is observe, advise, resume, block, switch, cut or halt."""
    would: str = ""
    """In watch mode, this is the action that enforce mode would have taken."""
    note: str = ""
    """The note is the exact text that the model was given, or would have been."""
    reply: Message | None = None
    """This is the reply that was judged, as far as it got, or None if the history alone was judged."""
    consecutive: int = 0
    """This many streams were cut in a row, this one included."""
    escalated: bool = False
    stall: bool = False
    """An agent is stuck, so only a later request can show that it has recovered."""
    is_first: bool = False
    """No earlier event is about the same stall, or about a loop in the same reply."""
    outcome: Outcome = "unknown"
    saved: int = 0
    """The action saved at most this many tokens."""
    note_waits: bool = False
    """No retry carried the note, so only a later request can."""
    folded: int = 0
    """This many repeated turns were left out of what the model was shown with the note."""
    ending: tuple[str, str] | None = None
    """If we ended the response, this is the error's code or else `length` or `stop`, and the text."""

    @property
    def is_loop(self) -> bool:
        return kind_of(self.detection.rule, self.action, self.detection.details) == "loop"


def kind_of(rule: str, action: str, details: Mapping[str, Any]) -> str:
    """Returns what an event is about. Only a `loop` is a detection."""
    if rule == BUDGET:
        return {"advise": "budget_low", "halt": "budget_spent"}.get(action, "budget_watched")
    if rule == OPERATOR:
        return "operator_stop"
    return "error_cleared" if details.get("kind") == "cleared" else "loop"
