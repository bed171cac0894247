"""One failure, after each new attempt."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.algorithms.intent import allowance, is_exempt, with_way_out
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
from loopbreak_detectors.transcript.results.error_fingerprint import Fault, fault_of
from loopbreak_detectors.transcript.sameness import UNKNOWN
from loopbreak_detectors.transcript.turns import ToolStep

ID = "same_failure"
_GAP = 4
"""The most turns from one sighting to the next."""
_DETOURS = 1
"""More failures of other kinds show an agent that is getting somewhere else."""
_UNLIKE = 0.35
_LONG = 15
"""Lines of output beyond which some always differ, unless it comes from a build or test tool."""
_LOOKED_AT = 80
_CHECK_SIGHTINGS = 3
"""So many more for a known build or test tool, which error_loop follows in more detail."""


@dataclass(frozen=True, slots=True)
class SameFailureOptions:
    advise_after: int = option(4, "Sightings of one failure before a note. 0 gives no note.")
    block_after: int = option(6, "Sightings before another try of the same kind is blocked. 0 never blocks.")


def _sightings(transcript: ParsedTranscript) -> list[tuple[int, ToolStep]]:
    """The latest failure, each time that it came with nothing new, newest first."""
    if ID not in transcript.memo:
        seen = _without_news(transcript, _find(transcript))
        # An unbroken run of one step is tool_loop's, which has its own limits for it.
        plain = len({step.key for _, step in seen}) == 1 and seen[0][0] - seen[-1][0] < len(seen)
        transcript.memo[ID] = [] if plain else seen
    found: list[tuple[int, ToolStep]] = transcript.memo[ID]
    return found


def _find(transcript: ParsedTranscript) -> list[tuple[int, ToolStep]]:
    turns, misses = transcript.turns, transcript.config.vocabulary["misses"]
    found: list[tuple[int, ToolStep]] = []
    passed: set[str] = set()
    error: Fault | None = None
    latest, detours = len(turns), 0
    for position in range(len(turns) - 1, max(-1, len(turns) - _LOOKED_AT), -1):
        if latest - position > _GAP:
            break
        for step in reversed(turns[position].steps):
            if step.key == UNKNOWN:
                continue
            if (
                step.waiting
                or is_exempt(transcript, step.call.name)
                or (step.goes_wrong and step.call.key in passed)
            ):
                return found
            if not step.goes_wrong:
                passed.add(step.call.key)
            elif position < latest:
                own = fault_of(transcript.answer(position, step))
                # Each item of a batch may be missing, so only one call can show that a miss is no news.
                other = bool(found) and step.call.key != found[0][1].call.key
                error = error or own
                same = own.last == error.last or (
                    not other and len(own.lines) > _LONG and _are_alike(own, error)
                )
                if same and not (other and misses.occur_in(own.last.lower())):
                    found.append((latest := position, step))
                elif step.call.kind != "edit" and (detours := detours + 1) > _DETOURS:
                    return found
    return found


def _without_news(
    transcript: ParsedTranscript, found: list[tuple[int, ToolStep]]
) -> list[tuple[int, ToolStep]]:
    """Output that changes after an edit, or edits to one new file after another, may be closing in."""
    for count, ((position, step), (before, earlier)) in enumerate(pairwise(found), 1):
        now, then = (fault_of(transcript.answer(*each)) for each in ((position, step), (before, earlier)))
        older = _edits(transcript, max(0, before - 2 * _GAP), before)
        new = [
            each
            for each in _edits(transcript, before + 1, position)
            if all(each.key != old.key for old in older)
        ]
        elsewhere = any(each.paths and all(each.paths != old.paths for old in older) for each in new)
        exact = bool(step.call.check) or len(now.lines) <= _LONG
        changed = (
            now.key != then.key if step.call.check else now.lines != then.lines or now.files != then.files
        )
        judged = bool(new) or step.call.key != earlier.call.key
        if elsewhere or (new and exact and changed) or (judged and not _are_alike(now, then)):
            return found[:count]
    return found


def _are_alike(one: Fault, other: Fault) -> bool:
    return len(one.lines ^ other.lines) <= _UNLIKE * len(one.lines | other.lines)


def _edits(transcript: ParsedTranscript, first: int, last: int) -> list[ParsedCall]:
    return [step.call for turn in transcript.turns[first : last + 1] for step in turn.steps if step.edits]


def _limit(transcript: ParsedTranscript, usual: int, step: ToolStep) -> int:
    return max(
        usual + _CHECK_SIGHTINGS * bool(step.call.check or not step.failed), requested_times(transcript) + 1
    )


def _review(transcript: ParsedTranscript) -> Detection | None:
    usual = transcript.config.options(ID, last_tool(transcript)).advise_after
    if (
        not usual
        or len(transcript.turns) < usual
        or not any(s.goes_wrong for s in transcript.turns[-1].steps)
    ):
        return None
    seen = _sightings(transcript)
    if not seen or len(seen) < _limit(transcript, usual, seen[0][1]):
        return None
    return _detection(transcript, seen, "advise", seen[0][1].call)


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    if not proposal.calls or not any(s.goes_wrong for turn in transcript.turns[-_GAP:] for s in turn.steps):
        return None
    call = proposal.calls[0]
    usual = transcript.config.options(ID, call.name).block_after
    seen = _sightings(transcript) if 0 < usual <= len(transcript.turns) else []
    if not seen or len(seen) < allowance(
        transcript, proposal, call.name, _limit(transcript, usual, seen[0][1])
    ):
        return None
    steps = [step for _, step in seen[:8]]
    if not all(_is_another_try(each, steps) for each in proposal.calls):
        return None
    return with_way_out(transcript, _detection(transcript, seen, "block", call), call)


def _is_another_try(call: ParsedCall, steps: list[ToolStep]) -> bool:
    """A real change of approach must get through."""
    alike = [step.call for step in steps if (step.call.name, step.call.kind) == (call.name, call.kind)]
    if len({each.key for each in alike}) == 1:
        return alike[0].key == call.key  # No variation of it has been tried.
    return any(each.key == call.key for each in alike) or is_variation(call, alike)


def _detection(
    transcript: ParsedTranscript, seen: list[tuple[int, ToolStep]], level: Level, call: ParsedCall
) -> Detection:
    error, count = fault_of(transcript.answer(*seen[0])).last or "(no message)", len(seen)
    return Detection(
        ID,
        level,
        f"{count} attempts, lately with {name(seen[0][1].call.name)}, ended in one failure",
        "MSG_SAME_FAILURE",
        {"count": count, "error": error},
        {"toolName": call.name, "count": count},
        unit=error,
        indexes=indexes(transcript, (position for position, _ in seen)),
        tool=call.name,
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """Attempt after attempt ends in the same failure, whatever is done in between.

A failure is known by its last error line, without positions, times and ids. It must come back within four
turns each time, from any call. Only a call like those that failed is blocked. A known build or test tool gets
three more sightings, so that `error_loop` speaks first.

These pass: output that changes after an edit, a retry after a wait, a call that has succeeded since, and
different items that are each not found.""",
    SameFailureOptions,
    HistoryDetector(_review, _check),
    {"MSG_SAME_FAILURE": ("count", "error")},
)
