"""Turn after turn of one kind of step that gets nothing done by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import intent, reasons
from loopbreak_detectors.history.base import Proposal, indexes
from loopbreak_detectors.history.ladder import Evidence, Limits, add_up
from loopbreak_detectors.history.reasons import BUSYWORK
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import digest, jaccard, overlap, words
from loopbreak_detectors.steps.turns import AgentTurn, ToolStep

_COMPARED = 12
_BRIEF = 500
_DECLARED = 5
"""A model that says that it means these turns gets this many times as many."""
_MORE_EDITS = 4
"""A real change often takes several edits, so the note on them comes this much later."""


def _is_reworded(steps: Sequence[ToolStep]) -> bool:
    """A batch fills one form with ever new items. Rewording changes the form and runs out of words."""
    texts = [words(step.call.text) for step in steps]
    spent = formed = 0
    for at, own in enumerate(texts[1:], 1):
        new = own.difference(*texts[:at])
        formed += bool(new) and max(jaccard(own, other) for other in texts[:at]) >= 0.6
        spent += len(new) <= len(own) / 2
    return spent >= len(texts) / 2 > formed


def _is_rewritten(steps: Sequence[ToolStep]) -> bool:
    """Most edits give a new version of what the one before wrote, and few bring a word of their own."""
    texts = [words(step.call.text) for step in steps]
    again = sum(jaccard(own, texts[at]) >= 0.7 for at, own in enumerate(texts[1:]))
    whole = all(len(step.call.text) > _BRIEF for step in steps)
    fresh = sum(bool(own.difference(*texts[:at])) for at, own in enumerate(texts[1:], 1))
    return again >= 0.7 * len(texts) and (whole or fresh < len(texts) / 2)


def _is_brief_report(step: ToolStep) -> bool:
    """A result that mostly quotes its call is the receipt for an item on a list, and no helper's report."""
    return step.result.size <= _BRIEF and overlap(words(step.result.excerpt), step.call.words) < 0.5


_GOES_NOWHERE: dict[str, tuple[str, Callable[[Sequence[ToolStep]], bool]]] = {
    "plan": ("only rewrote the plan", lambda steps: True),
    "wait": ("only waited, with no check", lambda steps: not any(step.result.busy for step in steps)),
    "edit": ("edited one file, and never tried it", _is_rewritten),
    "helper": (
        "handed one job to a helper again",
        lambda steps: 2 * sum(map(_is_brief_report, steps)) > len(steps) and _is_reworded(steps),
    ),
    "script": (
        "ran other code for the same output",
        lambda steps: (
            len({s.result.key for s in steps}) == 1 and not steps[0].result.empty and _is_reworded(steps)
        ),
    ),
}


def _chore(call: ParsedCall) -> tuple[str, tuple[str, ...]]:
    if call.writes and not call.runs:
        return "edit", call.paths
    return call.chore or ("script" if call.kind == "run" and not call.command else ""), call.paths


def busywork(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    turns = transcript.turns
    if not turns or len(turns[-1].steps) != 1:
        return None
    last = turns[-1].steps[0]
    kind, paths = chore = _chore(last.call)
    if not kind or (proposal and [_chore(call) for call in proposal.calls] != [chore]):
        return None
    _, note, block = reasons.limits(transcript, BUSYWORK, last.call.name)
    if kind == "edit":
        note = note + _MORE_EDITS if note and paths else 0
    factor = _DECLARED if intent.is_declared(transcript, proposal) else 1
    limits = Limits(BUSYWORK, *intent.stretched(transcript, note, block, factor))

    def is_chore(turn: AgentTurn) -> bool:
        return len(turn.steps) == 1 and _chore(turn.steps[0].call) == chore

    score = add_up(transcript, lambda at: limits if is_chore(turns[at]) else 0.0)
    count = next((n for n, turn in enumerate(reversed(turns)) if not is_chore(turn)), len(turns))
    steps = [turn.steps[0] for turn in turns[len(turns) - count :]]
    if not (score.reaches_note or score.reaches_block) or not _goes_nowhere(transcript, kind, steps):
        return None
    did = _GOES_NOWHERE[kind][0]
    found = Detection(
        BUSYWORK,
        "advise",
        f"{count} turns in a row {did}",
        "MSG_BUSYWORK",
        {"count": count, "did": did},
        {"toolName": last.call.name, "kind": kind, "count": count},
        unit=last.call.label,
        indexes=indexes(transcript, score.positions),
        incident=digest(BUSYWORK, steps[0].key),
        tool=last.call.name,
    )
    return Evidence(score, lambda: found)


def _goes_nowhere(transcript: ParsedTranscript, kind: str, steps: Sequence[ToolStep]) -> bool:
    answer = transcript.answer(-1, steps[-1])
    if kind == "script" and answer.role == "user" and not transcript.prompt(answer).output:
        return False  # "Continue" is no output of the code before it.
    before = transcript.turns[-len(steps) - 1].steps if len(steps) < len(transcript.turns) else ()
    if kind == "wait" and any(step.result.busy or step.result.under_way for step in before):
        return False
    # One call that is made again and again may be meant, and has limits of its own.
    is_varied = kind == "wait" or len({step.key for step in steps}) > 1
    return is_varied and _GOES_NOWHERE[kind][1](steps[-_COMPARED:])
