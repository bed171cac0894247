"""Replies with no action, each answered by an automatic nudge."""

from __future__ import annotations

from dataclasses import dataclass, replace

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.base import RANK, HistoryDetector, Proposal, indexes
from loopbreak_detectors.message import Message
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.text import clip, words

ID = "no_action"
_ABOUT_CALLS = ("tool_loop", "no_progress", "same_failure")
_BRIEF = 200
_COMPARED_TURNS = 4
_RECYCLED = 0.2


@dataclass(frozen=True, slots=True)
class NoActionOptions:
    advise_after: int = option(3, "Replies in a row with no action before a note. 0 gives no note.")
    block_after: int = option(4, "Such replies before the next is blocked. 0 never blocks.")
    halt: bool = option(False, "End the response at once, in place of a block and a retry.")
    progress: bool = option(True, "Count only replies that are brief, say nothing new, or were rejected.")


def _says_nothing(transcript: ParsedTranscript, reply: Message, position: int) -> bool:
    """A story that a person asks to be continued takes no action either, but it advances."""
    latest = transcript.messages[-1]
    if latest.role == "user" and transcript.prompt(latest).rejects:
        return True  # This harness accepts nothing but actions.
    text = reply.text.strip()
    is_agent = transcript.reader.native or any(turn.steps for turn in transcript.turns[:3])
    if is_agent and len(text) <= _BRIEF and not text.endswith("?"):
        return True
    near = range(max(0, position - _COMPARED_TURNS), position) or range(1, min(2, len(transcript.turns)))
    own = words(text)
    new = own.difference(*(words(transcript.reply(at).text) for at in near))
    return bool(near) and len(new) <= _RECYCLED * len(own) and not any(map(str.isdigit, new))


def _idle(transcript: ParsedTranscript, options: NoActionOptions) -> list[int]:
    """The idle turns at the end, newest first."""
    needed = max(options.advise_after, options.block_after)
    positions: list[int] = []
    for position in range(len(transcript.turns) - 1, -1, -1):
        reply = transcript.reply(position)
        if transcript.turns[position].steps or reply.calls:
            break
        judged = options.progress and len(positions) < needed
        if judged and not _says_nothing(transcript, reply, position):
            break
        positions.append(position)
    return positions


def _after_a_note(transcript: ParsedTranscript) -> int:
    """Returns the rank of a note about calls that was answered with words alone, or else 0.

    Those are most often an apology, and the same stall.
    """
    turns, last = transcript.turns, len(transcript.turns) - 1
    if last < 1 or turns[last].steps or transcript.reply(last).calls or not turns[last - 1].steps:
        return 0
    marks = (each for each in transcript.marks if each.action == "advise" and each.rule in _ABOUT_CALLS)
    ranks = (int(each.state.get(RANK, 1)) for each in marks if transcript.position(each.index) == last - 1)
    return max(ranks, default=0)


def _review(transcript: ParsedTranscript) -> Detection | None:
    options: NoActionOptions = transcript.config.options(ID)
    if options.advise_after and options.progress and (rank := _after_a_note(transcript)):
        last = len(transcript.turns) - 1
        found = _detection(transcript, [last], "advise")
        return replace(found, indexes=indexes(transcript, [last, last - 1]), state={RANK: rank + 1})
    positions = _idle(transcript, options) if options.advise_after else []
    due = 0 < options.advise_after <= len(positions)
    return _detection(transcript, positions, "advise") if due else None


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    options: NoActionOptions = transcript.config.options(ID)
    reply = proposal.message
    if not options.block_after or transcript.turns[-1].steps or transcript.reader.calls(reply):
        return None
    positions = _idle(transcript, options)
    if len(positions) < options.block_after:
        return None
    if options.progress and not _says_nothing(transcript, reply, len(transcript.turns)):
        return None
    return _detection(transcript, positions, "halt" if options.halt else "block")


def _detection(transcript: ParsedTranscript, positions: list[int], level: Level) -> Detection:
    count = len(positions)
    return Detection(
        ID,
        level,
        f"{count} replies in a row took no action" if count > 1 else "the reply to a note took no action",
        "MSG_NO_ACTION",
        {"count": count},
        {"count": count},
        unit=clip(transcript.reply(-1).text, 200),
        indexes=indexes(transcript, positions),
    )


RULE = Rule(
    ID,
    "history",
    "block",
    """Reply after reply takes no action, and each is answered only by a nudge to go on.

One such reply is enough after a note about repeated calls. After the note the whole of the next reply is
held, so that it can be blocked.

These pass: ordinary chat, scheduled prompts, and a long text that is written in parts.""",
    NoActionOptions,
    HistoryDetector(_review, _check),
    {"MSG_NO_ACTION": ("count",)},
)
