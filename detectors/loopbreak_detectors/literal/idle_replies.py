"""`no_action` with no regard to what is said: any replies in a row with no call."""

from __future__ import annotations

from dataclasses import replace

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import findings, reasons
from loopbreak_detectors.history.base import HistoryDetector, Proposal
from loopbreak_detectors.history.reasons import NO_ACTION
from loopbreak_detectors.steps.parsed import ParsedTranscript


def _find(transcript: ParsedTranscript, limit: int) -> Detection | None:
    if transcript.config.options(NO_ACTION).progress:
        return None
    turns, first = transcript.turns, len(transcript.turns)
    while first and not transcript.acts(first - 1):
        first -= 1
    if not 0 < limit <= len(turns) - first:
        return None
    return findings.of_idle_turns(transcript, [*range(first, len(turns))])


def _review(transcript: ParsedTranscript) -> Detection | None:
    return _find(transcript, transcript.config.options(NO_ACTION).advise_after)


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    found = _find(transcript, transcript.config.options(NO_ACTION).block_after)
    if not found or transcript.reader.calls(proposal.message) or proposal.message.provider_calls:
        return None
    return replace(found, level="block")


def with_halt(transcript: ParsedTranscript, found: Detection) -> Detection:
    """Returns a block of `no_action` as a halt, if the user asks for that."""
    halts = found.rule == NO_ACTION and transcript.config.options(NO_ACTION).halt
    return replace(found, level="halt") if halts else found


RULE = replace(reasons.RULES[NO_ACTION], detector=HistoryDetector(_review, _check))
