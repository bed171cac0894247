"""Steps that are the same as others, though their text is not: near clicks and shortened old results."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.turns import AgentTurn, ToolStep

UNKNOWN = "unknown"
"""The key of a step whose result the client has left out. It is neither a repeat nor news."""
_PLACEHOLDER = 200
_SAME_START = 30
_NEAR = 32
"""Pixels, which is about the size of a small button."""
_CLICKS = 8


def aligned(turns: list[AgentTurn]) -> list[AgentTurn]:
    """The turns, with equal keys for steps that are the same."""
    if not any(turn.loose for turn in turns):
        return turns
    whole: dict[str, list[ToolStep]] = {}
    for turn in turns:
        for step in turn.steps:
            if not step.result.shortened:
                whole.setdefault(step.call.key, []).append(step)
    witnesses = {call: steps[0] for call, steps in whole.items() if _speak_for_the_rest(steps)}
    clicks: deque[ParsedCall] = deque(maxlen=_CLICKS)

    def align(step: ToolStep, latest: bool) -> ToolStep:
        if step.result.shortened and not latest:
            step = _restored(step, witnesses.get(step.call.key))
        if step.call.point:
            call = _nearest(step.call, clicks)
            if call is step.call:
                clicks.append(call)
            elif step.key != UNKNOWN:
                return replace(step, call=call, key=call.key + step.result.key)
        return step

    # A tool that cuts its own output does so in the latest result too, and then nothing was taken from us.
    own = {step.call.key for step in turns[-1].steps if step.result.shortened}
    return [
        AgentTurn(tuple(align(step, step.call.key in own) for step in turn.steps), turn.answers)
        if turn.loose
        else turn
        for turn in turns
    ]


def near_click(call: ParsedCall, turns: Sequence[AgentTurn]) -> ParsedCall:
    """The call, or a recent click that it repeats."""
    return _nearest(call, (s.call for turn in turns[-_CLICKS:] for s in turn.steps)) if call.point else call


def _nearest(call: ParsedCall, earlier: Iterable[ParsedCall]) -> ParsedCall:
    assert call.point
    tool, x, y = call.point
    near = (
        each
        for each in earlier
        if each.point
        and each.point[0] == tool
        and max(abs(each.point[1] - x), abs(each.point[2] - y)) <= _NEAR
    )
    return next(near, call)


def _speak_for_the_rest(steps: list[ToolStep]) -> bool:
    """Whether a call's remaining results show what it returned before. One answer to a poll does not."""
    return all(step.key == steps[0].key for step in steps) and (len(steps) > 1 or not steps[0].may_be_meant)


def _restored(step: ToolStep, witness: ToolStep | None) -> ToolStep:
    gone = step.result.size <= _PLACEHOLDER
    if witness and (gone or step.result.excerpt[:_SAME_START] == witness.result.excerpt[:_SAME_START]):
        return replace(witness, offset=step.offset)
    return replace(step, key=UNKNOWN) if gone else step
