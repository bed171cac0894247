"""Turn after turn of one kind of step that gets nothing done by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.algorithms.intent import allowance, is_declared, is_exempt, with_way_out
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, last_tool, requested_times
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.calls.classify import ParsedCall, name_parts
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.text import digest, jaccard, words
from loopbreak_detectors.transcript.turns import ToolStep
from loopbreak_detectors.vocabulary import Vocabulary

ID = "busywork"
_LONGEST = 200
_COMPARED = 12
_BRIEF = 500
_MORE_EDITS = 4
"""A real change often takes several edits, so the note on them comes this much later."""


@dataclass(frozen=True, slots=True)
class BusyworkOptions:
    advise_after: int = option(6, "Such turns in a row before a note. 0 gives no note.")
    block_after: int = option(12, "Such turns before the next is blocked. 0 never blocks.")


def _kind(call: ParsedCall, known: Vocabulary) -> str:
    if call.chore:
        return call.chore
    if call.kind == "wait":
        said = name_parts(call.command or call.label)
        return "wait" if call.text and all(word in known["pause_words"] for word in said) else ""
    if call.writes and not call.runs:
        return "edit"
    return "script" if call.kind == "run" and not call.command else ""


def _reworded(steps: Sequence[ToolStep]) -> bool:
    """A batch fills one form with ever new items. Rewording changes the form and runs out of words."""
    texts = [words(step.call.text) for step in steps]
    spent = formed = 0
    for at, own in enumerate(texts[1:], 1):
        new = own.difference(*texts[:at])
        formed += bool(new) and max(jaccard(own, other) for other in texts[:at]) >= 0.6
        spent += len(new) <= len(own) / 2
    return spent >= len(texts) / 2 > formed


def _rewritten(steps: Sequence[ToolStep]) -> bool:
    """Most edits give a new version of what the one before wrote, and few bring a word of their own."""
    texts = [words(step.call.text) for step in steps[-_COMPARED:]]
    again = sum(jaccard(own, texts[at]) >= 0.7 for at, own in enumerate(texts[1:]))
    whole = all(len(step.call.text) > _BRIEF for step in steps)
    fresh = sum(bool(own.difference(*texts[:at])) for at, own in enumerate(texts[1:], 1))
    return again >= 0.7 * len(texts) and (whole or fresh < len(texts) / 2)


_GOES_NOWHERE: dict[str, tuple[str, Callable[[Sequence[ToolStep]], bool]]] = {
    "plan": ("only rewrote the plan", lambda steps: True),
    "wait": ("only waited, with no check", lambda steps: not any(step.result.busy for step in steps)),
    "edit": (
        "edited one file, and never tried it",
        lambda steps: _rewritten(steps) or any(s.failed for s in steps),
    ),
    "helper": (
        "handed one job to a helper again",
        lambda steps: all(step.result.size <= _BRIEF for step in steps) and _reworded(steps),
    ),
    "script": (
        "ran other code for the same output",
        lambda steps: (
            len({s.result.key for s in steps}) == 1 and not steps[0].result.empty and _reworded(steps)
        ),
    ),
}


def _run(transcript: ParsedTranscript, least: int) -> tuple[str, list[ToolStep]]:
    """The kind of the latest turns and their steps, oldest first, if they go nowhere."""
    turns, known = transcript.turns, transcript.config.vocabulary
    if not 0 < least <= len(turns) or len(turns[-1].steps) != 1:
        return "", []
    last = turns[-1].steps[0].call
    kind, steps = _kind(last, known), []
    if not kind:
        return "", []
    for turn in turns[: -_LONGEST - 1 : -1]:
        if len(turn.steps) != 1 or not _is_like(turn.steps[0].call, last, known):
            break
        steps.append(turn.steps[0])
    answer = transcript.answer(-1, turns[-1].steps[0])
    if kind == "script" and answer.role == "user" and not transcript.prompt(answer).output:
        return "", []  # "Continue" is no output of the code before it.
    before = turns[-len(steps) - 1].steps if len(steps) < len(turns) else ()
    if is_exempt(transcript, last.name) or len(steps) < max(least, requested_times(transcript) + 1):
        return "", []
    pending = kind == "wait" and any(step.result.busy or step.result.under_way for step in before)
    # Plain repeats are tool_loop's.
    varied = len({step.key for step in steps}) > 1 or kind == "wait"
    steps.reverse()
    return (
        (kind, steps) if varied and not pending and _GOES_NOWHERE[kind][1](steps[-_COMPARED:]) else ("", [])
    )


def _is_like(call: ParsedCall, other: ParsedCall, known: Vocabulary) -> bool:
    return (call.kind, call.paths) == (other.kind, other.paths) and _kind(call, known) == _kind(other, known)


def _review(transcript: ParsedTranscript) -> Detection | None:
    least = transcript.config.options(ID, last_tool(transcript)).advise_after
    kind, steps = _run(transcript, least)
    if not kind or is_declared(transcript):
        return None
    if kind == "edit" and (len(steps) < least + _MORE_EDITS or not steps[-1].call.paths):
        return None
    return _detection(transcript, kind, steps, "advise")


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    if len(proposal.calls) != 1:
        return None
    call = proposal.calls[0]
    least = transcript.config.options(ID, call.name).block_after
    kind, steps = _run(transcript, least)
    if (
        not kind
        or not _is_like(call, steps[-1].call, transcript.config.vocabulary)
        or (kind == "edit" and not _rewritten(steps))
    ):
        return None
    if len(steps) < allowance(transcript, proposal, call.name, least):
        return None
    return with_way_out(transcript, _detection(transcript, kind, steps, "block"), call)


def _detection(transcript: ParsedTranscript, kind: str, steps: list[ToolStep], level: Level) -> Detection:
    call, count, did = steps[-1].call, len(steps), _GOES_NOWHERE[kind][0]
    return Detection(
        ID,
        level,
        f"{count} turns in a row {did}",
        "MSG_BUSYWORK",
        {"count": count, "did": did},
        {"toolName": call.name, "kind": kind, "count": count},
        unit=call.label,
        indexes=indexes(transcript, range(len(transcript.turns))[-count:]),
        incident=digest(ID, steps[0].key),
        tool=call.name,
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """Turn after turn takes one kind of step that gets nothing done by itself.

The kinds are: a plan that is rewritten, a wait with nothing pending and no check, one job that is handed to
helpers in new words, other code for the same output, and edits to one file that are never tried. Edits get
their note four turns later, and are blocked only if they keep rewriting the same text.

These pass: a wait after a result that says "running", and a batch of helpers with an item each.""",
    BusyworkOptions,
    HistoryDetector(_review, _check),
    {"MSG_BUSYWORK": ("count", "did")},
)
