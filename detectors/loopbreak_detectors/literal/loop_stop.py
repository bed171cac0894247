"""The same command again, with no code change in between."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, name, requested_times
from loopbreak_detectors.history.intent import may_block, with_way_out
from loopbreak_detectors.literal.patterns import matches
from loopbreak_detectors.options import Patterns, option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.turns import ToolStep

ID = "loop-stop"
_JUDGED_CALLS = 32


@dataclass(frozen=True, slots=True)
class LoopStopOptions:
    limit: int = option(5, "The run of one command that is refused. 0 turns the rule off.")
    code_paths: Patterns = option(
        (), "Regular expressions. If any are given, only an edit to a matching file is a code change."
    )
    progress: bool = option(True, "Count only runs with the same result, and let polling pass.")


def _is_counted(call: ParsedCall, options: LoopStopOptions) -> bool:
    if not call.command:
        return False
    if options.progress:
        return call.kind in ("run", "edit")
    return call.kind not in ("read", "search") or "curl" in call.words


def _changes_code(call: ParsedCall, options: LoopStopOptions) -> bool:
    return not options.code_paths or any(matches(options.code_paths, path) for path in call.paths)


def _earlier(
    transcript: ParsedTranscript, batch: Sequence[ParsedCall]
) -> Iterator[tuple[int, ParsedCall, ToolStep | None]]:
    """Newest first: the calls before this one in its batch, then those that ran."""
    yield from ((-1, call, None) for call in reversed(batch))
    for position in range(len(transcript.turns) - 1, -1, -1):
        yield from ((position, step.call, step) for step in reversed(transcript.turns[position].steps))


def _runs(
    transcript: ParsedTranscript, call: ParsedCall, batch: Sequence[ParsedCall], options: LoopStopOptions
) -> list[int]:
    """The position of each run of this command since the last other command or code change."""
    positions, result = [], ""
    for position, other, step in _earlier(transcript, batch):
        if other.key == call.key:
            if options.progress and (step is None or step.waiting or result not in ("", step.key)):
                break
            positions.append(position)
            result = step.key if step else ""
        elif _is_counted(other, options) or (
            (step.edits if step else other.kind == "edit") and _changes_code(other, options)
        ):
            break
        elif options.progress and step and (step.waiting or other.kind in ("run", "other")):
            break  # Another tool may have changed what the command sees.
    return positions


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    for at, call in enumerate(proposal.calls[:_JUDGED_CALLS]):
        options: LoopStopOptions = transcript.config.options(ID, call.name)
        if not options.limit or not _is_counted(call, options):
            continue
        limit = options.limit
        if options.progress:
            if call.key not in novelty_of(transcript).called or not may_block(transcript, proposal, call):
                continue
            limit = max(limit, requested_times(transcript) + 3)
        positions = _runs(transcript, call, proposal.calls[:at], options)
        if len(positions) + 1 >= limit:
            found = _detection(transcript, call, positions)
            return with_way_out(transcript, found, call) if options.progress else found
    return None


def _detection(transcript: ParsedTranscript, call: ParsedCall, positions: list[int]) -> Detection:
    count, command = len(positions) + 1, call.label.partition(" ")[2]
    return Detection(
        ID,
        "block",
        f"one {name(call.name)} command was sent {count} times with no code change in between",
        "MSG_LOOP_STOP",
        {"command": command, "count": count},
        {"toolName": call.name, "count": count},
        unit=command,
        indexes=indexes(transcript, (position for position in positions if position >= 0)),
        tool=call.name,
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """The same shell command is sent again and again with no code change in between.

Reads and searches in between do not excuse it. The refusal names the rule and the command, and says that
only the user can switch the rule off.

These pass: read-only commands such as `git status` or `cd d && ls`, and a command that follows an edit,
whether by a tool or by the shell, or another command.""",
    LoopStopOptions,
    HistoryDetector(check=_check, from_start=True),
    {"MSG_LOOP_STOP": ("command", "count")},
)
