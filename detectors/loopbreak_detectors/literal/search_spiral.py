"""One pattern, searched for in place after place."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, name
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest

ID = "search_spiral"
_JUDGED_CALLS = 32


@dataclass(frozen=True, slots=True)
class SearchSpiralOptions:
    limit: int = option(6, "Places for one pattern, with the proposed one. 0 turns the rule off.")
    progress: bool = option(True, "Count only searches that found nothing, since the last find or edit.")


def _place(call: ParsedCall) -> str:
    return " ".join(call.paths) or "*"


def _places(transcript: ParsedTranscript, pattern: str, options: SearchSpiralOptions) -> dict[str, int]:
    """Where the pattern was searched for, and in which turn."""
    places: dict[str, int] = {}
    for position, step in transcript.steps():
        searches = step.call.pattern == pattern and step.call.kind == "search"
        if options.progress and (step.edits or (searches and not (step.result.empty or step.failed))):
            places.clear()
        elif searches:
            places[_place(step.call)] = position
    return places


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    searches = [each for each in proposal.calls if each.kind == "search" and each.pattern][:_JUDGED_CALLS]
    for at, call in enumerate(searches):
        options: SearchSpiralOptions = transcript.config.options(ID, call.name)
        places = _places(transcript, call.pattern, options) if options.limit else {}
        batch = [call] if options.progress else searches[: at + 1]
        count = len({*places, *(_place(each) for each in batch if each.pattern == call.pattern)})
        if 0 < options.limit <= count:
            values = {"pattern": clip(call.pattern, 200), "paths": count}
            return Detection(
                ID,
                "block",
                f"{name(call.name)} looked for one pattern in {count} places",
                "MSG_SEARCH_SPIRAL",
                values,
                {"toolName": call.name, **values},
                unit=call.label,
                indexes=indexes(transcript, places.values()),
                incident=digest(ID, call.pattern),
                tool=call.name,
            )
    return None


RULE = Rule(
    ID,
    "history",
    "advise",
    """One pattern is searched for in place after place.

All search tools share the count, and so do `grep`, `rg` and `find` in the shell.

These pass: searches that find something, and one batch that covers several places at once.""",
    SearchSpiralOptions,
    HistoryDetector(check=_check, from_start=True),
    {"MSG_SEARCH_SPIRAL": ("pattern", "paths")},
)
