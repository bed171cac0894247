"""Too many of the latest reads are of things already read."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, name, since_own_mark
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.calls.classify import ParsedCall
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.progress import Progress, progress_of
from loopbreak_detectors.transcript.text import clip
from loopbreak_detectors.transcript.turns import ToolStep

ID = "redundant_reread"


@dataclass(frozen=True, slots=True)
class RedundantRereadOptions:
    window: int = option(
        10, "The latest reads to look at, with the proposed one. 0 turns the rule off.", le=1000
    )
    ratio: float = option(0.8, "The share of them that must be redundant.", le=1)
    progress: bool = option(True, "A read is redundant if it shows no new line. Off: if its call is not new.")


def _was_read(progress: Progress, call: ParsedCall, before: tuple[int, int]) -> bool:
    """Whether this very read was made since the file's last edit."""
    for position, step in reversed(progress.reads(call.paths[0])):
        if (position, step.offset) < before and (step.edits or step.call.key == call.key):
            return not step.edits
    return False


def _is_redundant(progress: Progress, position: int, step: ToolStep, options: RedundantRereadOptions) -> bool:
    if options.progress:
        return position not in progress.rechecks and progress.is_stale_read(position, step)
    return _was_read(progress, step.call, (position, step.offset))


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    progress, end = progress_of(transcript), (len(transcript.turns), 0)
    reads = (each for each in proposal.calls if each.kind == "read" and each.paths)
    call = next(
        (each for each in reads if each.key in progress.called and _was_read(progress, each, end)), None
    )
    options: RedundantRereadOptions = transcript.config.options(ID, call.name if call else "")
    if call is None or not options.window:
        return None
    first = since_own_mark(transcript, ID)
    earlier = [
        (position, step)
        for position, step in transcript.steps()
        if position >= first and step.call.kind == "read" and step.call.paths and not step.failed
    ]
    if len(earlier) + 1 < options.window:
        return None
    latest = earlier[len(earlier) + 1 - options.window :]
    redundant = [position for position, step in latest if _is_redundant(progress, position, step, options)]
    count, path = len(redundant) + 1, clip(call.paths[0], 300)
    if count / options.window < options.ratio:
        return None
    values = {"path": path, "count": count, "window": options.window}
    return Detection(
        ID,
        "block",
        f"{count} of the last {options.window} reads, lately by {name(call.name)}, were redundant",
        "MSG_REREAD",
        values,
        {"toolName": call.name, **values},
        unit=call.label,
        indexes=indexes(transcript, redundant),
        tool=call.name,
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """Too many of the latest reads are of things already read.

It fires on a read that was made before, with no edit to the file since. The window then starts empty.

These pass: a first read, paging, and reading a file again after editing it.""",
    RedundantRereadOptions,
    HistoryDetector(check=_check),
    {"MSG_REREAD": ("path", "count", "window")},
)
