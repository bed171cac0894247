"""The reasons for a stall. Each is a rule to its users, with an id, an action and limits on the ladder."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.history import intent
from loopbreak_detectors.history.ladder import Limits
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule, RuleAction
from loopbreak_detectors.steps.parsed import ParsedTranscript

TOOL_LOOP, NO_PROGRESS, OLD_GROUND, NO_ACTION = "tool_loop", "no_progress", "old_ground", "no_action"
SAME_FAILURE, BUSYWORK, SMALL_TALK = "same_failure", "busywork", "small_talk"
OF_CALLS = (TOOL_LOOP, NO_PROGRESS, OLD_GROUND, SAME_FAILURE)
_NOTE = "{} before a note. 0 gives no note."
_BLOCK = "Such turns before more of the same is blocked. 0 never blocks."


@dataclass(frozen=True, slots=True)
class ToolLoopOptions:
    advise_after: int = option(2, _NOTE.format("Turns in a row that only repeat,"))
    block_after: int = option(
        3,
        "Such turns before the next repeat is blocked. Without `progress`: the call that completes this "
        "many repeats of a sequence is blocked. 0 never blocks.",
    )
    ban: int = option(
        1, "0 turns the rule off, 1 blocks a call while it loops, 2 bans it for the task.", le=2
    )
    exempt: tuple[str, ...] = option((), "Tools whose calls are never advised on or blocked.")
    patience: int = option(20, "Both thresholds are this many times higher while the agent polls.", ge=1)
    meant_repeats: int = option(
        12,
        "A call that succeeds and is no plain read of local files may be a poll, or may change something "
        "each time. No rule that judges by results blocks it before this repeat.",
    )
    progress: bool = option(True, "Judge by results. Off, only the calls are compared, and no note is given.")


@dataclass(frozen=True, slots=True)
class NoProgressOptions:
    advise_after: int = option(3, _NOTE.format("Turns with nothing new"))
    block_after: int = option(4, _BLOCK)


@dataclass(frozen=True, slots=True)
class OldGroundOptions:
    advise_after: int = option(5, _NOTE.format("Turns on old ground"))
    block_after: int = option(7, _BLOCK)


@dataclass(frozen=True, slots=True)
class NoActionOptions:
    advise_after: int = option(3, _NOTE.format("Replies in a row with no action"))
    block_after: int = option(4, "Such replies before the next is blocked. 0 never blocks.")
    halt: bool = option(False, "End the response at once, in place of a block and a retry.")
    progress: bool = option(True, "Count only replies that are brief, say nothing new, or were rejected.")


@dataclass(frozen=True, slots=True)
class SameFailureOptions:
    advise_after: int = option(4, _NOTE.format("Sightings of one failure"))
    block_after: int = option(6, "Sightings before another try of the same kind is blocked. 0 never blocks.")


@dataclass(frozen=True, slots=True)
class BusyworkOptions:
    advise_after: int = option(6, _NOTE.format("Such turns in a row"))
    block_after: int = option(12, _BLOCK)


@dataclass(frozen=True, slots=True)
class SmallTalkOptions:
    exchanges: int = option(6, "Exchanges in a row before a note. 0 turns the rule off.", le=100)


def limits(transcript: ParsedTranscript, reason: str, tool: str = "") -> Limits:
    """Returns a reason's limits, which are 0 where it is off, or counts literally."""
    options, action = transcript.config.options(reason, tool), transcript.config.action(reason, tool)
    is_off = action == "off" or not (getattr(options, "progress", True) and getattr(options, "ban", True))
    if is_off or intent.is_exempt(transcript, tool):
        return Limits(reason, 0, 0)
    return Limits(reason, options.advise_after, options.block_after)


def _reason(id: str, options: type, placeholders: tuple[str, ...], doc: str) -> Rule:
    action: RuleAction = "advise" if id == SMALL_TALK else "block"
    return Rule(id, "history", action, doc, options, None, {f"MSG_{id.upper()}": placeholders})


RULES = {
    rule.id: rule
    for rule in (
        _reason(
            TOOL_LOOP,
            ToolLoopOptions,
            ("windowSize", "call", "count", "outcome"),
            """A call, or a cycle of calls, repeats with nothing new in its results.

A turn repeats when each of its calls was made before with the same result, and nothing new has come since.
The third such call in a row gets a note. The fifth is blocked if it fails or only reads local files, and
[others later](stalls.md#repeats-that-are-meant). Cycles of any length count, in any order, and a batch of
three or more calls gets its note one turn sooner.

These pass: a result that changes, a check that is run again after a new edit, a batch with one new call in
it, repeats that the instruction asks for ("run it ten times"), and polling, which gets `patience`.""",
        ),
        _reason(
            NO_PROGRESS,
            NoProgressOptions,
            ("count", "call", "result"),
            """Calls vary while nothing new comes back.

A turn counts when it gets a known error again, rewords a call for the same result or the same hits, rewords a
thought, or runs a command that does nothing, such as `echo`. A repeated "not found" or an empty search counts
for much less, and never leads to a block. Only a call like those that got nowhere is blocked.

These pass: batches of different items with the same reply, paging, polling, and new edits.""",
        ),
        _reason(
            NO_ACTION,
            NoActionOptions,
            ("count",),
            """Reply after reply takes no action, and each is answered only by a nudge to go on.

One such reply is enough after a note about repeated calls. After the note the whole of the next reply is
held, so that it can be blocked. A provider's own tool call, such as a web search, is an action.

These pass: ordinary chat, scheduled prompts, and a long text that is written in parts.""",
        ),
        _reason(
            SAME_FAILURE,
            SameFailureOptions,
            ("count", "error"),
            """Attempt after attempt ends in a known failure, whatever is done in between.

A failure is known by its last error line and most of its output, without positions, times and ids. It must
come back within four turns each time, and two that take turns count together. Only a call like those that
failed is blocked. A known build or test tool gets three more sightings, so that `error_loop` speaks first.

These pass: output that changes after an edit, edits to one new file after another, a retry after a wait, a
call that has succeeded since, and different items that are each not found.""",
        ),
        _reason(
            OLD_GROUND,
            OldGroundOptions,
            ("count", "window"),
            """The agent keeps going back to what it has seen, though a new step comes now and then.

A turn counts when it repeats a step from before the latest news, or reads only lines of a file that it has
read. After an edit, a known failure counts too, and a long result that is known counts half.

These pass: a second look at a few files, polling, and edit-test cycles.""",
        ),
        _reason(
            BUSYWORK,
            BusyworkOptions,
            ("count", "did"),
            """Turn after turn takes one kind of step that gets nothing done by itself.

The kinds are: a plan that is rewritten, a wait with nothing pending and no check, one job that is handed to
helpers in new words, other code for the same output, and edits that keep rewriting one text and are never
tried. Edits get their note four turns later.

These pass: a wait after a result that says "running", a long to-do list, and helpers with an item each.""",
        ),
        _reason(
            SMALL_TALK,
            SmallTalkOptions,
            ("count",),
            """Two speakers, such as agents in one channel, only thank and acknowledge each other.

Both sides are brief, use each other's words and bring few new ones, and there is no call, question or figure.
It gives only notes, since the other side may be a person.

These pass: a person who says "one moment" again and again, and lines that are sent to be translated.""",
        ),
    )
}
