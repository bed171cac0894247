"""Much the same reasoning, turn after turn."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice, pairwise

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, indexes, last_tool, since_own_mark
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, jaccard, words

ID = "stagnation"


@dataclass(frozen=True, slots=True)
class StagnationOptions:
    window: int = option(4, "Turns with reasoning to compare. 0 turns the rule off.", le=100)
    threshold: float = option(0.85, "The share of words that each has in common with the next.", le=1)
    progress: bool = option(True, "Fire only if no turn after the first brought anything new.")


def _review(transcript: ParsedTranscript) -> Detection | None:
    tool = last_tool(transcript)
    options: StagnationOptions = transcript.config.options(ID, tool)
    if options.window < 2 or not options.threshold or not transcript.reply(-1).reasoning:
        return None
    last = len(transcript.turns) - 1
    earlier = range(last, since_own_mark(transcript, ID) - 1, -1)
    positions = list(islice((at for at in earlier if transcript.reply(at).reasoning), options.window))
    if len(positions) < options.window:
        return None
    if options.progress and not all(map(novelty_of(transcript).is_stale, range(last, positions[-1], -1))):
        return None
    thoughts = (words(transcript.reply(at).reasoning) for at in positions)
    if any(jaccard(one, other) < options.threshold for one, other in pairwise(thoughts)):
        return None
    return Detection(
        ID,
        "advise",
        f"the reasoning of {options.window} turns in a row was nearly the same",
        "MSG_STAGNATION",
        {"window": options.window, "threshold": round(options.threshold * 100)},
        {"window": options.window, "threshold": options.threshold},
        unit=clip(transcript.reply(-1).reasoning, 200),
        indexes=indexes(transcript, positions),
        tool=tool,
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """The reasoning of several turns in a row is nearly the same.

Turns are compared by their sets of words, and turns without reasoning are passed over. The rule sees only
reasoning that the client sends back.

These pass: the same plan restated while the work advances, and polling.""",
    StagnationOptions,
    HistoryDetector(_review),
    {"MSG_STAGNATION": ("window", "threshold")},
)
