"""What to do about the loops in a history: one note for each incident, then a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopbreak.budget.accounts import BUDGET
from loopbreak.journal.records import Record
from loopbreak.policy.decision import Action, Decision
from loopbreak_detectors import Detection, Mark, Message, Transcript
from loopbreak_detectors.history.base import KEEP, RANK
from loopbreak_detectors.runner import check, review
from loopbreak_detectors.steps.novelty import novelty_of

Allows = Callable[[Detection, Message | None], bool]
"""Tells whether a detection, about the history or about this reply, is one that the operator lets through."""
_SPOKEN = ("advise", "switch")
_STOPS = ("halt", "block")
RECOVERY, EVENT, ADVISED = "recovery", "event", "advised"
"""The first stands for the rule in the record that ends a stall. The others are in that record's state."""
_ECHOES = 3
"""After this many like replies to like requests, the next may have to be blocked."""
_NO_STALLS = (BUDGET, "caps", "small_talk")


def on_request(transcript: Transcript, allows: Allows | None = None) -> list[Decision]:
    """Returns at most one note for the last message, and anything to observe or remember."""
    found = [each for each in review(transcript) if not (allows and allows(each, None))]
    return _decide(transcript, found, len(transcript.messages) - 1, can_block=False)


def on_reply(
    transcript: Transcript, reply: Message, *, held: bool, allows: Allows | None = None
) -> list[Decision]:
    """Returns at most one note, block or halt for this reply, and anything to observe or remember.

    Text that was not held has already reached the client, so it can only earn a note.
    """
    found = [each for each in check(transcript, reply) if not (allows and allows(each, reply))]
    return _decide(transcript, found, len(transcript.messages), can_block=held or bool(reply.calls))


def holds_reply(transcript: Transcript, decisions: Sequence[Decision]) -> bool:
    """Tells whether to hold the whole reply, as for an advised agent that acts in text or not at all."""
    if transcript.session and transcript.session.echoes >= _ECHOES:
        return True
    if not transcript.turns:
        return any((each.action, each.detection.rule) == ("advise", "no_action") for each in decisions)
    if transcript.reply(-1).calls:
        return False
    if any(decision.action == "advise" for decision in decisions):
        return True
    marks = [mark for mark in transcript.marks if mark.action in (*_SPOKEN, *_STOPS)]
    if any(transcript.position(mark.index) >= len(transcript.turns) - 2 for mark in marks):
        return True
    advised = {mark.incident for mark in marks}
    if not advised:
        return False
    # Further back, the incident must still be open: it goes on, or one of the latest replies would extend it.
    replies = [transcript.reply(at) for at in range(len(transcript.turns))[-3:]]
    found = [*review(transcript), *(each for reply in replies for each in check(transcript, reply))]
    return any(each.incident in advised and each.level != "remember" for each in found)


def acts_by(transcript: Transcript) -> str:
    """Returns `calls` or `text` for an agent's history, and nothing for a plain chat."""
    return "calls" if transcript.reader.native else "text" if transcript.acts_in_text() else ""


def is_stall(found: Detection) -> bool:
    """Tells whether a detection says that an agent is stuck, and not only that it has reached a limit."""
    return not (found.span or found.rule in _NO_STALLS or found.details.get("kind") == "cleared")


def open_stall(records: Sequence[tuple[int, Record]], start: int) -> list[tuple[int, Record]]:
    """Returns what was done about a stall since the instruction at `start`, and since the last recovery."""
    since = max([start, *(at for at, record in records if record.rule == RECOVERY)])
    return [(at, record) for at, record in records if record.stall and at > since]


def recovery(transcript: Transcript, index: int, last: Record) -> Decision | None:
    """Returns the end of a stall, if the latest step is new and came after the `last` that was done."""
    position = len(transcript.turns) - 1
    if position < 0 or transcript.indexes[position] < index or not novelty_of(transcript).is_new(position):
        return None
    state = {EVENT: last.event, ADVISED: last.advised}
    return Decision(Detection(RECOVERY, "remember", "a step was new", state=state), "remember")


def repeats(detection: Detection, transcript: Transcript, reply: Message) -> bool:
    """Tells whether the reply to a note goes on with what the note was about."""
    if any(found.incident == detection.incident for found in check(transcript, reply)):
        return True
    actions = transcript.proposed(reply) or transcript.reader.calls(reply)
    evidence = (transcript.position(index) for index in detection.indexes)
    turns = [transcript.turns[at] for at in evidence if 0 <= at < len(transcript.turns)]
    looped = {step.call.key for turn in turns for step in turn.steps}
    return all(action.key in looped for action in actions) if actions else detection.rule == "no_action"


def _decide(transcript: Transcript, found: list[Detection], index: int, *, can_block: bool) -> list[Decision]:
    if not found:
        return []
    wanted = [Decision(each, _capped(transcript, each, can_block)) for each in found]
    acting = [decision for stop in _STOPS for decision in wanted if decision.action == stop]
    acting += [v for v in wanted if v.action == "advise" and _is_new(v.detection, transcript.marks, _SPOKEN)]
    if acting and acting[0].action == "advise" and _has_note(transcript.marks, index):
        acting = []
    decisions = acting[:1]
    for decision in wanted:
        detection = decision.detection
        if acting and decision is acting[0]:
            continue
        own = [mark for mark in transcript.marks if mark.rule == detection.rule]
        if decision.action == "observe" and _is_new(detection, own, ("observe",)):
            decisions.append(decision)
        elif KEEP in detection.state and all(mark.index != index for mark in own):
            decisions.append(Decision(detection, "remember"))
    return decisions


def _capped(transcript: Transcript, detection: Detection, can_block: bool) -> Action:
    """Returns the level that the evidence supports, as far as the settings and the moment allow."""
    allowed, level = transcript.config.action(detection.rule, detection.tool), detection.level
    if level == "remember":
        return level
    if allowed == "observe":
        return "observe"
    return level if allowed == "block" and can_block else "advise"


def _is_new(detection: Detection, marks: Sequence[Mark], actions: Sequence[str]) -> bool:
    """Tells whether this says more than was said about its incident before."""
    said = (mark for mark in marks if mark.incident == detection.incident and mark.action in actions)
    return all(mark.state.get(RANK, 1) < detection.state.get(RANK, 1) for mark in said)


def _has_note(marks: Sequence[Mark], index: int) -> bool:
    return any(mark.index == index and mark.action == "advise" for mark in marks)
