"""A call, or a cycle of calls, that repeats with nothing new in its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.algorithms import intent
from loopbreak_detectors.history.base import (
    RANK,
    HistoryDetector,
    Proposal,
    indexes,
    is_named,
    last_tool,
    name,
    requested_times,
)
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.calls.classify import ParsedCall
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.progress import progress_of

ID = "tool_loop"
_LITERAL_CALLS = 32
_BATCH = 3
_STEP = "step"
"""A mark's state has the key of the repeated step under this name."""
_PASSING = 2
"""Both thresholds are this many times higher for a fault that may pass."""


@dataclass(frozen=True, slots=True)
class ToolLoopOptions:
    advise_after: int = option(2, "Turns in a row that only repeat, before a note. 0 gives no note.")
    block_after: int = option(
        3,
        "Such turns before the next repeat is blocked. Without `progress`: the call that completes this "
        "many repeats of a sequence is blocked. 0 never blocks.",
    )
    ban: int = option(
        1, "0 turns the rule off, 1 blocks a call while it loops, 2 bans it for the conversation.", le=2
    )
    exempt: tuple[str, ...] = option((), "Tools whose calls are never advised on or blocked.")
    patience: int = option(20, "Both thresholds are this many times higher while the agent waits.", ge=1)
    meant_repeats: int = option(
        12,
        "A call that succeeds and is no plain read of local files may be a poll, or may change something "
        "each time. No rule that judges by results blocks it before this repeat.",
    )
    progress: bool = option(True, "Judge by results. Off, only the calls are compared, and no note is given.")


@dataclass(frozen=True, slots=True)
class _RepeatedTurns:
    """The turns at the end of a history that only repeat."""

    positions: list[int]
    """Newest first."""
    before: int
    """The turn before them."""
    count: int
    """Those that had no reason to expect another result."""
    closed: bool
    """The run has come full circle."""
    batch: bool
    """Its last turn repeats a whole batch of calls."""
    relapse: bool
    """It begins with a step that the agent was told about, and had then left for something new."""


def _run(transcript: ParsedTranscript, end: int) -> _RepeatedTurns:
    progress, positions = progress_of(transcript), []
    position = end - 1
    while position >= 0 and (position in progress.repeats or position in progress.asides):
        if position in progress.repeats:
            positions.append(position)
        position -= 1
    count = sum(each not in progress.rechecks for each in positions)
    closed = bool(positions) and progress.repeats[positions[0]] >= position
    batch = count > 0 and len(transcript.turns[positions[0]].steps) >= _BATCH
    told = {mark.state.get(_STEP) for mark in transcript.marks if transcript.position(mark.index) <= position}
    relapse = any(step.key in told for first in positions[-1:] for step in transcript.turns[first].steps)
    return _RepeatedTurns(positions, position, count, closed, batch, relapse)


def _limits(transcript: ParsedTranscript, run: _RepeatedTurns, options: ToolLoopOptions) -> tuple[int, int]:
    """The two thresholds, raised for polling, for passing faults and for repeats that the user asked for."""
    steps = [step for position in run.positions[:4] for step in transcript.turns[position].steps]
    declared = not all(step.call.only_looks for step in steps) and intent.is_declared(transcript)
    factor = options.patience if declared or any(step.waiting for step in steps) else 1
    factor = max(factor, _PASSING if any(step.result.may_pass for step in steps) else 1)
    times = requested_times(transcript)
    advise, block = options.advise_after, options.block_after
    if factor == 1 and run.relapse:
        advise, block = min(advise, 1), min(block, 2)
    return advise and max(advise * factor, times), block and max(block * factor, times + 1)


def _is_due(run: _RepeatedTurns, limit: int) -> bool:
    """Looking at a few things a second time is normal, so an open run needs twice the length."""
    return limit > 0 and (
        run.count + run.batch >= limit if run.closed or run.relapse else run.count >= 2 * limit
    )


def _review(transcript: ParsedTranscript) -> Detection | None:
    if len(transcript.turns) - 1 not in progress_of(transcript).repeats:
        return None
    options: ToolLoopOptions = transcript.config.options(ID, last_tool(transcript))
    call = min(reversed(transcript.turns[-1].steps), key=lambda step: step.call.aside).call
    if not (options.ban and options.progress) or is_named(call.name, options.exempt):
        return None
    run = _run(transcript, len(transcript.turns))
    limit = _limits(transcript, run, options)[0]
    if not _is_due(run, limit):
        return None
    found = _from_run(transcript, run, call, "advise", options)
    if not any(step.may_be_meant for step in transcript.turns[-1].steps):
        return found
    # The way to a block is long here, so a second note comes soon, and a third two thirds along it.
    is_late = 3 * found.details["count"] >= 2 * options.meant_repeats > 0
    rank = 1 + (run.count >= limit + 2 and limit <= options.advise_after) + is_late
    found = replace(found, state={**found.state, RANK: rank})
    # Small models echo the way out as soon as they read it, so only the note before a block has it.
    return intent.with_way_out(transcript, found, call) if is_late else found


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    judged: tuple[ParsedCall, ToolLoopOptions] | None = None
    for at, call in enumerate(proposal.calls):
        options: ToolLoopOptions = transcript.config.options(ID, call.name)
        if not (options.ban and options.block_after) or is_named(call.name, options.exempt):
            continue
        if transcript.config.action(ID, call.name) == "off":
            continue
        if options.ban == 2 and _is_banned(transcript, call):
            return _detection(call, "block", options, window=1, count=2, evidence=())
        if options.progress:
            judged = (call, options) if judged is None or judged[0].aside else judged
        elif at < _LITERAL_CALLS and (found := _literal(transcript, proposal.calls[: at + 1], options)):
            return found
    return _continues(transcript, proposal, *judged) if judged and transcript.turns else None


