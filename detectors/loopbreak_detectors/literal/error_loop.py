"""The same build, lint or test error, attempt after attempt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopbreak_detectors.detection import Detection, Effects, Level
from loopbreak_detectors.history.base import KEEP, RANK, HistoryDetector, Proposal, indexes, last_tool, name
from loopbreak_detectors.literal.error_streak import (
    ErrorTracker,
    FailedCheck,
    Streak,
    is_same_file,
)
from loopbreak_detectors.options import Patterns, option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest
from loopbreak_detectors.steps.turns import ToolStep

ID = "error_loop"
_TIERS = ("nudge", "redirect", "switch", "consult")
_CLEARED_RANK = 1_000_000
"""Above every tier, so that no earlier note on the incident silences this one."""
_LISTED_ATTEMPTS = 5


@dataclass(frozen=True, slots=True)
class ErrorLoopOptions:
    nudge: int = option(3, "Sightings of one error before tier 1, a nudge. 0 skips the tier.")
    redirect: int = option(4, "Sightings before tier 2, which asks for a different approach.")
    switch: int = option(5, "Sightings before tier 3, which switches to the fallback model.")
    consult: int = option(6, "Sightings before tier 4, which asks the advisor model.")
    nudge_model: str = option("", "Model to switch to at tier 1. Empty stays with the request's.")
    redirect_model: str = option("", "Model to switch to at tier 2. Empty stays with the request's.")
    switch_model: str = option("", "Model to switch to at tier 3, in place of the fallback model.")
    consult_model: str = option("", "Model to ask at tier 4, in place of the advisor model.")
    block_edits: int = option(8, "Sightings before edits to the failing file are blocked. 0 never blocks.")
    ping_pong: int = option(3, "Returns of one error, with others in between, that count as tier 2.")
    ping_pong_window: int = option(10, "The latest errors among which those are counted.", le=1000)
    learn_after: int = option(2, "Sightings after which the edit that clears an error is kept.")
    stale_minutes: float = option(30.0, "A pause between two sightings that starts the count again.")
    cooldown_minutes: float = option(2.0, "How long a switch lasts, and the quiet after tier 3.")
    consult_cooldown_minutes: float = option(3.0, "The quiet after tier 4.")
    build_commands: Patterns = option((), "Regular expressions for more commands to treat as checks.")
    progress: bool = option(
        True,
        "Count an error only after a new attempt, give each tier once without waiting for a cooldown, and "
        "lift the edit block once the agent has looked at something.",
    )


def _track(
    transcript: ParsedTranscript, options: ErrorLoopOptions, *, reviewing: bool
) -> ErrorTracker | None:
    if not any(step.failed or step.result.diagnoses for turn in transcript.turns for step in turn.steps):
        return None
    times = {transcript.position(m.index): m.time for m in reversed(transcript.marks) if KEEP in m.state}
    if reviewing:
        times.setdefault(len(transcript.turns) - 1, transcript.now)
    stale = options.stale_minutes * 60
    tracker = ErrorTracker(options.build_commands, options.ping_pong_window, stale, progress=options.progress)
    tracker.follow(transcript, times)
    return tracker


def _review(transcript: ParsedTranscript) -> Detection | None:
    last = len(transcript.turns) - 1
    steps = transcript.turns[-1].steps
    if not any(step.call.check or step.call.kind in ("run", "edit") for step in steps):
        return None
    options: ErrorLoopOptions = transcript.config.options(ID, last_tool(transcript))
    tracker = _track(transcript, options, reviewing=True)
    if tracker is None:
        return None
    streak = tracker.streak
    if streak.counted_at != last:
        position, ended = tracker.cleared or (-1, streak)
        return _cleared(transcript, ended, options) if position == last else None
    tier = _tier(streak.count, options)
    if tier and not _is_cooling(transcript, streak, options):
        return _escalation(transcript, streak, tier, options)
    if not tier and (found := _ping_pong(transcript, tracker, options)):
        return found
    # The time of this sighting matters only if the next can bring a note, or if it followed a pause.
    if options.stale_minutes and (_tier(streak.count + 1, options) or streak.restarted_at == last):
        return _detection(transcript, streak, "remember", "", "came back")
    return None


def _tier(count: int, options: ErrorLoopOptions) -> int:
    limits = (options.nudge, options.redirect, options.switch, options.consult)
    return max((tier for tier, limit in enumerate(limits, 1) if 0 < limit <= count), default=0)


def _is_cooling(transcript: ParsedTranscript, streak: Streak, options: ErrorLoopOptions) -> bool:
    if options.progress:
        return False
    quiet = {3: options.cooldown_minutes * 60, 4: options.consult_cooldown_minutes * 60}
    start = transcript.indexes[streak.failures[0].position]
    spoken = (m for m in transcript.marks if m.rule == ID and m.index >= start and m.action != "remember")
    ends = (mark.time + quiet[mark.state["tier"]] for mark in spoken if mark.state.get("tier") in quiet)
    return any(transcript.now < end for end in ends)


def _escalation(
    transcript: ParsedTranscript, streak: Streak, tier: int, options: ErrorLoopOptions
) -> Detection:
    title = _TIERS[tier - 1]
    found = _detection(transcript, streak, "advise", f"MSG_ERROR_{title.upper()}", "came back")
    model: str = getattr(options, f"{title}_model")
    effects = Effects(recall=streak.failures[-1].fault.key, model=model)
    if title == "consult":
        question = (
            "A coding agent has had the same error {count} times.\nCheck: {check}\nError: {error}\n"
            "It tried:\n{attempts}\nWhat is the likely cause, and what should it do next? Be brief."
        )
        effects = replace(effects, consult=question.format_map(found.values))
    elif title == "switch" or model:
        effects = replace(effects, switch=max(1.0, options.cooldown_minutes * 60))
    rank = tier + streak.count if title == "consult" and not options.progress else tier
    details = {**found.details, "kind": title, "tier": tier}
    return replace(found, details=details, state={KEEP: True, RANK: rank, "tier": tier}, effects=effects)


def _ping_pong(
    transcript: ParsedTranscript, tracker: ErrorTracker, options: ErrorLoopOptions
) -> Detection | None:
    recent = list(tracker.recent)
    if not (options.ping_pong and recent):
        return None
    latest = recent[-1]
    own = [at for at, failure in enumerate(recent) if failure.key == latest.key]
    failures = recent[own[0] :]
    others = [failure for failure in failures if failure.key != latest.key]
    attempts = [each for each in tracker.attempts if each[0] >= failures[0].position]
    count = len(own)
    if options.progress:  # Two checks that each keep failing are no ping-pong, and nor is a rerun.
        others = [each for each in others if each.step.call.key == latest.step.call.key]
        count = sum(at - 1 not in own for at in own) if any(step.edits for _, step in attempts) else 0
    if count < options.ping_pong or not others:
        return None
    streak = Streak(failures, count, attempts, serial=tracker.streak.serial)
    found = _detection(transcript, streak, "advise", "MSG_ERROR_PING_PONG", "alternated with another")
    model = options.redirect_model
    return replace(
        found,
        values={**found.values, "other": others[-1].fault.quote},
        details={**found.details, "kind": "ping_pong", "tier": 2},
        state={KEEP: True, RANK: 2, "tier": 2},
        effects=Effects(
            recall=latest.fault.key, model=model, switch=options.cooldown_minutes * 60 if model else 0
        ),
    )


def _cleared(transcript: ParsedTranscript, streak: Streak, options: ErrorLoopOptions) -> Detection | None:
    last = streak.failures[-1]
    edits = [
        step.call.quote
        for at, step in streak.attempts
        if step.edits and at >= last.position and step is not last.step
    ]
    learns = bool(edits) and 0 < options.learn_after <= streak.count
    level: Level = "advise" if _tier(streak.count, options) else "remember"
    if level == "remember" and not learns:
        return None
    found = _detection(transcript, streak, level, "MSG_ERROR_CLEARED", "was seen")
    return replace(
        found,
        summary=f"an error cleared after {streak.count} sightings",
        details={**found.details, "kind": "cleared"},
        state={KEEP: True, RANK: _CLEARED_RANK},
        effects=Effects(learn=(last.fault.key, "\n".join(edits[-3:])) if learns else None),
    )


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    edits = [call for call in proposal.calls if call.kind == "edit" and call.paths]
    if not edits:
        return None
    options: ErrorLoopOptions = transcript.config.options(ID, edits[0].name)
    tracker = _track(transcript, options, reviewing=False) if options.block_edits else None
    if tracker is None or tracker.streak.count < options.block_edits:
        return None
    streak, last = tracker.streak, tracker.streak.failures[-1]
    if last.time is not None and 0 < options.stale_minutes * 60 < transcript.now - last.time:
        return None
    if options.progress and _has_looked(transcript, last):
        return None
    failing = streak.edited if options.progress else {*last.fault.files, *tracker.last_edited}
    for call in edits:
        if path := next((path for path in call.paths if any(is_same_file(path, f) for f in failing)), ""):
            found = _detection(transcript, streak, "block", "MSG_ERROR_EDIT_BLOCKED", "came back")
            details = {**found.details, "kind": "edit_blocked", "toolName": call.name, "path": path}
            return replace(
                found, values={**found.values, "path": path}, details=details, tool=call.name, state={}
            )
    return None


def _has_looked(transcript: ParsedTranscript, failure: FailedCheck) -> bool:
    later = (step for turn in transcript.turns[failure.position + 1 :] for step in turn.steps)
    return any(step.call.kind != "edit" and not step.call.inert for step in later)


def _listed(attempts: Sequence[tuple[int, ToolStep]]) -> str:
    lines = [f"- {step.call.label}" for _, step in attempts[-_LISTED_ATTEMPTS:]]
    files = Counter(path for _, step in attempts if step.edits for path in step.call.paths)
    often = [f"{clip(path, 100)} ({count} times)" for path, count in files.most_common(3) if count > 1]
    if often:
        lines.append(f"Edited repeatedly: {', '.join(often)}")
    return "\n".join(lines) or "- no change"


def _detection(
    transcript: ParsedTranscript, streak: Streak, level: Level, message: str, verb: str
) -> Detection:
    first, last = streak.failures[0], streak.failures[-1]
    call = last.step.call
    values = {"count": streak.count, "error": last.fault.quote, "check": call.label}
    return Detection(
        ID,
        level,
        f"one error from {name(call.name)} {verb} {streak.count} times",
        message,
        values | {"attempts": _listed(streak.attempts)},
        {"toolName": call.name, "count": streak.count, "fingerprint": last.fault.key},
        unit=last.fault.quote,
        indexes=indexes(transcript, (failure.position for failure in streak.failures)),
        incident=digest(first.key, str(streak.serial)),
        tool=call.name,
        state={KEEP: True},
    )


_VALUES = ("count", "error", "check", "attempts")
RULE = Rule(
    ID,
    "history",
    "block",
    """The same build, lint or test error comes back, attempt after attempt.

It watches language-server diagnostics, known build tools, `build_commands`, and any command that fails with
an error message. An error is the same whatever its line numbers, order and timing. Four tiers follow, each
listing what was tried: a nudge, a redirect, a switch of model, and advice from another model. Two errors that
take turns count as a redirect. Later, edits to the failing file are blocked. When the error clears the agent
is told. With the setting `learn`, the edit that cleared it is offered when this caller meets it again.

These pass: errors that change or grow fewer, and a test that stays red while the agent works through one new
file after another.""",
    ErrorLoopOptions,
    HistoryDetector(_review, _check),
    {
        **{f"MSG_ERROR_{title.upper()}": _VALUES for title in (*_TIERS, "cleared")},
        "MSG_ERROR_PING_PONG": (*_VALUES, "other"),
        "MSG_ERROR_EDIT_BLOCKED": (*_VALUES, "path"),
    },
)
