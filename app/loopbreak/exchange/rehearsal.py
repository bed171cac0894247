"""For watch mode: what enforce mode would do about a loop, worked out by the same policy and not done."""

from __future__ import annotations

from loopbreak.dialects.base import Reply
from loopbreak.exchange.answer import Answer
from loopbreak.policy import decide, notes, recovery
from loopbreak.policy.asks import Asking
from loopbreak.policy.situation import Loop, Situation


def rehearse(loop: Loop, reply: Reply, sent: str, at: Situation) -> tuple[str, str]:
    """The action, and the note that the model would get."""
    progress, cuts = Answer(at.request, at.profile.behaviour).cut(loop, reply, sent), int(loop.cut)
    decision = decide.decide(loop, progress, at)
    if decision.stop:
        return decision.action, "" if decision.stop.usable else notes.note(at.profile, loop.detection, cuts)
    method, _ = recovery.methods(loop, progress, at, frozenset())
    return decision.action, Asking(loop, progress, at, cuts, (), "").ask(method).note


def would_have_sent(loop: Loop, sent: str, hold: str) -> str:
    """Of the answer text that the client has, the part that enforce mode would not have held."""
    span = loop.detection.span
    if hold == "reply":
        return ""
    return sent[: span.keep] if hold == "auto" and span and span.channel == "content" else sent
