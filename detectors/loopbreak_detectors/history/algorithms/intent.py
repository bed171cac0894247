"""Repeats that may be meant. From the wire, a poll or a further step can look just like a loop."""

from __future__ import annotations

from dataclasses import replace

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import Proposal, is_named
from loopbreak_detectors.transcript.calls.classify import ParsedCall
from loopbreak_detectors.transcript.parsed import ParsedTranscript

PHRASE = "this repeat is intended"
"""A model that writes this gets the patience of a poll. It is not more, since a looping model can say so."""
WAY_OUT = "wayOut"
"""In a detection's values: the phrase, where it would let the call through."""
_RECALLED = 64
_OWNER = "tool_loop"
"""The rule whose options set the limits, which the other rules share."""


def is_declared(transcript: ParsedTranscript, proposal: Proposal | None = None) -> bool:
    """Whether the model has lately said that it means to repeat itself, or was told to poll."""
    if "declared" not in transcript.memo:
        prompt = transcript.instruction()
        replies = map(transcript.reply, range(len(transcript.turns))[-_RECALLED:])
        transcript.memo["declared"] = bool(prompt and prompt.polls) or any(
            PHRASE in reply.text[-2000:].lower() for reply in replies
        )
    return bool(transcript.memo["declared"] or (proposal and PHRASE in proposal.message.text.lower()))


def is_exempt(transcript: ParsedTranscript, tool: str) -> bool:
    """Whether the user lets this tool repeat. Another rule must not undo that."""
    return is_named(tool, transcript.config.options(_OWNER, tool).exempt)


def allowance(transcript: ParsedTranscript, proposal: Proposal, tool: str, usual: int) -> int:
    """The usual number of repeats, or more once the model has said that it means them."""
    options = transcript.config.options(_OWNER, tool)
    return max(usual, options.patience * options.block_after) if is_declared(transcript, proposal) else usual


def least_repeats(transcript: ParsedTranscript, proposal: Proposal, tool: str) -> int:
    """How often a call that succeeds is let through."""
    return allowance(transcript, proposal, tool, transcript.config.options(_OWNER, tool).meant_repeats)


def may_block(transcript: ParsedTranscript, proposal: Proposal, call: ParsedCall) -> bool:
    """Whether a call that was made before has had all the repeats that it may be meant to have."""
    same = [step for _, step in transcript.steps() if step.call.key == call.key]
    if not same or call.only_looks:
        return True
    if not same[-1].may_be_meant:
        return len(same) >= allowance(transcript, proposal, call.name, 0)
    # In a cycle each round costs several turns, so the first round counts too.
    cycles = transcript.steps()[-1][1].call.key != call.key
    repeats = sum(step.key == same[-1].key for step in same) + cycles
    return repeats >= least_repeats(transcript, proposal, call.name)


def with_way_out(transcript: ParsedTranscript, found: Detection, call: ParsedCall) -> Detection:
    """The detection, with the phrase for its note if that would help."""
    helps = not (call.only_looks or is_declared(transcript))
    return replace(found, values={**found.values, WAY_OUT: PHRASE}) if helps else found
