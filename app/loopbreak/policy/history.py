"""What to do about the loops in a history: one note for each incident, then a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from loopbreak.policy.decision import Action, Decision
from loopbreak_detectors import Detection, Mark, Message, Transcript
from loopbreak_detectors.history.base import KEEP, RANK
from loopbreak_detectors.history.runner import check, review

Allows = Callable[[Detection, Message | None], bool]
"""Tells whether a detection, about the history or about this reply, is one that the operator lets through."""
_SPOKEN = ("advise", "switch")
_STOPS = ("halt", "block")
_JUDGED_BY_NEXT_CALL = ("tool_loop", "loop-stop", "identical_calls")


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
    if not transcript.turns or transcript.reply(-1).calls:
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


def outcome(
    detection: Detection, transcript: Transcript, reply: Message
) -> Literal["recovered", "looped_again", "unknown"]:
    """Returns what came of a note, judged by the reply that followed it."""
    if detection.details.get("kind") == "cleared":
        return "recovered"
    if any(found.incident == detection.incident for found in check(transcript, reply)):
        return "looped_again"
    actions = transcript.proposed(reply) or transcript.reader.calls(reply)
    if detection.rule == "no_action" or detection.details.get("kind") == "reasoning-only":
        return "recovered" if actions else "looped_again" if detection.rule == "no_action" else "unknown"
    evidence = (transcript.position(index) for index in detection.indexes)
    turns = [transcript.turns[at] for at in evidence if 0 <= at < len(transcript.turns)]
    looped = {step.call.key for turn in turns for step in turn.steps}
    if actions and all(action.key in looped for action in actions):
        return "looped_again"
    if detection.rule in _JUDGED_BY_NEXT_CALL:
        return "recovered"
    return "unknown"  # Whether a new attempt works shows only in its result.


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
