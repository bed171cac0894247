"""What one step brought, beside the steps before it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps import likeness
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.results.error_fingerprint import fault_of
from loopbreak_detectors.steps.results.lines import lines_of
from loopbreak_detectors.steps.sameness import UNKNOWN
from loopbreak_detectors.steps.turns import LONG_RECEIPT, ToolStep

WINDOW = 24
"""A step is compared with those of this many turns. An exact repeat is seen at any distance."""
RECEIPT = 120
"""A shorter result, such as "ok", is the same for the different items of a batch."""
_BATCH = 8
"""Only this many of a turn's steps are compared with later ones."""
_NEAR = 6


class Gain(IntEnum):
    """Says what a turn brought, from the most to the least."""

    CHANGE = 0
    """It changed something or saw a change, so an old call may now have a new result."""
    NEWS = 1
    ATTEMPT = 2
    """It may have changed something, and got just the answer that an earlier try got."""
    NEUTRAL = 3
    """It is a new thought or plan, or its result is no longer there to be judged."""
    RECHECK = 4
    """It got a known result, although something had changed, or its call was about another item."""
    BLANK = 5
    """A new call found nothing, as one item of a batch may."""
    REVISIT = 6
    """It went back to a known result after some news."""
    VARIATION = 7
    """Another form of a call got the same result."""
    REPEAT = 8
    IDLE = 9
    """The reply took no action and said nothing new."""


class Outcome(NamedTuple):
    """Holds a gain, and where the result was seen before."""

    gain: Gain
    back: int = 0
    """The result was last seen this many turns before."""
    has_new_refs: bool = False
    """It repeats a step under the new labels of a snapshot."""


class _Earlier(NamedTuple):
    back: int
    step: ToolStep
    answer: Message


def outcome_of(transcript: ParsedTranscript, position: int, step: ToolStep) -> Outcome:
    """Judges a step that is no exact repeat."""
    earlier, answer = [*_window(transcript, position, step.call.speaker)], transcript.answer(position, step)
    if step.goes_wrong and not step.waiting:
        misses = transcript.config.vocabulary["misses"]
        return _of_failure(step, answer, earlier, is_miss=misses.occur_in(fault_of(answer).last.lower()))
    if step.call.inert:
        return Outcome(Gain.VARIATION)
    if step.call.aside:
        # To tick an item off a plan takes no new word.
        thoughts = [each.step.call for each in earlier if each.step.call.aside and not step.call.chore]
        return Outcome(Gain.VARIATION if likeness.has_no_new_word(step.call, thoughts) else Gain.NEUTRAL)
    if likeness.only_counts(step, [each.step for each in earlier[:_NEAR]]):
        return Outcome(Gain.BLANK)
    return Outcome(Gain.NEWS) if step.waiting else _of_success(step, answer, earlier)


def _window(transcript: ParsedTranscript, position: int, speaker: str) -> Iterator[_Earlier]:
    """Yields this speaker's latest steps, newest first."""
    for at in range(position - 1, max(-1, position - WINDOW - 1), -1):
        for step in transcript.turns[at].steps[:_BATCH]:
            if step.call.speaker == speaker and step.key != UNKNOWN:
                yield _Earlier(position - at, step, transcript.answer(at, step))


def _calls(earlier: list[_Earlier]) -> list[ParsedCall]:
    return [each.step.call for each in earlier]


def _of_failure(step: ToolStep, answer: Message, earlier: list[_Earlier], *, is_miss: bool) -> Outcome:
    call, own, is_edited = step.call, (step, fault_of(answer)), step.edits
    for back, other, before in earlier:
        if other.goes_wrong and likeness.is_same_fault(own, (other, fault_of(before)), is_edited=is_edited):
            if other.call.key == call.key:
                return Outcome(Gain.REPEAT, back)
            if is_miss and call.kind != "edit":  # Each item of a batch may be missing.
                return Outcome(Gain.BLANK)
            # An edit that goes wrong and still edits is one whose tool ran the tests after it.
            tried = [each for each in _calls(earlier) if each.name == call.name]
            return Outcome(
                Gain.RECHECK if step.edits or likeness.is_next_item(call, tried) else Gain.VARIATION, back
            )
        is_edited |= other.edits
    return Outcome(Gain.NEWS)


def _of_success(step: ToolStep, answer: Message, earlier: list[_Earlier]) -> Outcome:
    call, size = step.call, step.result.size
    own = [each for each in earlier if each.step.call.name == call.name]
    shown = [each.answer for each in earlier[:2]]
    for back, other, before in own[:3] if size >= RECEIPT else ():
        if likeness.has_new_refs((step, answer), (other, before), shown):
            return Outcome(Gain.REPEAT, back, has_new_refs=True)
    same = [each for each in own if likeness.is_same_result(step, each.step)]
    if same and (not (step.edits and call.writes) or size >= LONG_RECEIPT):
        if likeness.is_reworded(step, _calls(same[:_NEAR])):
            return Outcome(Gain.VARIATION, same[0].back)
        is_same_subject = call.kind == "other" and any(each.subject == call.subject for each in _calls(same))
        if is_same_subject or (step.edits and size >= LONG_RECEIPT):
            return Outcome(Gain.ATTEMPT)
    if step.edits:
        return Outcome(Gain.CHANGE)
    if size >= RECEIPT and (known := _of_lines(step, answer, earlier)):
        return known
    if any(each.key == call.key for each in _calls(own)):
        return Outcome(Gain.CHANGE)
    looks = call.kind in ("read", "search")
    if (looks and step.result.empty) or (same and size >= RECEIPT):
        return Outcome(Gain.BLANK)
    acts = not looks and (size < RECEIPT or (call.kind == "other" and call.is_brief))
    return Outcome(Gain.CHANGE if acts else Gain.NEWS)


def _of_lines(step: ToolStep, answer: Message, earlier: list[_Earlier]) -> Outcome | None:
    """Judges a read of a known file, or a search like earlier ones, if each of its lines was shown before."""
    call = step.call
    if call.kind == "read" and call.paths:
        sources, gain = [each for each in earlier if each.step.call.paths == call.paths], Gain.REVISIT
    elif call.kind == "search":
        sources, gain = [each for each in earlier if each.step.call.kind == "search"], Gain.VARIATION
        if not likeness.is_variation(call, _calls(sources)) or likeness.is_next_item(call, _calls(sources)):
            return None
    else:
        return None
    unseen, latest = set(lines_of(answer, call)) if sources else set(), 0
    for back, other, before in sources:
        size = len(unseen)
        unseen.difference_update(lines_of(before, other.call))
        latest = latest or back * (len(unseen) < size)
    return Outcome(gain, latest) if latest and not unseen else None
