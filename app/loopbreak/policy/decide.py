"""What follows a loop in a reply: a retry, an ending, or nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from loopbreak.dialects.base import Reply
from loopbreak.journal.records import Route
from loopbreak.policy.endings import Stop, early_stop, stop_for
from loopbreak.policy.situation import JUDGE, SERVER_STOP, UNFINISHED, Loop, ReplySoFar, Situation
from loopbreak_detectors import Config, Detection

Intervention = Literal["resume", "block", "switch", "cut", "halt"]
_LAST_WORDS = 24


@dataclass(frozen=True, slots=True)
class Decision:
    action: Intervention
    stop: Stop | None = None
    """None means another attempt."""
    route: Route | None = None


def allowed_action(found: Detection, config: Config) -> str:
    """The judge is no rule, and so has no setting."""
    return "block" if found.rule == JUDGE else config.action(found.rule, found.tool)


def on_stream(found: Sequence[Detection], config: Config) -> Loop | tuple[Detection, str]:
    """The loop to cut on, or else a detection with the milder action that its rule is set to."""
    first = min(found, key=lambda each: allowed_action(each, config) != "block")
    allowed = allowed_action(first, config)
    return Loop(first, cut=True) if allowed == "block" else (first, allowed)


def is_too_late(loop: Loop, reply: Reply, at: Situation, *, sent: bool) -> bool:
    """For a loop that shows only once the reply has ended: whether acting on it could only add harm."""
    message = reply.message
    if loop.detection.rule == UNFINISHED:
        return at.request.choices > 1 or at.request.only_prefill or not _may_retry(loop, at)
    if at.request.json_mode and sent:
        return True
    if reply.truncated or loop.detection.rule == SERVER_STOP:
        return False
    if loop.channel not in ("content", "reasoning"):
        return "rows" in loop.detection.details and all(_is_json(call.arguments) for call in message.calls)
    if loop.channel == "reasoning":
        return bool(message.calls or message.text.strip())
    return bool(message.calls) or _ends_anew(message.text)


def whole_calls(loop: Loop, reply: Reply) -> int:
    """Returns how many calls were complete before a loop. With 0, a retry is told that none was run."""
    span, calls = loop.detection.span, list(reply.message.calls)
    if span is None or not calls:
        return 0
    if span.channel == "tool_arguments":
        # A reply that came whole may have its loop in any of its calls.
        passages = [(call.arguments, call.arguments[span.start : span.keep]) for call in calls[:-1]]
        if any(len(text) >= span.end and text.count(passage) > 1 for text, passage in passages):
            return 0
        calls.pop()
    elif not _is_json(calls[-1].arguments) and (reply.truncated or _may_be_json(calls[-1].arguments)):
        calls.pop()
    sound = all(_is_json(call.arguments or "{}") or not _may_be_json(call.arguments) for call in calls)
    return len(calls) if sound else 0


def decide(loop: Loop, reply: ReplySoFar, at: Situation) -> Decision:
    ends: Intervention = "cut" if loop.cut else "halt"
    loop = replace(loop, final=loop.final or reply.broken)
    if stop := early_stop(loop, reply, at):
        return Decision(ends, stop)
    route = None if at.switched else switch_route(loop.detection, at)
    action = ends if at.request.choices > 1 else _next_step(loop, at, may_switch=route is not None)
    if action in ("cut", "halt"):
        return Decision(action, stop_for(loop, reply, at, halt=action == "halt"))
    return Decision(action, route=route if action == "switch" else None)


def calls_for_report(decision: Decision, at: Situation) -> bool:
    """Whether this retry is the last before a halt, and follows one that could have gone on with the task."""
    behaviour, request = at.profile.behaviour, at.request
    last = decision.action == "block" and 0 < at.retries == behaviour.retry.budget - 1
    takes_words = request.offers_tools and not (request.forced_tool or request.json_mode)
    return last and takes_words and behaviour.retry.report and behaviour.halt != "stop"


def switch_route(found: Detection, at: Situation) -> Route | None:
    """The other model that the conversation may go to, if there is one."""
    fallback, effects = at.profile.behaviour.fallback, found.effects
    model = (effects.switch and effects.model) or fallback.model
    elsewhere = fallback.upstream not in ("", at.upstream)
    # Another upstream does not have a history that lives at this one.
    if not model or (at.request.previous if elsewhere else model == at.request.model):
        return None
    return Route(model, at.now + (effects.switch or fallback.cooldown), fallback.upstream, at.request.model)


def _next_step(loop: Loop, at: Situation, *, may_switch: bool) -> Intervention:
    budget = at.profile.behaviour.retry.budget
    if loop.cut and (loop.opaque or not budget):
        return "cut"
    if not _may_retry(loop, at):
        return "halt"
    last = budget - at.retries == 1 and not loop.concludes
    if may_switch and (last or (loop.detection.effects.switch and not loop.cut)):
        return "switch"
    return "resume" if loop.cut else "block"


def _may_retry(loop: Loop, at: Situation) -> bool:
    spent = at.retries >= at.profile.behaviour.retry.budget or (loop.concludes and at.concluded)
    return not (spent or loop.final or loop.opaque) and at.can_edit and at.can_pay and at.request.can_retry


def _is_json(arguments: str) -> bool:
    try:
        json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _may_be_json(arguments: str) -> bool:
    """A custom tool takes plain text."""
    return arguments.lstrip()[:1] in ("", "{")


def _ends_anew(text: str) -> bool:
    """Whether the last words were not said before, whatever their numbers, so the model left its loop."""
    ink = text.rstrip()
    if len(text) - len(ink) > _LAST_WORDS:
        return False
    masked = re.sub(r"\d+", "0", ink)
    return masked.find(masked[-_LAST_WORDS:]) == max(0, len(masked) - _LAST_WORDS)
