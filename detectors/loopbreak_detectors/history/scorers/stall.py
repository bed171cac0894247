"""The stall score: turns that brought nothing add to it, and news drains it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history import intent, reasons
from loopbreak_detectors.history.base import RANK, Proposal, indexes, name
from loopbreak_detectors.history.ladder import Evidence, Limits, Score, add_up
from loopbreak_detectors.history.reasons import NO_ACTION, NO_PROGRESS, OLD_GROUND, TOOL_LOOP
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.likeness import is_renumbered, is_variation
from loopbreak_detectors.steps.novelty import RECEIPT, Gain, novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip
from loopbreak_detectors.steps.turns import ToolStep

_LEFT = {Gain.CHANGE: 0.4, Gain.NEWS: 0.8, Gain.ATTEMPT: 1.0, Gain.NEUTRAL: 1.0}
"""This share of the score remains after such a turn."""
_REASONS = {
    Gain.RECHECK: OLD_GROUND,
    Gain.BLANK: NO_PROGRESS,
    Gain.REVISIT: OLD_GROUND,
    Gain.VARIATION: NO_PROGRESS,
    Gain.REPEAT: TOOL_LOOP,
}
_BLANKS = 7
"""It takes this many times more turns that may be items of a batch to earn a note. They earn no block."""
_BATCH = 3
_STEP = "step"
"""A mark's state has the key of the repeated step under this name."""
_COMPARED = 12