def _continues(
    transcript: ParsedTranscript, proposal: Proposal, call: ParsedCall, options: ToolLoopOptions
) -> Detection | None:
    """A batch is blocked only if none of its calls can bring anything new."""
    progress = progress_of(transcript)
    calls = [each for each in proposal.calls if not each.aside] or proposal.calls
    oldest = min(progress.called.get(each.key, -1) for each in calls)
    if oldest < 0:
        return None
    run = _run(transcript, len(transcript.turns))
    advise, block = _limits(transcript, run, options)
    if oldest < progress.changed or run.count < (block if oldest >= run.before else 2 * block):
        return None
    if 0 < advise < block and not _is_due(_run(transcript, run.positions[0]), advise):
        return None  # The model first gets one turn to heed the note.
    if not all(intent.may_block(transcript, proposal, each) for each in calls):
        return None
    return intent.with_way_out(transcript, _from_run(transcript, run, call, "block", options), call)


def _from_run(
    transcript: ParsedTranscript,
    run: _RepeatedTurns,
    call: ParsedCall,
    level: Level,
    options: ToolLoopOptions,
) -> Detection:
    last = run.positions[0]
    earlier = progress_of(transcript).repeats[last]
    window = sum(len(turn.steps) for turn in transcript.turns[earlier + 1 : last + 1])
    same = [step for _, step in transcript.steps() if step.call.key == call.key]
    count = sum(step.key == same[-1].key for step in same)
    evidence = indexes(transcript, [*run.positions, *([run.before] if run.closed else [])])
    found = _detection(call, level, options, window, count, evidence, same[-1].result.excerpt)
    return replace(found, state={**found.state, _STEP: same[-1].key})


def _is_banned(transcript: ParsedTranscript, call: ParsedCall) -> bool:
    marks = transcript.lasting_marks
    return any(mark.state.get("ban") == call.exact and mark.action != "observe" for mark in marks)


def _literal(
    transcript: ParsedTranscript, proposed: Sequence[ParsedCall], options: ToolLoopOptions
) -> Detection | None:
    steps = transcript.steps()
    calls = [*(step.call.exact for _, step in steps), *(call.exact for call in proposed)]
    window = _shortest_period(calls[::-1], options.block_after) if calls.count(calls[-1]) > 1 else 0
    if not window:
        return None
    first = len(calls) - window * (options.block_after + 1)
    evidence = indexes(transcript, (position for position, _ in steps[first:]))
    return _detection(proposed[-1], "block", options, window, options.block_after + 1, evidence)


def _shortest_period(items: Sequence[str], repeats: int) -> int:
    """The shortest opening that is repeated so often straight away, or 0. The Z algorithm, so linear."""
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


def _detection(
    call: ParsedCall,
    level: Level,
    options: ToolLoopOptions,
    window: int,
    count: int,
    evidence: tuple[int, ...],
    result: str | None = None,
) -> Detection:
    banned = level == "block" and options.ban == 2
    what = f"{name(call.name)} was called" if window == 1 else f"a cycle of {window} calls ran"
    outcome = "" if result is None else f" It returned the same each time: {result or '(nothing)'}"
    return Detection(
        ID,
        level,
        f"{what} {count} times" + ("" if result is None else " with nothing new in the results"),
        "MSG_TOOL_LOOP",
        {"windowSize": window, "call": call.label, "count": count, "outcome": outcome},
        {"toolName": call.name, "windowSize": window, "banned": banned, "count": count},
        unit=call.label,
        indexes=evidence,
        tool=call.name,
        state={"ban": call.exact} if banned else {},
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """A call, or a cycle of calls, repeats with nothing new in its results.

A turn repeats when each of its calls was made before with the same result, times and ids aside. The third
such call in a row gets a note. The fifth is blocked if it fails or only reads local files, and any other at
its twelfth repeat. Cycles of any length count, in any order, and a batch of three or more calls gets its
note one turn sooner. A fault that may pass, such as a time-out, gets twice the repeats. A return to a loop
that has had a note gets the next one at once.

These pass: a result that changes, a check that is run again after a new edit, a batch with one new call in
it, repeats that the instruction asks for ("run it ten times"), and polling, which gets `patience`.
So does a model that [says it means the repeat](behaviour.md#repeats-that-are-meant).""",
    ToolLoopOptions,
    HistoryDetector(_review, _check, from_start=True),
    {"MSG_TOOL_LOOP": ("windowSize", "call", "count", "outcome")},
)
