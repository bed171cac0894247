"""After an intervention, the model reasons its way back to the same place."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection, Effects, Mark
from loopbreak_detectors.history.base import RANK, HistoryDetector, indexes, last_tool
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest, jaccard, words

ID = "rederived_reasoning"
_STOPS = ("resume", "switch", "cut", "block", "halt")
_COMPARED_TURNS = 8
_MAY_BE_CLIPPED = 2000


@dataclass(frozen=True, slots=True)
class RederivedReasoningOptions:
    threshold: float = option(
        0.85,
        "The share of words in common with the reasoning that led to the loop. 0 turns the rule off.",
        le=1,
    )
    progress: bool = option(
        True, "Watch only after a cut or a block, and let a turn pass if it brought something new."
    )


def _arms(mark: Mark, options: RederivedReasoningOptions) -> bool:
    return mark.rule != ID and (mark.action in _STOPS or (mark.action == "advise" and not options.progress))


def _similarity(reasoning: str, reference: str) -> float:
    """A mark may hold only the end of a long reasoning."""
    known = words(reference)
    parts = [reasoning, reasoning[-len(reference) :]] if len(reference) >= _MAY_BE_CLIPPED else [reasoning]
    return max(jaccard(words(part), known) for part in parts)


def _review(transcript: ParsedTranscript) -> Detection | None:
    if not transcript.marks or not transcript.reply(-1).reasoning:
        return None
    tool, last = last_tool(transcript), len(transcript.turns) - 1
    options: RederivedReasoningOptions = transcript.config.options(ID, tool)
    earlier = (m for m in reversed(transcript.marks) if 0 <= transcript.position(m.index) < last)
    mark = next((each for each in earlier if _arms(each, options)), None)
    if mark is None or not options.threshold:
        return None
    if options.progress and not novelty_of(transcript).is_stale(last):
        return None
    origin = transcript.position(mark.index)
    before = (transcript.reply(at).reasoning for at in range(origin, -1, -1))
    reference = str(mark.state.get("reasoning") or next(filter(None, before), ""))
    positions = range(origin + 1, last + 1)
    compared = {*positions[:_COMPARED_TURNS], *positions[-_COMPARED_TURNS:]}
    thoughts = (transcript.reply(at).reasoning for at in sorted(compared, reverse=True))
    if any(_similarity(thought, reference) < options.threshold for thought in thoughts):
        return None
    streak = len(positions)
    return Detection(
        ID,
        "advise",
        "the reasoning that had led to a loop came back" + (f" {streak} times" if streak > 1 else ""),
        "MSG_STUCK" if streak > 1 else "MSG_REDERIVED",
        {"count": streak},
        {"streak": streak},
        unit=clip(transcript.reply(-1).reasoning, 200),
        indexes=indexes(transcript, positions),
        incident=mark.incident or digest(ID, reference),
        tool=tool,
        state={RANK: 1 + streak},
        effects=Effects(trim=True),
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """Straight after an intervention, the model goes through the reasoning that led to it again.

That reasoning is removed from the history, and the model gets a note. From the second time in a row the note
is `MSG_STUCK`. The rule sees only reasoning that the client sends back.

One turn with different reasoning, or with none, ends the watch.""",
    RederivedReasoningOptions,
    HistoryDetector(_review),
    {"MSG_REDERIVED": (), "MSG_STUCK": ("count",)},
)
