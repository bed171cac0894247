"""Stalls with a new message between the repeats, as from a simulated user or a hook that refuses each stop.

A *round* is an instruction and the turns that follow it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from loopbreak_detectors.history import findings, intent, reasons
from loopbreak_detectors.history.base import Proposal
from loopbreak_detectors.history.ladder import Evidence, Score
from loopbreak_detectors.history.reasons import NO_ACTION, TOOL_LOOP
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import digest, words

_MAY_BE_A_PERSON = 2
"""A person may have mended something before each message, so both limits are this many times higher."""
_MOST_ROUNDS = 24
_REPORT_WORDS = 4
_BRIEF = 300


def _rounds(transcript: ParsedTranscript) -> Iterator[ParsedTranscript]:
    """Yields this round and those before it. A prompt on a timer, or marked as a person's, starts afresh."""
    each: ParsedTranscript | None = transcript
    for _ in range(_MOST_ROUNDS):
        if each is None:
            return
        yield each
        prompt = each.instruction()
        each = each.before() if prompt and not (prompt.scheduled or prompt.personal) else None


def _keys(transcript: ParsedTranscript) -> set[str]:
    return {step.key for _, step in transcript.steps()}


def retries(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    """Weighs rounds that each take only the steps of the one before, and meet its failure."""
    steps = transcript.steps()
    if not (proposal.message.calls if proposal else steps) or (steps and not steps[-1][1].failed):
        return None
    rounds = islice(_rounds(transcript), 0 if steps else 1, None)
    futile = []
    for later, earlier in pairwise(rounds):
        own = later.steps()
        if not (own and own[-1][1].failed and _keys(later) <= _keys(earlier)):
            break
        futile.append(later)
    if not futile:
        return None
    position, step = futile[0].steps()[-1]
    if proposal and any(call.key != step.call.key for call in proposal.calls):
        return None
    factor = _MAY_BE_A_PERSON * intent.patience(futile[0], proposal, position)
    limits = reasons.limits(transcript, TOOL_LOOP, step.call.name).times(factor)
    found = replace(
        findings.repeated(step.call.name, step.call.label, 1, len(futile) + 1, step.result.excerpt),
        indexes=tuple(each.indexes[each.steps()[-1][0]] for each in reversed(futile)),
        incident=digest(step.key),
    )
    return Evidence(Score.of(limits, len(futile)), lambda: found)


def refused_stops(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    """Weighs rounds in which an agent is urged on, takes no new step, and gives its report again."""
    if not transcript.reader.native or transcript.turns:
        return None
    if not any(each.role == "user" and transcript.prompt(each).urges for each in transcript.messages[-3:]):
        return None
    calls = proposal.calls if proposal else ()
    reports, urged, messages = [], 0, transcript.messages
    for later, earlier in pairwise(_rounds(transcript)):
        prompt, report = later.instruction(), messages[later.start - 1]
        if not prompt or prompt.remark or report.role != "assistant" or not _keys(later) <= _keys(earlier):
            break
        urged += prompt.urges
        reports.append(report)
        if len(reports) > 2 * urged + 2:
            return None
    said = [
        each.text for each in (*reversed(reports), *([proposal.message] if proposal and not calls else ()))
    ]
    count = _restated(said) - (len(said) - len(reports))
    if count < 1 or 2 * urged < len(reports):
        return None
    before = transcript.before()
    if not (before and {call.key for call in calls} <= {step.call.key for _, step in before.steps()}):
        return None
    limits = reasons.limits(transcript, NO_ACTION).times(_MAY_BE_A_PERSON)
    found = (
        findings.repeated(calls[0].name, calls[0].label, 1, count)
        if calls
        else findings.idle(count, said[-1])
    )
    found = replace(found, incident=digest(NO_ACTION, said[0]))
    return Evidence(Score.of(limits, count), lambda: found)


def _restated(reports: list[str]) -> int:
    """Counts the reports that mostly have the words of earlier ones, back to the last that had substance."""
    known: set[str] = set()
    count = 0
    for text in reports:
        own = words(text)
        new = own - known
        if (
            len(own) < _REPORT_WORDS
            or text.rstrip().endswith("?")
            or (len(text) > _BRIEF and len(new) > len(own) / 2)
        ):
            count = 0
        else:
            count += len(new) <= len(own) / 2
        known |= own
    return count
