"""Wandering over old ground, with a new step now and then."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.algorithms.intent import is_exempt, may_block, with_way_out
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, last_tool, requested_times
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.calls.classify import ParsedCall
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.progress import SURE, progress_of

ID = "old_ground"
_FEW = 3
"""So few different results are one failure or one receipt, which other rules judge."""


@dataclass(frozen=True, slots=True)
class OldGroundOptions:
    window: int = option(12, "The latest turns that are looked at.", ge=1, le=200)
    advise_after: int = option(8, "Those with nothing new, before a note. 0 gives no note.")
    block_after: int = option(9, "Those before a call that was already made is blocked. 0 never blocks.")


def _old(transcript: ParsedTranscript, options: OldGroundOptions, needed: int) -> list[int]:
    """The turns in the window that got nowhere, if there are enough."""
    turns, progress = transcript.turns, progress_of(transcript)
    window = range(len(turns))[-options.window :]
    if not 0 < needed <= len(window) or len(turns) <= requested_times(transcript):
        return []
    steps = [step for at in window for step in turns[at].steps]
    if any(step.waiting or is_exempt(transcript, step.call.name) for step in steps):
        return []
    # Amid failures that come back, a known result is no news even after an edit or from another call.
    failures = [step.result.key for step in steps if step.goes_wrong]
    troubled = len(failures) > len(set(failures)) and len({step.result.key for step in steps}) > _FEW
    old = []
    for position in reversed(window):
        if (troubled and progress.is_known(position)) or progress.weight(position) >= SURE:
            old.append(position)
        elif window.stop - position - len(old) > len(window) - needed:
            return []
    # A run of repeats with at most one break is for tool_loop and no_progress, which have their own limits.
    breaks = sum(later - at > 1 for later, at in pairwise(old))
    plain = breaks < 2 and sum(at in progress.repeats for at in old) >= len(old) - 1
    return old if len(old) >= needed and not plain and (troubled or breaks > 1) else []


def _review(transcript: ParsedTranscript) -> Detection | None:
    options: OldGroundOptions = transcript.config.options(ID, last_tool(transcript))
    old = _old(transcript, options, options.advise_after)
    if not old or old[0] != len(transcript.turns) - 1:
        return None
    return _detection(transcript, old, "advise", transcript.turns[-1].steps[-1].call, options)


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    called = progress_of(transcript).called
    if not proposal.calls or any(call.key not in called for call in proposal.calls):
        return None
    call = proposal.calls[0]
    options: OldGroundOptions = transcript.config.options(ID, call.name)
    old = _old(transcript, options, options.block_after)
    spent = {step.call.key for at in old for step in transcript.turns[at].steps}
    if not all(each.key in spent and may_block(transcript, proposal, each) for each in proposal.calls):
        return None
    return with_way_out(transcript, _detection(transcript, old, "block", call, options), call)


def _detection(
    transcript: ParsedTranscript, old: list[int], level: Level, call: ParsedCall, options: OldGroundOptions
) -> Detection:
    values = {"count": len(old), "window": min(options.window, len(transcript.turns))}
    return Detection(
        ID,
        level,
        "{count} of the last {window} turns brought only what was known".format_map(values),
        "MSG_OLD_GROUND",
        values,
        {"toolName": call.name, **values},
        unit=call.label,
        indexes=indexes(transcript, old),
        tool=call.name,
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """Most of the latest turns bring only what was known, though a new step comes now and then.

A turn counts if it would count for `tool_loop` or `no_progress`. While failures come back, so does any long
result that was seen before, whichever call brought it. Only a call that is
among those turns is blocked.

These pass: polling, and edit-test cycles, in which every other turn is a new edit.""",
    OldGroundOptions,
    HistoryDetector(_review, _check),
    {"MSG_OLD_GROUND": ("count", "window")},
)
