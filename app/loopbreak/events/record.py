"""What the request path tells the event hub."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from loopbreak_detectors import Detection, Message

Outcome = Literal["recovered", "looped_again", "halted", "unknown"]
OPERATOR = "operator"
"""Stands for the rule when the operator stopped a reply, which is no loop."""


@dataclass(slots=True, eq=False)
class RequestInfo:
    """One inspected client request, from its arrival to its end."""

    id: str
    started: float
    dialect: str
    upstream: str
    """The upstream's name, or `default`."""
    model: str
    mode: str
    tenant: str
    conversation: str
    """An id of our own, within the tenant."""
    session: str = ""
    """The client's session header, if it sent one."""
    turn: int = 0
    """Model turns in the history."""
    token_limit: int | None = None
    messages: Sequence[Message] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The request's credentials, to be masked wherever the conversation quotes them."""
    length: Callable[[], int] = int
    """Characters that the model has produced so far."""
    stop: Callable[[], None] = lambda: None
    """Ends the response validly, as the operator's act."""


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
    """The exact text that the model was given."""
    reply: Message | None = None
    """The reply that was judged, as far as it got. None when the history alone was judged."""
    consecutive: int = 0
    """Stream cuts in a row, this one included."""
    escalated: bool = False
    outcome: Outcome = "unknown"
