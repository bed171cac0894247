"""Failures that outlive new attempts. Edits drain the stall score, and leave this one as it is."""

from __future__ import annotations

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import intent, reasons
from loopbreak_detectors.history.base import Proposal, indexes, name
from loopbreak_detectors.history.ladder import Evidence, Limits, add_up
from loopbreak_detectors.history.reasons import SAME_FAILURE
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.likeness import is_variation
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.outcome import WINDOW, Gain
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.results.error_fingerprint import fault_of
from loopbreak_detectors.steps.turns import ToolStep

_GAP = 4
"""A failure that has not come back within this many turns is over."""
_AFTER_PROGRESS = 0.5
"""This share of the score remains after a failure of another kind, or a sign that the work moves on."""
_CHECK_SIGHTINGS = 3
"""A known build or test tool gets so many more, since error_loop follows it in more detail."""


def failure(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    turns, novelty = transcript.turns, novelty_of(transcript)
    if not any(step.goes_wrong for turn in turns[-_GAP if proposal else -1 :] for step in turn.steps):
        return None
    seen: list[tuple[int, ToolStep]] = []
    passed: set[str] = set()

    def shows_progress(step: ToolStep) -> bool:
        """Another check passes, or one command moves the work on each time, as in a bisection."""
        runs = (each for turn in turns[-WINDOW:] for each in turn.steps if each.call.key == step.call.key)
        return bool(step.call.check) or (step.call.kind == "run" and len({each.key for each in runs}) > 2)

    def weigh(position: int) -> Limits | float:
        steps = turns[position].steps
        failed = [step for step in steps if step.goes_wrong]
        if (seen[-1][0] if seen else len(turns)) - position > _GAP or any(step.waiting for step in steps):
            return 0.0
        if any(passed.intersection(_names(step)) for step in failed) or _edits_a_new_file(
            transcript, position
        ):
            return 0.0
        gain, back, _ = novelty.outcome(position)
        for step in (each for each in steps if not each.goes_wrong):
            passed.update(_names(step) if gain <= Gain.NEWS else [step.call.key])
        if not failed:
            return _AFTER_PROGRESS if gain <= Gain.NEWS and any(map(shows_progress, steps)) else 1.0
        if (gain, back) == (Gain.REPEAT, 1):  # The very same call again is no new attempt.
            return 1.0
        if gain < Gain.RECHECK or gain == Gain.BLANK:
            return _AFTER_PROGRESS if gain == Gain.NEWS and failed[-1].call.kind != "edit" else 1.0
        seen.append((position, step := failed[-1]))
        _, note, block = reasons.limits(transcript, SAME_FAILURE, step.call.name)
        more = _CHECK_SIGHTINGS * bool(step.call.check or not step.failed) - 1  # The first sighting was news.
        note, block = (each and max(1, each + more) for each in (note, block))
        patience = intent.patience(transcript, proposal, position)
        return Limits(SAME_FAILURE, *intent.stretched(transcript, note, block, patience))

    score = add_up(transcript, weigh)
    if not score.positions or (not proposal and score.positions[0] < len(turns) - 1):
        return None
    steps = [step for _, step in seen[:8]]
    if proposal and not (proposal.calls and all(_is_another_try(each, steps) for each in proposal.calls)):
        return None
    call = proposal.calls[0] if proposal else steps[0].call

    def describe() -> Detection:
        error, count = fault_of(transcript.answer(*seen[0])).last or "(no message)", len(seen) + 1
        return Detection(
            SAME_FAILURE,
            "advise",
            f"{count} attempts, lately with {name(steps[0].call.name)}, ended in a known failure",
            "MSG_SAME_FAILURE",
            {"count": count, "error": error},
            {"toolName": call.name, "count": count},
            unit=error,
            indexes=indexes(transcript, score.positions),
            tool=call.name,
        )

    return Evidence(score, describe)


def _names(step: ToolStep) -> list[str]:
    """Returns the names under which a later success mends this step's failure: its call, and its tool."""
    call = step.call
    return (
        [call.key] if call.command or call.kind == "run" else [call.key, " ".join((call.name, *call.paths))]
    )


def _edits_a_new_file(transcript: ParsedTranscript, position: int) -> bool:
    """A test may stay red while the agent works through one file after another."""
    paths = {step.call.paths for step in transcript.turns[position].steps if step.edits and step.call.paths}
    earlier = transcript.turns[max(0, position - WINDOW) : position] if paths else ()
    return bool(paths.difference(step.call.paths for turn in earlier for step in turn.steps if step.edits))


def _is_another_try(call: ParsedCall, steps: list[ToolStep]) -> bool:
    """A real change of approach must get through."""
    alike = [step.call for step in steps if (step.call.name, step.call.kind) == (call.name, call.kind)]
    if len({each.key for each in alike}) == 1:
        return alike[0].key == call.key  # No variation of it has been tried.
    return any(each.key == call.key for each in alike) or is_variation(call, alike)
