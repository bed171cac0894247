"""What follows a loop in a reply: a retry of some kind, or an ending."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from loopbreak.dialects.base import Ending, Request
from loopbreak.journal.records import Route
from loopbreak.policy import notes
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection, Message

Intervention = Literal["resume", "block", "switch", "cut", "halt"]


@dataclass(frozen=True, slots=True)
class Loop:
    """A reply that must not go on as it is."""

    detection: Detection
    cut: bool
    """A stream rule found it. Otherwise a history rule refused the complete reply."""
    final: bool = False
    """No retry can help."""

    @property
    def channel(self) -> str:
        return self.detection.span.channel if self.detection.span else ""

    def trim(self, message: Message, prefill: str) -> Message:
        """The attempt with one copy of its loop. A call that we cut goes nowhere, not even back upstream."""
        span, text, reasoning = self.detection.span, message.text, message.reasoning
        if span and span.channel == "content":
            text = text[: span.keep]
        elif span and span.channel == "reasoning":
            reasoning = reasoning[: span.keep]
        return Message("assistant", prefill + text, reasoning, () if self.cut else message.calls)


@dataclass(frozen=True, slots=True)
class Situation:
    """Where a request stands when a loop is found."""

    request: Request
    profile: Profile
    upstream: str
    """The name of the upstream that the caller addressed."""
    now: float
    can_edit: bool
    """False while the store is down: an edit that cannot be replayed would do harm."""
    retries: int = 0
    switched: bool = False
    prefill: str = ""
    text_sent: bool = False
    """The answer text was not held, so the client has it."""
    finished: bool = False
    """The model ended the reply by itself."""


@dataclass(frozen=True, slots=True)
class Stop:
    """How to end a choice without another attempt."""

    said: Message
    """The attempt with its loop trimmed, and with `text` added. Its calls, if any, are delivered."""
    text: str = ""
    """To add to what the client has."""
    ending: Ending = "stop"
    error: bool = False
    """Give `text` as the dialect's error."""
    usable: bool = False
    """The client gets all that it asked for, since only what followed that looped."""


@dataclass(frozen=True, slots=True)
class Decision:
    action: Intervention
    said: Message
    """The attempt with its loop trimmed."""
    stop: Stop | None = None
    """None means another attempt."""
    route: Route | None = None


def on_stream(
    found: Sequence[Detection], profile: Profile, observed: Collection[str]
) -> Loop | tuple[Detection, str] | None:
    """The loop to cut on, or else a detection to record with what it would have caused, or nothing.

    `observed` is what this attempt has recorded so far: its first detection counts, and its first cut.
    """
    action = profile.config.action
    first = min(found, key=lambda each: action(each.rule, each.tool) != "block")
    allowed = action(first.rule, first.tool)
    if allowed == "block" and profile.behaviour.mode == "enforce":
        return Loop(first, cut=True)
    would = "cut" if allowed == "block" else allowed
    return (first, would) if not observed or (would == "cut" and would not in observed) else None


def is_too_late(request: Request, reply: Message) -> bool:
    """For a loop that shows only at a stream's end: a JSON value is all out, so a cut could only add harm."""
    return request.json_mode and bool(reply.text.strip())


def decide(loop: Loop, reply: Message, at: Situation) -> Decision:
    request, said = at.request, loop.trim(reply, at.prefill)
    ends: Intervention = "cut" if loop.cut else "halt"
    if _forced_call_is_complete(loop, reply, at):
        return Decision(ends, said, Stop(replace(said, calls=reply.calls), usable=True))
    if request.json_mode and loop.cut and (end := _complete_value(reply.text)):
        return Decision(ends, said, Stop(replace(said, text=reply.text[:end], calls=()), usable=True))
    if request.json_mode and at.text_sent and reply.text.strip():
        # The client has part of a value, which nothing may enter.
        return Decision(ends, said, Stop(replace(said, calls=()), ending="length"))
    route = None if at.switched else switch_route(loop.detection, at)
    action = ends if request.choices > 1 else _next_step(loop, at, may_switch=route is not None)
    if action in ("cut", "halt"):
        return Decision(action, said, stop_for(loop.detection, said, at, halt=action == "halt"))
    return Decision(action, said, route=route if action == "switch" else None)


def stop_for(found: Detection, said: Message, at: Situation, *, halt: bool) -> Stop:
    said = replace(said, calls=())
    error = halt and at.profile.behaviour.halt == "error" and at.request.choices == 1
    if at.request.json_mode and not error:
        return Stop(said, ending="length")  # No words of ours may reach a JSON parser.
    if not halt and said.text.strip():
        return Stop(said)
    text = notes.halt_text(at.profile, found)
    return Stop(
        replace(said, text=f"{said.text}\n\n{text}" if said.text.strip() else text), text, error=error
    )


def good_text(loop: Loop, stop: Stop | None, request: Request) -> int:
    """How much of the answer the client is to have at a cut. A retry is told that this much was said."""
    if request.json_mode:
        return len(stop.said.text) if stop and stop.usable else 0
    span = loop.detection.span
    return span.keep if span and span.channel == "content" else 0


def switch_route(found: Detection, at: Situation) -> Route | None:
    """The other model that the conversation may go to, if there is one."""
    fallback, effects = at.profile.behaviour.fallback, found.effects
    model = (effects.switch and effects.model) or fallback.model
    elsewhere = fallback.upstream not in ("", at.upstream)
    # Another upstream does not have a history that lives at this one.
    if not model or (at.request.previous if elsewhere else model == at.request.model):
        return None
    return Route(model, at.now + (effects.switch or fallback.cooldown), fallback.upstream)


def continues(loop: Loop, at: Situation) -> bool:
    """Whether the retry is a prefill of the answer so far, in place of a note."""
    request = at.request
    allowed = request.only_prefill or (at.profile.behaviour.retry.prefill and request.can_prefill)
    return allowed and loop.channel == "content" and not request.json_mode


def changes_sampling(loop: Loop, at: Situation) -> bool:
    """Words alone rarely end a stream loop. A call gets one plain try, since penalties can bend its JSON."""
    return loop.cut or at.retries > 0


def _next_step(loop: Loop, at: Situation, *, may_switch: bool) -> Intervention:
    budget = at.profile.behaviour.retry.budget
    left = budget - at.retries
    if loop.cut and not budget:
        return "cut"
    if left <= 0 or loop.final or not (at.can_edit and at.request.can_retry):
        return "halt"
    if may_switch and (left == 1 or (loop.detection.effects.switch and not loop.cut)):
        return "switch"
    return "resume" if loop.cut else "block"


def _forced_call_is_complete(loop: Loop, reply: Message, at: Situation) -> bool:
    """The client forced a tool, the call is whole, and only the text after it loops."""
    if not at.request.forced_tool or at.finished or at.request.choices > 1:
        return False
    whole = bool(reply.calls) and all(_complete_value(call.arguments) for call in reply.calls)
    return whole and loop.channel in ("content", "reasoning")


def _complete_value(text: str) -> int:
    """Where the JSON value that the text starts with ends, or 0 if it is not complete."""
    try:
        return json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))[1]
    except (ValueError, RecursionError):
        return 0
