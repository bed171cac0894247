"""What follows a loop in a reply: a retry, an ending, or nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects.base import Reply, Request
from loopbreak.journal.records import Route
from loopbreak.policy.decision import JUDGE, Action, Decision
from loopbreak.policy.endings import early_stop, stop_for
from loopbreak.policy.situation import ReplySoFar, Situation
from loopbreak_detectors import Config, Detection, Message

_LAST_WORDS = 24
_ADVICE_IN_VAIN = 2


def allowed_action(found: Detection, config: Config) -> str:
    """The judge is no rule, and so has no setting."""
    return "block" if found.rule == JUDGE else config.action(found.rule, found.tool)


def on_stream(found: Sequence[Detection], config: Config) -> Decision:
    """Returns a cut for the stream rules' detections, or else the milder action that they are set to."""
    first = min(found, key=lambda each: allowed_action(each, config) != "block")
    allowed = allowed_action(first, config)
    action: Action = "cut" if allowed == "block" else "advise" if allowed == "advise" else "observe"
    return Decision(first, action, in_stream=True)


def must_pass(request: Request, reply: Message, *, ended: bool) -> bool:
    """Tells whether stopping a reply would part a call from its result in the upstream's own conversation.

    That keeps a finished turn with the calls that we withhold, and nothing of a turn that we cut, not even
    the results in its input. Either way it would refuse every later request.
    """
    if not request.in_conversation:
        return False
    return bool(reply.calls) or (not ended and any(each.role == "tool" for each in request.messages))


def is_too_late(loop: Decision, reply: Reply, at: Situation, *, sent: bool) -> bool:
    """Tells whether acting on a loop that shows only at the end of its reply could only add harm."""
    message = reply.message
    if loop.ran_out:
        return at.request.choices > 1 or at.request.only_prefill or not _may_retry(loop, at)
    if loop.runs_on:
        return True
    if reply.truncated or loop.by_server:
        return False
    if loop.in_records or (at.request.json_mode and sent):
        return True
    if loop.channel not in ("content", "reasoning"):
        return "rows" in loop.detection.details and all(_is_json(call.arguments) for call in message.calls)
    if loop.channel == "reasoning":
        return bool(message.calls or message.text.strip())
    return bool(message.calls) or _ends_anew(message.text)


def whole_calls(loop: Decision, reply: Reply) -> int:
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


def decide(loop: Decision, reply: ReplySoFar, at: Situation) -> Decision:
    """Works out what follows a loop in a reply: an ending, which has a `stop`, or else another attempt."""
    ends: Action = "cut" if loop.in_stream else "halt"
    loop = replace(loop, action="halt" if reply.broken else loop.action, route=None)
    if stop := early_stop(loop, reply, at):
        return replace(loop, action=ends, stop=stop)
    route = None if at.switched else switch_route(loop.detection, at)
    action = ends if at.request.choices > 1 else _next_step(loop, at, may_switch=route is not None)
    if action in ("cut", "halt"):
        return replace(loop, action=action, stop=stop_for(loop, reply, at, halt=action == "halt"))
    return replace(loop, action=action, route=route if action == "switch" else None)


def calls_for_report(loop: Decision, at: Situation, advised: int) -> bool:
    """Tells whether this retry is the last before a halt, and follows a chance to go on.

    That is an earlier retry, or advice: the agent was `advised` so often in this stall, with no new step.
    """
    behaviour, request = at.profile.behaviour, at.request
    in_vain = advised >= _ADVICE_IN_VAIN and behaviour.retry.budget > 1 and not behaviour.fallback.model
    last = loop.action == "block" and (in_vain or 0 < at.retries == behaviour.retry.budget - 1)
    takes_words = request.offers_tools and not (request.forced_tool or request.json_mode)
    return last and takes_words and behaviour.retry.report and behaviour.halt != "stop"


def switch_route(found: Detection, at: Situation) -> Route | None:
    """Returns the other model that the conversation may go to, if there is one."""
    fallback, effects = at.profile.behaviour.fallback, found.effects
    model = (effects.switch and effects.model) or fallback.model
    elsewhere = fallback.upstream not in ("", at.upstream)
    # Another upstream does not have a history that lives at this one.
    if not model or (at.request.previous if elsewhere else model == at.request.model):
        return None
    return Route(model, at.now + (effects.switch or fallback.cooldown), fallback.upstream, at.request.model)


def _next_step(loop: Decision, at: Situation, *, may_switch: bool) -> Action:
    budget = at.profile.behaviour.retry.budget
    if loop.in_stream and (at.opaque or loop.runs_on or not budget):
        return "cut"
    if not _may_retry(loop, at):
        return "halt"
    last = budget - at.retries == 1 and not loop.concludes
    if may_switch and (last or (loop.detection.effects.switch and not loop.in_stream)):
        return "switch"
    return "resume" if loop.in_stream else "block"


def _may_retry(loop: Decision, at: Situation) -> bool:
    spent = at.retries >= at.profile.behaviour.retry.budget or (loop.concludes and at.concluded)
    return (
        not (spent or loop.action == "halt" or at.opaque)
        and at.can_edit
        and at.can_pay
        and at.request.can_retry
    )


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
    """Tells whether the model left its loop: its last words are new, whatever their numbers."""
    ink = text.rstrip()
    if len(text) - len(ink) > _LAST_WORDS:
        return False
    masked = re.sub(r"\d+", "0", ink)
    return masked.find(masked[-_LAST_WORDS:]) == max(0, len(masked) - _LAST_WORDS)
