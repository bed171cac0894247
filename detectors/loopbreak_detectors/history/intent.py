"""Repeats that may be meant. From the wire, a poll or a further step can look just like a loop."""

from __future__ import annotations

from dataclasses import replace

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import Proposal, is_named, requested_times
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.session import on_arrival
from loopbreak_detectors.steps.turns import ToolStep

PHRASE = "this repeat is intended"
"""A model that writes this gets the patience of a poll. It is not more, since a looping model can say so."""
WAY_OUT = "wayOut"
"""A detection's values have the phrase under this name, where it would let the call through."""
_RECALLED = 64
_OWNER = "tool_loop"
"""The options of this rule say what may repeat, for all of them."""
_PASSING = 2
"""A fault that may pass gets this many times the tries."""
_REAL_WAIT = 5
"""A call that itself waits costs little to repeat, so it gets this many times a poll's patience."""


def is_declared(transcript: ParsedTranscript, proposal: Proposal | None = None) -> bool:
    """Tells whether the model has lately said that it means to repeat itself, or was told to poll."""
    if "declared" not in transcript.memo:
        prompt = transcript.instruction()
        replies = map(transcript.reply, range(len(transcript.turns))[-_RECALLED:])
        transcript.memo["declared"] = bool(prompt and prompt.polls) or any(
            PHRASE in reply.text[-2000:].lower() for reply in replies
        )
    return bool(transcript.memo["declared"] or (proposal and PHRASE in proposal.message.text.lower()))


def is_exempt(transcript: ParsedTranscript, tool: str) -> bool:
    """Tells whether the user lets this tool repeat. Another rule must not undo that."""
    return is_named(tool, transcript.config.options(_OWNER, tool).exempt)


def patience(transcript: ParsedTranscript, proposal: Proposal | None, position: int) -> int:
    """Returns how many times the usual number of repeats this turn's calls may need."""
    steps, before = transcript.turns[position].steps, transcript.turns[position - 1].steps if position else ()
    poll: int = transcript.config.options(_OWNER, steps[-1].call.name).patience
    if any(step.waiting and step.call.kind == "wait" for step in (*steps, *before)):
        return poll * _REAL_WAIT
    if any(step.waiting for step in steps):
        return poll
    if transcript.session and on_arrival(transcript).waited and all(step.may_be_meant for step in steps):
        return poll * _REAL_WAIT
    if not all(step.call.only_looks for step in steps) and is_declared(transcript, proposal):
        return poll
    return _PASSING if any(step.result.may_pass for step in steps) else 1


def stretched(
    transcript: ParsedTranscript, note: float, block: float, factor: float = 1
) -> tuple[float, float]:
    """Returns both limits with this patience, and with room for the repeats that the user asked for."""
    times = requested_times(transcript)
    return note and max(note * factor, times), block and max(block * factor, times + 1)


def meant_repeats(transcript: ParsedTranscript, step: ToolStep) -> int:
    """Returns how often a call that succeeds may run, since it may be a poll or do something each time."""
    usual: int = transcript.config.options(_OWNER, step.call.name).meant_repeats
    if not (usual and step.shows_no_effect and step.call.is_brief):
        return usual
    if (found := transcript.memo.get(key := f"presses {step.call.key}")) is None:
        # "Turn it up to 40" explains that many presses, in any language.
        first = next(at for at, each in transcript.steps() if each.call.key == step.call.key)
        prompt, plan = transcript.instruction(), transcript.prompt(transcript.reply(first))
        counts = usual, plan.largest_count + 1, prompt.largest_count + 1 if prompt else 0
        found = transcript.memo[key] = max(counts)
    return int(found)


def may_block(transcript: ParsedTranscript, proposal: Proposal, call: ParsedCall) -> bool:
    """Tells whether a call that was made before has had all the repeats that it may be meant to have."""
    same = [step for _, step in transcript.steps() if step.call.key == call.key]
    if not same or call.only_looks:
        return True
    options, last = transcript.config.options(_OWNER, call.name), same[-1]
    if is_declared(transcript, proposal):
        return bool(len(same) >= options.patience * options.block_after)
    repeats = sum(step.key == last.key for step in same)
    return not last.may_be_meant or repeats >= meant_repeats(transcript, last)


def with_way_out(transcript: ParsedTranscript, found: Detection, call: ParsedCall) -> Detection:
    """Returns the detection, with the phrase for its note if that would help."""
    helps = not (call.only_looks or is_declared(transcript))
    return replace(found, values={**found.values, WAY_OUT: PHRASE}) if helps else found
