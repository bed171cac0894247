"""The stall score: turns that brought nothing add to it, and news drains it."""

from __future__ import annotations

from functools import partial

from loopbreak_detectors.history import findings, intent, reasons
from loopbreak_detectors.history.base import RANK, Proposal
from loopbreak_detectors.history.ladder import Evidence, Limits, Score, add_up
from loopbreak_detectors.history.reasons import NO_ACTION, NO_PROGRESS, OLD_GROUND, TOOL_LOOP
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.likeness import is_renumbered, is_variation
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.outcome import RECEIPT, Gain
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.turns import ToolStep

_REMAINS = {Gain.CHANGE: 0.4, Gain.NEWS: 0.8, Gain.ATTEMPT: 1.0, Gain.NEUTRAL: 1.0}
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
_SHORT_CYCLE = 4
_COMPARED = 12
_NEAR_A_BLOCK = 0.6


def stall(transcript: ParsedTranscript, proposal: Proposal | None) -> Evidence | None:
    turns = transcript.turns
    if not turns or novelty_of(transcript).is_new(len(turns) - 1):
        return None
    if proposal is None:
        return _of_history(transcript)
    score = _score(transcript, proposal)
    if not score.reaches_block:
        return None
    if not proposal.calls:
        describe = partial(findings.of_idle_turns, transcript, score.positions)
        return Evidence(score, describe) if _stays_idle(transcript, proposal) else None
    # A batch is blocked only if none of its calls can bring anything new.
    calls = [each for each in proposal.calls if not each.aside] or proposal.calls
    acting = [at for at in score.positions if turns[at].steps][:_COMPARED]
    if not (acting and all(_is_more_of_it(transcript, call, acting) for call in calls)):
        return None
    return Evidence(score, partial(findings.of_stale_calls, transcript, score, calls[0]))


def _of_history(transcript: ParsedTranscript) -> Evidence | None:
    last = len(transcript.turns) - 1
    if rank := _note_answered_in_words(transcript):
        return Evidence(
            Score(note=1), partial(findings.of_idle_turns, transcript, [last, last - 1]), rank + 1
        )
    score, turn = _score(transcript, None), transcript.turns[last]
    if score.positions[:1] != [last]:
        return None
    if not turn.steps:
        return Evidence(score, partial(findings.of_idle_turns, transcript, score.positions))
    describe, step = partial(findings.of_stale_calls, transcript, score, None), turn.main_step
    if not _meant_turns(transcript, last) or novelty_of(transcript).outcome(last).gain != Gain.REPEAT:
        return Evidence(score, describe)
    # The way to a block is long for a call that may be meant, so it gets two more notes.
    if score.block < _NEAR_A_BLOCK:
        return Evidence(score, describe, rank=1 + (score.note >= 2))
    # Small models echo the way out as soon as they read it, so only the note before a block has it.
    return Evidence(score, lambda: intent.with_way_out(transcript, describe(), step.call), rank=3)


def _score(transcript: ParsedTranscript, proposal: Proposal | None) -> Score:
    novelty, last, told = novelty_of(transcript), len(transcript.turns) - 1, _told(transcript)
    turns, idle = transcript.turns, _idle_in_a_row(transcript)
    idle_from = last + 1 - idle if idle < _COMPARED else 0
    known: dict[object, Limits | float] = {}

    def weigh(position: int) -> Limits | float:
        gain = (outcome := novelty.outcome(position)).gain
        if position in told.values():  # The agent did as it was told, and that loop is over.
            return 0.0
        if gain in _REMAINS:
            return _REMAINS[gain]
        # A long poll has many turns that are alike.
        alike = (turns[position].key, turns[position - 1].key) if outcome.back == 1 and not told else None
        if alike in known:
            return known[alike]
        if 0 < position < last and novelty.is_new(position + 1) and novelty.is_new(position - 1):
            return 1.0  # One stale turn amid new ones is a habit, and no stall.
        if gain != Gain.IDLE:
            limits = _limits(transcript, proposal, position, told)
            return known.setdefault(alike, limits) if alike else limits
        # Amid calls, a few words are a report to whoever asks the agent to go on.
        is_report = (
            position < idle_from and transcript.reply(position).text and not novelty.is_rejected(position)
        )
        return 1.0 if is_report else reasons.limits(transcript, NO_ACTION)

    return add_up(transcript, weigh)


def _told(transcript: ParsedTranscript) -> dict[str, int]:
    """Returns the steps that the agent was told about and has since left, each with the turn that left it."""
    novelty, told = novelty_of(transcript), dict[str, int]()
    for mark in transcript.marks[-_COMPARED:]:
        if key := mark.state.get(findings.STEP):
            later = range(transcript.position(mark.index), len(transcript.turns))
            if (left := next(filter(novelty.is_new, later), None)) is not None:
                told.setdefault(key, left)
    return told


