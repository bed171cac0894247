"""How far the release queue may drain before a reply has been judged, and what to do when it is too large."""

from __future__ import annotations

from typing import Literal

from loopbreak.dialects.base import Request, StreamEvent
from loopbreak.journal.history import History
from loopbreak.policy.decision import Decision
from loopbreak.settings.model import Behaviour

Hold = Literal["nothing", "calls", "answer", "all"]
"""This waits for the check of a reply, beside its ending. Reasoning waits only behind one of these."""
RECENT = 600
"""For this many seconds a loop changes how later requests are sent and held."""
PATIENCE = 4000
"""A reply that we stream on a client's behalf may repeat this many characters, and still be judged as if it
had come whole. Otherwise its result would depend on whether another request has looped."""
LEAST_TIMEOUT = 0.5
"""A client that gives up on a whole reply after this many seconds may have waited for a loop."""


def hold(*, enforcing: bool, streamed: bool, answer: bool) -> Hold:
    return "all" if not streamed else "nothing" if not enforcing else "answer" if answer else "calls"


def holds_suspects(behaviour: Behaviour, request: Request) -> bool:
    """Several choices share one queue, so the text of one would hold up the others."""
    return behaviour.hold == "auto" and behaviour.mode == "enforce" and request.choices == 1


def holds_answer(behaviour: Behaviour, history: History, now: float) -> bool:
    """Tells whether a streamed answer waits whole. Text that has gone out can be past mending."""
    if behaviour.hold != "auto" or behaviour.mode != "enforce":
        return behaviour.hold == "reply" and behaviour.mode == "enforce"
    last = history.thread_looped  # The client may have dropped that reply.
    if last and last.unmended and now - last.time < RECENT:
        return True
    return bool(history.entries) and any(record.unmended for _, record in history.records())


def streams_upstream(behaviour: Behaviour, history: History, now: float, *, has_cause: bool) -> bool:
    """Tells whether we stream for a client that did not ask for it. A retry or a time-out is a cause."""
    setting, request = behaviour.stream_upstream, history.request
    if request.stream or setting == "never" or behaviour.mode != "enforce":
        return False
    # Some servers repeat a client's own prefill in a whole reply, and leave it out of a stream.
    if request.choices > 1 or (request.messages and request.messages[-1].role == "assistant"):
        return False
    if has_cause or setting == "always":
        return True
    if not history.model_looped or now - history.model_looped.time >= RECENT:
        return False
    # Servers parse streamed calls with other code, which is a risk to take only where there is cause.
    if history.thread_looped or not request.offers_tools:
        return True
    return any(record.action in ("resume", "cut") or record.unmended for _, record in history.records())


def waits(event: StreamEvent, held: Hold, suspect: int | None, newest: StreamEvent) -> bool:
    """Tells whether the event at the front of the queue waits, and so holds up all behind it.

    `suspect` is where the answer text begins that may turn out to be a loop.
    """
    if event.ending or (event.call and held != "nothing"):
        return True
    if held == "calls":
        return suspect is not None and event.answer_end > suspect
    if held != "answer":
        return held == "all"
    thinks = any(piece[1] == "reasoning" for piece in newest.pieces)
    return (event.leads and not thinks) or any(piece[1] == "content" for piece in event.pieces)


def passes_unread(limit: str, *, enforcing: bool, streamed: bool, spliced: bool) -> bool:
    """Tells whether a reply over this limit goes on unread. Otherwise it ends with an error.

    A spliced response needs its writer, and an event that we cannot hold may be a looping call.
    """
    return not spliced and (limit in ("reply", "text") or not enforcing or not streamed)


def would_have_sent(loop: Decision, sent: str, hold: str) -> str:
    """In watch mode, returns the part of the client's answer text that enforce mode would not have held."""
    span = loop.detection.span
    if hold == "reply":
        return ""
    return sent[: span.keep] if hold == "auto" and span and span.channel == "content" else sent
