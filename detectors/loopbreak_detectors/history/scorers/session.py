"""Stalls that only a session's memory shows: a history that begins again, or one that never grows."""

from __future__ import annotations

from dataclasses import replace

from loopbreak_detectors.history import findings, intent, reasons
from loopbreak_detectors.history.base import Proposal, indexes
from loopbreak_detectors.history.ladder import Evidence, Limits, Score
from loopbreak_detectors.history.reasons import NO_ACTION, TOOL_LOOP
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.session import NO_REPLY, answer_key, knows, on_arrival, shown_key
from loopbreak_detectors.steps.text import digest

_UNSEEN = 2
"""The model cannot see that it repeats itself, and the client may have its reasons, so both limits rise."""


def restarts(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    """Weighs a history that was compacted again and again, with the same steps after each time."""
    memory, turns = transcript.session and on_arrival(transcript), transcript.turns
    if not (memory and memory.restarts and turns and turns[-1].steps):
        return None
    if proposal and not (proposal.calls and knows(memory, (call.key for call in proposal.calls))):
        return None
    call, count = proposal.calls[0] if proposal else turns[-1].steps[-1].call, memory.restarts + 2
    reason, note, block = reasons.limits(transcript, TOOL_LOOP, call.name)
    patience = intent.patience(transcript, proposal, len(turns) - 1)
    # The round that is under way counts towards the note, and is the one that a block ends.
    score = Score.of(
        Limits(reason, *intent.stretched(transcript, note, block, patience)), count - 1 - bool(proposal)
    )
    found = replace(
        findings.repeated(call.name, call.label, 1, count),
        summary=f"the same steps were taken {count} times, each after the history began again",
        indexes=indexes(transcript, [len(turns) - 1]),
        incident=digest(TOOL_LOOP, *memory.steps),
    )
    return Evidence(score, lambda: found)


def echoes(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    """Weighs requests that each show the model the same, and get the same action or an empty reply."""
    memory = transcript.session and on_arrival(transcript)
    if not (memory and memory.echoes) or memory.extended:
        return None
    shown = shown_key(transcript)
    known = [each for each in memory.answers if each.startswith(shown)]
    answer = answer_key(transcript, proposal.message) if proposal else "".join(known[-1:])
    if answer not in known:
        return None
    count, calls = memory.echoes + 1, transcript.reader.calls(proposal.message) if proposal else ()
    if answer.endswith(NO_REPLY):
        reason, note, block = reasons.limits(transcript, NO_ACTION)
        found = replace(findings.idle(count, ""), summary=f"{count} requests in a row got an empty reply")
    else:
        tool = calls[0].name if calls else ""
        reason, note, block = reasons.limits(transcript, TOOL_LOOP, tool)
        meant = transcript.config.options(TOOL_LOOP, tool).meant_repeats
        note, block = note and max(note, meant // _UNSEEN), block and max(block, meant)
        summary = f"{count} requests in a row showed the same, and got the same action"
        found = replace(findings.repeated(tool, tool, 1, count), summary=summary)
    limits = Limits(reason, note, block).times(_UNSEEN)
    if not proposal and count != limits.note:
        return None  # No history holds the mark of an earlier note.
    return Evidence(Score.of(limits, count), lambda: replace(found, incident=digest(reason, answer)))
