"""`tool_loop` with no regard to results: a sequence of calls that repeats, or a call that was banned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import findings, reasons
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes
from loopbreak_detectors.history.intent import is_exempt
from loopbreak_detectors.history.reasons import TOOL_LOOP
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript

_JUDGED_CALLS = 32
_BAN = "ban"


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    for at, call in enumerate(proposal.calls):
        options = transcript.config.options(TOOL_LOOP, call.name)
        if (
            (options.progress and options.ban < 2)
            or not options.block_after
            or is_exempt(transcript, call.name)
        ):
            continue
        if not options.ban or transcript.config.action(TOOL_LOOP, call.name) == "off":
            continue
        if options.ban == 2 and _is_banned(transcript, call):
            return replace(findings.repeated(call.name, call.label, 1, 2), level="block")
        is_judged = not options.progress and at < _JUDGED_CALLS
        if is_judged and (found := _completes(transcript, proposal.calls[: at + 1], options.block_after)):
            return found
    return None


def with_ban(transcript: ParsedTranscript, found: Detection, proposal: Proposal) -> Detection:
    """Returns a block of `tool_loop` with a lasting ban of its call, if the user asks for that."""
    if found.rule != TOOL_LOOP or transcript.config.options(TOOL_LOOP, found.tool).ban < 2:
        return found
    call = next((each for each in proposal.calls if each.label == found.unit), None)
    if call is None:
        return found
    return replace(found, details={**found.details, "banned": True}, state={**found.state, _BAN: call.exact})


def _is_banned(transcript: ParsedTranscript, call: ParsedCall) -> bool:
    marks = transcript.lasting_marks
    return any(mark.state.get(_BAN) == call.exact and mark.action != "observe" for mark in marks)


def _completes(
    transcript: ParsedTranscript, proposed: Sequence[ParsedCall], repeats: int
) -> Detection | None:
    steps = transcript.steps()
    calls = [*(step.call.exact for _, step in steps), *(call.exact for call in proposed)]
    window = _shortest_period(calls[::-1], repeats) if calls.count(calls[-1]) > 1 else 0
    if not window:
        return None
    evidence = indexes(transcript, (position for position, _ in steps[len(calls) - window * (repeats + 1) :]))
    return replace(
        findings.repeated(proposed[-1].name, proposed[-1].label, window, repeats + 1),
        level="block",
        indexes=evidence,
    )


def _shortest_period(items: Sequence[str], repeats: int) -> int:
    """Returns the shortest opening that is repeated so often straight away, or 0, by the Z algorithm."""
    matches = [0] * len(items)
    left = right = 0
    for shift in range(1, len(items) // (repeats + 1) + 1):
        size = min(right - shift, matches[shift - left]) if shift < right else 0
        while shift + size < len(items) and items[size] == items[shift + size]:
            size += 1
        if size >= shift * repeats:
            return shift
        matches[shift] = size
        if shift + size > right:
            left, right = shift, shift + size
    return 0


RULE = replace(reasons.RULES[TOOL_LOOP], detector=HistoryDetector(check=_check, from_start=True))
