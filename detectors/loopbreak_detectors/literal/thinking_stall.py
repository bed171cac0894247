"""Long reasoning, turn after turn, that leads to nothing or goes over the same material."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes, last_tool, since_own_mark
from loopbreak_detectors.message import Message
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import clip, digest, grams, overlap

ID = "thinking_stall"


@dataclass(frozen=True, slots=True)
class ThinkingStallOptions:
    limit: int = option(3, "Stalled turns in a row before a note. 0 turns the rule off.", le=100)
    min_reasoning: int = option(2048, "Characters of reasoning below which a turn is passed over.", ge=1)
    similarity: float = option(0.8, "Overlap with the turn before that counts as a repeat. 0: never.", le=1)
    max_fires: int = option(4, "Notes in one task, after which the rule is silent. 0: no limit.")
    progress: bool = option(True, "A turn that brought something new is never stalled.")


def _kind(reply: Message, before: Message | None, options: ThinkingStallOptions) -> str:
    if not reply.calls and not reply.text.strip():
        return "reasoning-only"
    if (
        before
        and options.similarity
        and overlap(grams(reply.reasoning), grams(before.reasoning)) >= options.similarity
    ):
        return "repeated-material"
    return ""


def _judged(transcript: ParsedTranscript, options: ThinkingStallOptions) -> list[int]:
    """The latest turns with enough reasoning, newest first: a full run, and one more to compare with."""
    positions = range(len(transcript.turns) - 1, -1, -1)
    long = (at for at in positions if len(transcript.reply(at).reasoning) >= options.min_reasoning)
    return list(islice(long, options.limit + 1))


def _stalls(transcript: ParsedTranscript, options: ThinkingStallOptions) -> tuple[list[int], str]:
    """The run of stalled turns and the latest one's kind, if the run is long enough."""
    judged, kinds = _judged(transcript, options), []
    run = judged[: options.limit]
    if len(run) < options.limit or (options.progress and not all(map(novelty_of(transcript).is_stale, run))):
        return [], ""
    for at, position in enumerate(run):
        before = transcript.reply(judged[at + 1]) if at + 1 < len(judged) else None
        kinds.append(_kind(transcript.reply(position), before, options))
        if not kinds[-1]:
            return [], ""
    return run, kinds[0]


def _review(transcript: ParsedTranscript) -> Detection | None:
    options: ThinkingStallOptions = transcript.config.options(ID, last_tool(transcript))
    if not options.limit or len(transcript.reply(-1).reasoning) < options.min_reasoning:
        return None
    fires = sum(mark.rule == ID and mark.action != "block" for mark in transcript.lasting_marks)
    if 0 < options.max_fires <= fires:
        return None
    run, kind = _stalls(transcript, options)
    if not run or run[-1] < since_own_mark(transcript, ID):
        return None
    return _detection(transcript, run, kind, "advise", incident=digest(ID, str(fires)) if fires else "")


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    tool, reply = last_tool(transcript), proposal.message
    options: ThinkingStallOptions = transcript.config.options(ID, tool)
    if not options.limit or len(reply.reasoning) < options.min_reasoning:
        return None
    if transcript.config.action(ID, tool) != "block":
        return None
    called = novelty_of(transcript).called
    if options.progress and any(call.key not in called for call in proposal.calls):
        return None
    run, _ = _stalls(transcript, options)
    kind = _kind(reply, transcript.reply(run[0]), options) if run else ""
    return _detection(transcript, run, kind, "block") if kind else None


def _detection(
    transcript: ParsedTranscript, run: list[int], kind: str, level: Level, incident: str = ""
) -> Detection:
    idle = kind == "reasoning-only"
    return Detection(
        ID,
        level,
        f"{len(run)} turns of long reasoning "
        + ("led to no action" if idle else "went over the same material"),
        "MSG_REASONING_ONLY" if idle else "MSG_REPEATED_MATERIAL",
        {"count": len(run)},
        {"kind": kind, "count": len(run)},
        unit=clip(transcript.reply(run[0]).reasoning, 200),
        indexes=indexes(transcript, run),
        incident=incident,
        tool=last_tool(transcript),
    )


RULE = Rule(
    ID,
    "history",
    "advise",
    """Several turns of long reasoning lead to no action, or go over the material of the turn before.

A turn is stalled if it has reasoning but neither text nor a call, or if its runs of four characters overlap
those of the turn before. After a note the count starts again. If it may intervene, a further stalled
reply is refused. The rule sees only reasoning that the client sends back.

These pass: short reasoning, and long reasoning on one subject while the work advances.""",
    ThinkingStallOptions,
    HistoryDetector(_review, _check),
    {"MSG_REASONING_ONLY": ("count",), "MSG_REPEATED_MATERIAL": ("count",)},
)
