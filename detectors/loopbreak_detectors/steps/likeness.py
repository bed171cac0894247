"""When two calls, results or failures say the same, although their text differs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.calls.classify import WHOLE_COMMAND, ParsedCall, operands
from loopbreak_detectors.steps.results.error_fingerprint import Fault
from loopbreak_detectors.steps.results.parse import output_of
from loopbreak_detectors.steps.text import jaccard, overlap, without_digits
from loopbreak_detectors.steps.turns import ToolStep

_ALIKE = 0.65
_FEW_LINES = 15
"""In a longer output some lines always differ, unless it comes from a build or test tool."""
_NUMBERED = re.compile(r"((?:ref|id)[=:]\W{0,2}\d[\d_]*|\b[a-z]+_?\d\w*|\[\d+\])")
"""This finds what may be the label of an element in a snapshot."""
_LABELLED_LINES = 3
_LONGEST_SNAPSHOT = 100_000


def is_variation(call: ParsedCall, others: Iterable[ParsedCall]) -> bool:
    """Tells whether the call is one of the others in mostly the same words."""
    return any(overlap(call.words, other.words) >= 0.5 for other in others)


def has_no_new_word(call: ParsedCall, others: Sequence[ParsedCall]) -> bool:
    """A batch brings a new item with each call, while rewording soon runs out of words."""
    return is_variation(call, others) and not call.words.difference(*(each.words for each in others))


def is_next_item(call: ParsedCall, others: Sequence[ParsedCall]) -> bool:
    """Tells whether the call is the latest of the others with a new item in place of that one's own."""
    if len(others) < 2:
        return False
    latest, older = others[0].words, [each.words for each in others[1:]]
    swaps = call.words.difference(latest, *older) and latest.difference(call.words, *older)
    return bool(swaps) and jaccard(call.words, latest) >= 1 / 3


def is_reworded(step: ToolStep, others: Sequence[ParsedCall]) -> bool:
    """Tells whether the call is about the same thing as one of the others, which are newest first."""
    call = step.call
    if call.writes:
        return has_no_new_word(call, [each for each in others if each.paths == call.paths])
    alike = [each for each in others if each.subject == call.subject]
    if not call.command:
        if call.kind not in ("read", "search"):
            return has_no_new_word(call, alike)
        has_hits = call.kind == "search" and not (step.result.empty or call.paths)
        return is_variation(call, others if has_hits else alike) and not is_next_item(call, others)
    # Flags or stages were added or dropped. A batch swaps its operands.
    own = operands(call.command) if len(call.command) < WHOLE_COMMAND else frozenset()
    close = (other for each in alike if jaccard(own, other := operands(each.command)) >= 0.6)
    return any(other <= own or own <= other for other in close)


def is_other_wording(step: ToolStep, other: ToolStep) -> bool:
    """Tells whether two steps put one thing in different words, for one result. Two buttons do not."""
    call = step.call
    if step.result.empty or not (is_same_result(step, other) and is_variation(call, [other.call])):
        return False
    return call.kind == "search" or (call.subject == other.call.subject and len(call.words) > 3)


def is_same_result(step: ToolStep, other: ToolStep) -> bool:
    """What a read shows may be all ids and times, so there nothing is taken for noise."""
    if step.call.kind in ("read", "search"):
        return step.result.content == other.result.content
    return step.result.key == other.result.key


def only_counts(step: ToolStep, others: Iterable[ToolStep]) -> bool:
    """Tells whether a long script was sent again with another number, for a brief result of the same form."""
    shape, form = step.call.shape, step.result.form
    others = (each for each in others if each.call.key != step.call.key)
    return bool(shape and form) and any(
        (each.call.shape, each.result.form) == (shape, form) for each in others
    )


def is_same_fault(one: tuple[ToolStep, Fault], other: tuple[ToolStep, Fault], *, is_edited: bool) -> bool:
    """After an edit, any change in a short output or a test's may show that the agent is closing in."""
    (step, fault), (earlier, before) = one, other
    if step.result.key == earlier.result.key:
        return True
    is_long = len(fault.lines) > _FEW_LINES
    if is_edited and step.call.check:
        return fault.located == before.located
    if is_edited and fault.errors < before.errors:
        return False
    if is_edited and not is_long:
        return (fault.last, fault.lines, fault.files) == (before.last, before.lines, before.files)
    is_same_call = step.call.key == earlier.call.key
    if fault.last == before.last:
        return (is_same_call and is_long and not is_edited) or jaccard(fault.lines, before.lines) >= _ALIKE
    return is_same_call and is_long and not step.call.check and jaccard(fault.lines, before.lines) >= _ALIKE


def has_new_refs(
    one: tuple[ToolStep, Message], other: tuple[ToolStep, Message], shown: Sequence[Message]
) -> bool:
    """Tells whether a step repeats another, but for the labels that each snapshot gives its elements.

    Labels have one form on lines that say different things. A call may use one that it was `shown`.
    """
    (step, answer), (earlier, before) = one, other
    if (
        step.result.size > _LONGEST_SNAPSHOT
        or abs(step.result.size - earlier.result.size) > step.result.size / 8
    ):
        return False
    if not is_renumbered(step.call, earlier.call) or answer.media != before.media:
        return False
    if not all(
        any(word in each.text.lower() for each in shown) for word in step.call.words - earlier.call.words
    ):
        return False
    now, then = (_NUMBERED.split(output_of(each).text) for each in (answer, before))
    if now[::2] != then[::2]:
        return False
    lines: defaultdict[str, set[str]] = defaultdict(set)
    for at in range(1, len(now), 2):
        if now[at] != then[at]:
            lines[without_digits(now[at])].add(
                without_digits(now[at - 1][-40:].rpartition("\n")[2] + now[at + 1][:40].partition("\n")[0])
            )
    return len(lines) == 1 and all(len(each) >= _LABELLED_LINES for each in lines.values())


def is_renumbered(call: ParsedCall, other: ParsedCall) -> bool:
    return call.name == other.name and without_digits(call.text) == without_digits(other.text)