def stall(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    novelty, turns = novelty_of(transcript), transcript.turns
    last = len(turns) - 1
    if last < 0 or novelty.is_new(last):
        return None
    idle_from = next((at + 1 for at in range(last, -1, -1) if novelty.outcome(at).gain != Gain.IDLE), 0)
    told = _told(transcript)
    left = set(told.values())

    def weigh(position: int) -> Limits | float:
        gain = novelty.outcome(position).gain
        if position in left:  # The agent did as it was told, and that loop is over.
            return 0.0
        if gain == Gain.IDLE:
            # Amid calls, a few words are a report to whoever asks the agent to go on.
            counts = (
                position >= idle_from or novelty.is_rejected(position) or not transcript.reply(position).text
            )
            return reasons.limits(transcript, NO_ACTION) if counts else 1.0
        return _LEFT[gain] if gain in _LEFT else _limits(transcript, proposal, position, told)

    score = add_up(transcript, weigh)
    if not proposal and (rank := _answered_in_words(transcript)):
        score = Score(note=1, positions=[last, last - 1])
        return Evidence(score, partial(_idle, transcript, score), rank=rank + 1)
    if not score.positions or (score.positions[0] != last and not proposal):
        return None
    acting = [at for at in score.positions if turns[at].steps]
    if proposal is None:
        return (
            _note(transcript, score, acting)
            if turns[last].steps
            else Evidence(score, partial(_idle, transcript, score))
        )
    if not score.reaches_block:
        return None
    if not proposal.calls:
        is_idle = _stays_idle(transcript, proposal, last + 1 - idle_from)
        return Evidence(score, partial(_idle, transcript, score)) if is_idle else None
    if acting and _is_more_of_it(transcript, proposal, acting):
        return Evidence(score, partial(_describe, transcript, score, acting, proposal.calls))
    return None


def _told(transcript: ParsedTranscript) -> dict[str, int]:
    """Returns the steps that the agent was told about and has since left, each with the turn that left it."""
    novelty, told = novelty_of(transcript), dict[str, int]()
    for mark in transcript.marks[-_COMPARED:]:
        if key := mark.state.get(_STEP):
            later = range(transcript.position(mark.index), len(transcript.turns))
            if (left := next(filter(novelty.is_new, later), None)) is not None:
                told.setdefault(key, left)
    return told


def _limits(
    transcript: ParsedTranscript, proposal: Proposal | None, position: int, told: dict[str, int]
) -> Limits | float:
    steps, (gain, back, _) = transcript.turns[position].steps, novelty_of(transcript).outcome(position)
    step = _main(steps)
    patience = intent.patience(transcript, proposal, position)
    is_relapse = gain >= Gain.REVISIT and patience == 1 and told.get(step.key, position) < position
    reason = TOOL_LOOP if is_relapse or (patience > 2 and gain == Gain.REVISIT) else _REASONS[gain]
    _, note, block = reasons.limits(transcript, reason, step.call.name)
    if gain == Gain.BLANK:
        note, block = note * _BLANKS, 0
    elif gain == Gain.RECHECK:
        if not (step.goes_wrong or step.result.size >= RECEIPT):
            return 1.0
        note, block = (note, block) if step.goes_wrong else (2 * note, 2 * block)
    elif is_relapse:
        note, block = min(note, 1), min(block, 2)
    elif gain == Gain.REPEAT and len(steps) >= _BATCH and patience == 1:
        note -= note > 1
    note, block = intent.stretched(transcript, note, block, patience)
    is_reworded_look = gain == Gain.VARIATION and step.call.kind in ("read", "search")
    # In a cycle that keeps failing, the steps that succeed are to no end either.
    cycle = transcript.turns[position - back : position] if gain == Gain.REPEAT and back <= 4 else ()
    is_in_vain = any(each.goes_wrong for turn in cycle for each in turn.steps) and not any(
        each.waiting for each in steps
    )
    if block and not (is_reworded_look or is_in_vain) and any(each.may_be_meant for each in steps):
        rounds = intent.meant_repeats(transcript, step) - 1
        block = max(block, rounds * (2 if back > 1 and gain == Gain.REPEAT else 1))
    return Limits(reason, note, block)


def _main(steps: Sequence[ToolStep]) -> ToolStep:
    return min(reversed(steps), key=lambda step: step.call.aside)


def _is_more_of_it(transcript: ParsedTranscript, proposal: Proposal, acting: list[int]) -> bool:
    """A batch is blocked only if none of its calls can bring anything new."""
    novelty = novelty_of(transcript)
    steps = [(at, step) for at in acting[:_COMPARED] for step in transcript.turns[at].steps[:8]]
    varied = [step for at, step in steps if novelty.outcome(at).gain == Gain.VARIATION]
    swept = [
        step
        for at, step in steps[:3]
        if novelty.outcome(at).gain == Gain.REVISIT and step.call.kind == "read"
    ]

    def goes_on(call: ParsedCall) -> bool:
        if intent.is_exempt(transcript, call.name):
            return False
        if call.key in novelty.called:
            return not novelty.has_changed(novelty.called[call.key], len(transcript.turns))
        if any(novelty.outcome(at).has_new_refs and is_renumbered(call, step.call) for at, step in steps):
            return True
        if call.kind == "read" and call.paths and [each.call.paths for each in swept] == [call.paths] * 3:
            return True
        alike = [each for each in varied if (each.call.name, each.call.kind) == (call.name, call.kind)]
        if call.kind == "edit":
            alike = [each for each in alike if each.call.paths == call.paths]
        if call.inert:
            return any(each.call.inert for each in alike)
        return is_variation(call, (each.call for each in alike))

    return all(map(goes_on, [each for each in proposal.calls if not each.aside] or proposal.calls))


def _stays_idle(transcript: ParsedTranscript, proposal: Proposal, in_a_row: int) -> bool:
    """A reply with no call may be the final answer, so only a full run of idle turns blocks it."""
    novelty, reply, count = novelty_of(transcript), proposal.message, len(transcript.turns)
    if not 0 < reasons.limits(transcript, NO_ACTION).block <= in_a_row or transcript.reader.calls(reply):
        return False
    return novelty.is_rejected(count - 1) or novelty.says_nothing(reply, count)


def _answered_in_words(transcript: ParsedTranscript) -> int:
    """Returns the rank of a note about calls that words alone answered, which are most often an apology."""
    turns, last = transcript.turns, len(transcript.turns) - 1
    reply = transcript.reply(last)
    if last < 1 or turns[last].steps or reply.calls or reply.provider_calls or not turns[last - 1].steps:
        return 0
    marks = (each for each in transcript.marks if each.action == "advise" and each.rule in reasons.OF_CALLS)
    ranks = (int(each.state.get(RANK, 1)) for each in marks if transcript.position(each.index) == last - 1)
    return max(ranks, default=0) if reasons.limits(transcript, NO_ACTION).note else 0


def _note(transcript: ParsedTranscript, score: Score, acting: list[int]) -> Evidence:
    """The way to a block is long for a call that may be meant, so it gets two more notes."""
    describe = partial(_describe, transcript, score, acting, ())
    last = len(transcript.turns) - 1
    step = _main(transcript.turns[last].steps)
    if not step.may_be_meant or novelty_of(transcript).outcome(last).gain != Gain.REPEAT:
        return Evidence(score, describe)
    if score.block < 0.6:
        return Evidence(score, describe, rank=1 + (score.note >= 2))
    # Small models echo the way out as soon as they read it, so only the note before a block has it.
    return Evidence(score, lambda: intent.with_way_out(transcript, describe(), step.call), rank=3)


def _describe(
    transcript: ParsedTranscript, score: Score, acting: list[int], proposed: Sequence[ParsedCall]
) -> Detection:
    """The reason that weighs most names the event."""
    reason = max(reasons.OF_CALLS, key=lambda each: score.reasons[each])
    step, back = _main(transcript.turns[acting[0]].steps), novelty_of(transcript).outcome(acting[0]).back
    call = min(proposed, key=lambda each: each.aside, default=step.call)
    count, evidence = len(score.positions), indexes(transcript, score.positions)
    if reason == TOOL_LOOP:
        same = [(at, each) for at, each in transcript.steps() if each.call.key == call.key]
        step = same[-1][1] if same else step
        gain, since, _ = novelty_of(transcript).outcome(acting[-1])
        first = acting[-1] - (since if gain == Gain.REPEAT else 0)
        window = sum(len(turn.steps) for turn in transcript.turns[acting[0] - back + 1 : acting[0] + 1])
        times = sum(each.key == step.key for _, each in same)
        times = times if times > 1 else count // max(1, back) + 1
        found = reasons.repeated(call, max(1, window), times, step.result.excerpt)
        evidence = indexes(transcript, [first, *score.positions])
        return replace(found, indexes=evidence, state={**found.state, _STEP: step.key})
    if reason == OLD_GROUND:
        values: dict[str, object] = {"count": count, "window": len(transcript.turns) - score.positions[-1]}
        summary, details = (
            "{count} of the last {window} turns brought only what was known".format_map(values),
            values,
        )
    else:
        values = {"count": count, "call": step.call.label, "result": step.result.excerpt or "(nothing)"}
        summary = f"{count} turns of varying calls, lately to {name(step.call.name)}, brought nothing new"
        details = {"count": count}
    return Detection(
        reason,
        "advise",
        summary,
        f"MSG_{reason.upper()}",
        values,
        {"toolName": call.name, **details},
        unit=step.call.label,
        indexes=evidence,
        tool=call.name,
    )


def _idle(transcript: ParsedTranscript, score: Score) -> Detection:
    count = sum(not transcript.turns[at].steps for at in score.positions)
    return replace(
        reasons.idle(count, clip(transcript.reply(-1).text, 200)),
        indexes=indexes(transcript, score.positions),
    )
