"""Calls that vary while nothing new comes back."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.algorithms import intent
from loopbreak_detectors.history.base import (
    HistoryDetector,
    Proposal,
    indexes,
    is_variation,
    last_tool,
    name,
    requested_times,
)
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.calls.classify import ParsedCall
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.progress import NEWS, SURE, progress_of
from loopbreak_detectors.transcript.turns import ToolStep

ID = "no_progress"
_NEWS_OUTWEIGHS = 4
"""One turn with something new cancels this many without, so a stray result does not hide a long stall."""
_COMPARED_TURNS = 8


@dataclass(frozen=True, slots=True)
class NoProgressOptions:
    advise_after: int = option(3, "Turns with nothing new before a note. 0 gives no note.")
    block_after: int = option(5, "Such turns before more of the same is blocked. 0 never blocks.")


@dataclass(frozen=True, slots=True)
class _StalledTurns:
    positions: list[int]
    """Newest first."""
    weight: float
    sure: float
    """The weight without the weak evidence."""


def _stall(transcript: ParsedTranscript) -> _StalledTurns | None:
    """The heaviest stretch at the end. A stray new result is set against it, and a new edit ends it."""
    progress, last = progress_of(transcript), len(transcript.turns) - 1
    if progress.weight(last) <= 0:
        return None
    positions: list[int] = []
    total = sure = 0.0
    best = (0.0, 0.0, 0)
    for position in range(last, -1, -1):
        weight = progress.weight(position)
        if weight == NEWS:
            total, sure = total - _NEWS_OUTWEIGHS, sure - _NEWS_OUTWEIGHS
            if position <= progress.changed or total < best[0] - 2 * _NEWS_OUTWEIGHS:
                break
        elif weight:
            positions.append(position)
            total, sure = total + weight, sure + (weight if weight >= SURE else 0)
            best = max(best, (total, sure, len(positions)))
    del positions[best[2] :]
    varied = any(
        position not in progress.repeats
        for position in range(positions[-1], last + 1)
        if position not in progress.asides
    )
    return _StalledTurns(positions, best[0], best[1]) if varied else None  # Plain repeats are tool_loop's.


def _review(transcript: ParsedTranscript) -> Detection | None:
    limit = transcript.config.options(ID, last_tool(transcript)).advise_after
    stall = _stall(transcript) if limit else None
    if stall is None or stall.weight < max(limit, requested_times(transcript)):
        return None
    return _detection(transcript, stall, "advise", last_tool(transcript))


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    if not proposal.calls:
        return None
    tool = proposal.calls[0].name
    limit = transcript.config.options(ID, tool).block_after
    stall = _stall(transcript) if limit else None
    if stall is None or stall.sure < max(limit, requested_times(transcript) + 1):
        return None
    recent = [step for at in stall.positions[:_COMPARED_TURNS] for step in transcript.turns[at].steps[:8]]
    if not all(_is_more_of(call, recent) for call in proposal.calls):
        return None
    if not all(call.only_looks for call in proposal.calls):
        meant = all(step.may_be_meant for step in recent if not step.call.only_looks)
        least = (
            intent.least_repeats(transcript, proposal, tool)
            if meant
            else intent.allowance(transcript, proposal, tool, 0)
        )
        if len(stall.positions) + 1 < least:
            return None
    return intent.with_way_out(transcript, _detection(transcript, stall, "block", tool), proposal.calls[0])


def _is_more_of(call: ParsedCall, steps: list[ToolStep]) -> bool:
    """A real change of approach must get through."""
    if call.inert or any(step.call.key == call.key for step in steps):
        return True
    alike = [step for step in steps if (step.call.name, step.call.kind) == (call.name, call.kind)]
    if call.kind == "edit":
        alike = [step for step in alike if step.failed and step.call.paths == call.paths]
    return is_variation(call, (step.call for step in alike))


def _detection(transcript: ParsedTranscript, stall: _StalledTurns, level: Level, tool: str) -> Detection:
    step, count = transcript.turns[-1].steps[-1], len(stall.positions)
    return Detection(
        ID,
        level,
        f"{count} turns of varying calls, lately to {name(step.call.name)}, brought nothing new",
        "MSG_NO_PROGRESS",
        {"count": count, "call": step.call.label, "result": step.result.excerpt or "(nothing)"},
        {"toolName": tool, "count": count},
        unit=step.call.label,
        indexes=indexes(transcript, stall.positions),
        tool=tool,
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """Calls vary while nothing new comes back.

A turn counts when it gets a known error again, rewords a call for the same result, finds what an earlier
read or search found, or runs a command that does nothing, such as `echo`. A read that shows no new line
counts half. A repeated "not found", an empty search, or a long script that is sent again with another number
counts for less, and never leads to a block. Only a call like those that got nowhere is blocked.

These pass: batches of different items with the same short reply, paging, polling, and anything with new
edits in between.""",
    NoProgressOptions,
    HistoryDetector(_review, _check),
    {"MSG_NO_PROGRESS": ("count", "call", "result")},
)