def _limits(
    transcript: ParsedTranscript, proposal: Proposal | None, position: int, told: dict[str, int]
) -> Limits | float:
    turn, (gain, back, _) = transcript.turns[position], novelty_of(transcript).outcome(position)
    step, patience = turn.main_step, intent.patience(transcript, proposal, position)
    if gain == Gain.RECHECK and not step.goes_wrong and step.result.size < RECEIPT:
        return 1.0
    if (
        gain == Gain.REPEAT
        and back == 1
        and (step.goes_wrong or patience > 1)
        and _has_paid_off(transcript, step)
    ):
        return 1.0
    is_relapse = gain >= Gain.REVISIT and patience == 1 and told.get(step.key, position) < position
    reason = TOOL_LOOP if is_relapse else _REASONS[gain]
    _, note, block = reasons.limits(transcript, reason, step.call.name)
    if gain == Gain.BLANK:
        note, block = note * _BLANKS, 0
    elif gain == Gain.RECHECK and not step.goes_wrong:
        note, block = 2 * note, 2 * block
    elif is_relapse:
        note, block = min(note, 1), min(block, 2)
    elif gain == Gain.REPEAT and len(turn.steps) >= _BATCH and patience == 1:
        note -= note > 1
    note, block = intent.stretched(transcript, note, block, patience)
    return Limits(reason, note, block and max(block, _meant_turns(transcript, position)))


def _has_paid_off(transcript: ParsedTranscript, step: ToolStep) -> bool:
    """Tells whether this call has since had another result, and a good one, as a poll or a retry does."""
    latest = transcript.turns[novelty_of(transcript).called[step.call.key]].steps
    return any(
        each.call.key == step.call.key and each.key != step.key and not each.goes_wrong for each in latest
    )


def _meant_turns(transcript: ParsedTranscript, position: int) -> int:
    """Returns how many turns like this one may be polls or further actions, whatever their results say."""
    turn, (gain, back, _) = transcript.turns[position], novelty_of(transcript).outcome(position)
    if not any(step.may_be_meant for step in turn.steps):
        return 0
    if gain == Gain.VARIATION and turn.main_step.call.kind in ("read", "search"):
        return 0
    cycle = (
        transcript.turns[position - back : position] if gain == Gain.REPEAT and back <= _SHORT_CYCLE else []
    )
    if any(step.goes_wrong for each in cycle for step in each.steps):
        return 0  # In a cycle that keeps failing, the steps that succeed are to no end either.
    # Two calls may take turns to poll one job, and each then gets all its rounds.
    repeats = intent.meant_repeats(transcript, turn.main_step) - 1
    return 2 * (repeats - 1) if len(cycle) == 2 else repeats


def _is_more_of_it(transcript: ParsedTranscript, call: ParsedCall, acting: list[int]) -> bool:
    """A real change of approach must get through."""
    novelty = novelty_of(transcript)
    if intent.is_exempt(transcript, call.name):
        return False
    if call.key in novelty.called:
        return not novelty.has_changed(novelty.called[call.key], len(transcript.turns))
    stale = [(novelty.outcome(at), step.call) for at in acting for step in transcript.turns[at].steps[:8]]
    if any(outcome.has_new_refs and is_renumbered(call, each) for outcome, each in stale):
        return True
    varied = (each for outcome, each in stale if outcome.gain == Gain.VARIATION)
    alike = [
        each for each in varied if (each.name, each.kind, each.inert) == (call.name, call.kind, call.inert)
    ]
    if call.inert:
        return bool(alike)
    return is_variation(call, (each for each in alike if call.kind != "edit" or each.paths == call.paths))


def _idle_in_a_row(transcript: ParsedTranscript) -> int:
    """Counts the idle turns at the end, as far back as a block needs them."""
    latest = range(len(transcript.turns))[::-1][
        : max(_COMPARED, int(reasons.limits(transcript, NO_ACTION).block))
    ]
    outcome = novelty_of(transcript).outcome
    return next((count for count, at in enumerate(latest) if outcome(at).gain != Gain.IDLE), len(latest))


def _stays_idle(transcript: ParsedTranscript, proposal: Proposal) -> bool:
    """A reply with no call may be the final answer, so only a full run of idle turns blocks it."""
    novelty, reply, count = novelty_of(transcript), proposal.message, len(transcript.turns)
    is_full_run = 0 < reasons.limits(transcript, NO_ACTION).block <= _idle_in_a_row(transcript)
    if not is_full_run or transcript.reader.calls(reply):
        return False
    return novelty.is_rejected(count - 1) or novelty.says_nothing(reply, count)


def _note_answered_in_words(transcript: ParsedTranscript) -> int:
    """Returns the rank of a note about calls that words alone answered, which are most often an apology."""
    turns, last = transcript.turns, len(transcript.turns) - 1
    if last < 1 or transcript.acts(last) or not turns[last - 1].steps:
        return 0
    marks = (each for each in transcript.marks if each.action == "advise" and each.rule in reasons.OF_CALLS)
    ranks = (int(each.state.get(RANK, 1)) for each in marks if transcript.position(each.index) == last - 1)
    return max(ranks, default=0) if reasons.limits(transcript, NO_ACTION).note else 0
