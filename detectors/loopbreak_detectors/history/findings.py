"""How a stall is put in words, for its event and its note."""

from __future__ import annotations

from dataclasses import replace

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import indexes, name
from loopbreak_detectors.history.ladder import Score
from loopbreak_detectors.history.reasons import NO_ACTION, NO_PROGRESS, OF_CALLS, OLD_GROUND, TOOL_LOOP
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.outcome import Gain
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip

STEP = "step"
"""A mark's state has the key of the repeated step under this name."""


def repeated(tool: str, label: str, window: int, count: int, result: str | None = None) -> Detection:
    """Describes a call, or a cycle of `window` calls, that has run `count` times."""
    what = f"{name(tool)} was called" if window == 1 else f"a cycle of {window} calls ran"
    outcome = "" if result is None else f" It returned the same each time: {result or '(nothing)'}"
    return Detection(
        TOOL_LOOP,
        "advise",
        f"{what} {count} times" + ("" if result is None else " with nothing new in the results"),
        "MSG_TOOL_LOOP",
        {"windowSize": window, "call": label, "count": count, "outcome": outcome},
        {"toolName": tool, "windowSize": window, "banned": False, "count": count},
        unit=label,
        tool=tool,
    )


def idle(count: int, text: str) -> Detection:
    """Describes replies that took no action, of which the last had this text."""
    summary = (
        f"{count} replies in a row took no action" if count > 1 else "the reply to a note took no action"
    )
    counted = {"count": count}
    return Detection(NO_ACTION, "advise", summary, "MSG_NO_ACTION", counted, counted, unit=clip(text, 200))


def of_idle_turns(transcript: ParsedTranscript, positions: list[int]) -> Detection:
    count = sum(not transcript.turns[at].steps for at in positions)
    return replace(idle(count, transcript.reply(-1).text), indexes=indexes(transcript, positions))


def of_stale_calls(transcript: ParsedTranscript, score: Score, proposed: ParsedCall | None) -> Detection:
    """Describes the turns of a score under the reason that weighs most."""
    reason = max(OF_CALLS, key=lambda each: score.reasons[each])
    acting = [at for at in score.positions if transcript.turns[at].steps]
    step = transcript.turns[acting[0]].main_step
    call, count = proposed or step.call, len(score.positions)
    if reason == TOOL_LOOP:
        return _of_repeats(transcript, score, acting, call)
    details = {"count": count}
    if reason == OLD_GROUND:
        details["window"] = len(transcript.turns) - score.positions[-1]
        summary = "{count} of the last {window} turns brought only what was known".format_map(details)
    else:
        summary = f"{count} turns of varying calls, lately to {name(step.call.name)}, brought nothing new"
    quotes = {"call": step.call.label, "result": step.result.excerpt or "(nothing)"}
    return Detection(
        reason,
        "advise",
        summary,
        f"MSG_{reason.upper()}",
        {**details, **(quotes if reason == NO_PROGRESS else {})},
        {"toolName": call.name, **details},
        unit=step.call.label,
        indexes=indexes(transcript, score.positions),
        tool=call.name,
    )


def _of_repeats(transcript: ParsedTranscript, score: Score, acting: list[int], call: ParsedCall) -> Detection:
    turns, outcome = transcript.turns, novelty_of(transcript).outcome
    same = [step for _, step in transcript.steps() if step.call.key == call.key]
    step, period = same[-1] if same else turns[acting[0]].main_step, max(1, outcome(acting[0]).back)
    window = sum(len(turn.steps) for turn in turns[acting[0] - period + 1 : acting[0] + 1])
    exact = sum(each.key == step.key for each in same)
    found = repeated(
        call.name, call.label, window, exact if exact > 1 else len(acting) // period + 1, step.result.excerpt
    )
    gain, back, _ = outcome(acting[-1])
    first = acting[-1] - (back if gain == Gain.REPEAT else 0)
    return replace(found, indexes=indexes(transcript, [first, *score.positions]), state={STEP: step.key})
