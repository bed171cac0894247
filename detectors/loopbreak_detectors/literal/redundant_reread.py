"""Too many of the latest reads are of things already read."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, name, since_own_mark
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip
from loopbreak_detectors.steps.turns import ToolStep

ID = "redundant_reread"


@dataclass(frozen=True, slots=True)
class RedundantRereadOptions:
    window: int = option(
        10, "The latest reads to look at, with the proposed one. 0 turns the rule off.", le=1000
    )
    ratio: float = option(0.8, "The share of them that must be redundant.", le=1)
    progress: bool = option(True, "A read is redundant if it shows no new line. Off: if its call is not new.")


def _was_read(transcript: ParsedTranscript, call: ParsedCall, before: tuple[int, int]) -> bool:
    """Whether this very read was made since the file's last edit."""
    for position, step in reversed(transcript.steps_by_path().get(call.paths[0], ())):
        if (position, step.offset) < before and (step.edits or step.call.key == call.key):
            return not step.edits
    return False


def _is_redundant(transcript: ParsedTranscript, position: int, step: ToolStep, *, progress: bool) -> bool:
    if progress:
        return novelty_of(transcript).is_stale(position)
    return _was_read(transcript, step.call, (position, step.offset))


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    called, end = novelty_of(transcript).called, (len(transcript.turns), 0)
    reads = (each for each in proposal.calls if each.kind == "read" and each.paths)
    call = next((each for each in reads if each.key in called and _was_read(transcript, each, end)), None)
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
    redundant = [at for at, step in latest if _is_redundant(transcript, at, step, progress=options.progress)]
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
