"""One file, read over and over."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, name
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest

ID = "file_scan_loop"


@dataclass(frozen=True, slots=True)
class FileScanLoopOptions:
    limit: int = option(10, "Reads of one path after which the next is one too many. 0 turns the rule off.")
    progress: bool = option(True, "Count only reads since the file's last edit that showed no new line.")


def _counted(transcript: ParsedTranscript, path: str, options: FileScanLoopOptions) -> list[int]:
    positions: list[int] = []
    for position, step in transcript.steps_by_path().get(path, ()):
        if not step.edits:
            positions.append(position)
        elif options.progress:
            positions.clear()
    if options.progress and len(positions) > options.limit:
        return list(filter(novelty_of(transcript).is_stale, positions))
    return [] if options.progress else positions


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    counted: dict[str, list[int]] = {}
    in_batch: Counter[str] = Counter()
    for call in proposal.calls:
        options: FileScanLoopOptions = transcript.config.options(ID, call.name)
        for path in call.paths if call.kind == "read" and options.limit else ():
            if path not in counted:
                counted[path] = _counted(transcript, path, options)
            count = len(counted[path])
            if count + in_batch[path] >= options.limit:
                return Detection(
                    ID,
                    "block",
                    f"{name(call.name)} read one file {count} times",
                    "MSG_FILE_SCAN_LOOP",
                    {"path": clip(path, 300), "count": count},
                    {"toolName": call.name, "path": clip(path, 300), "count": count},
                    unit=call.label,
                    indexes=indexes(transcript, counted[path]),
                    incident=digest(ID, path),
                    tool=call.name,
                )
            in_batch[path] += not options.progress
    return None


RULE = Rule(
    ID,
    "history",
    "advise",
    """One file is read over and over, in any ranges.

Reads by a tool and by the shell both count. Reads that were blocked or that failed do not.

These pass: paging through a long file, a log that grows, and reading a file again after editing it.""",
    FileScanLoopOptions,
    HistoryDetector(check=_check),
    {"MSG_FILE_SCAN_LOOP": ("path", "count")},
)
