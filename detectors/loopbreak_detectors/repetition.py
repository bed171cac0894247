"""What repeats in a detection, in a form that holds no text and does not depend on the rule that saw it.

An operator's "not a loop" is stored as one of these, so the digests are part of the stored format.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.results.volatile import mask
from loopbreak_detectors.steps.text import DIGITS, digest, ends, load_object

_SHINGLE, _MOST_SHINGLES, _LONGEST_PASSAGE = 10, 2048, 40_000
_SPACES, _NUMBER = re.compile(r"(\s)\1+"), re.compile(r"\d{1,12}")
_OF_TEXT, _OF_STEPS = 0.5, 2 / 3
"""The share of a later detection's evidence that must be known. A known call in turn with another is not."""


class _Step(NamedTuple):
    """Digests of a call, or of a reply with none, from the most particular to the least."""

    action: str
    without_numbers: str
    reasoning: str
    result: str


@dataclass(frozen=True)
class Repetition:
    """Its fields are JSON values."""

    marks: Sequence[str] = ()
    """Digests of the steps, the unit or, where nothing repeats word for word, the rule."""
    shingles: Sequence[int] = ()
    """Hashes of each short stretch of a passage that are a multiple of `sampling`."""
    sampling: int = 1

    @classmethod
    def of_passage(cls, found: Detection, passage: str) -> Repetition:
        """`passage` is the text of the detection's span."""
        if not found.unit:  # It is too long, or circles in new words.
            return cls([_of_rule(found)])
        hashes = set(_shingles(passage))
        sampling = len(hashes) // _MOST_SHINGLES + 1
        return cls((), sorted(each for each in hashes if not each % sampling), sampling)

    @classmethod
    def of_steps(cls, found: Detection, messages: Sequence[Message], reply: Message | None) -> Repetition:
        steps = list(_steps(found, messages, reply))
        columns = ([each for each in column if each] for column in zip(*steps, strict=True))
        recurring = next((each for each in columns if each and len(set(each)) <= len(each) * _OF_STEPS), None)
        marks = {*(recurring or [_of_rule(found)]), *(step.action for step in steps)}
        return cls(sorted(marks | ({_of_unit(found)} if found.unit else set())))

    def covers_passage(self, found: Detection, passage: str) -> bool:
        if not self.shingles:
            return _of_rule(found) in self._known
        sample = [each for each in _shingles(passage) if not each % self.sampling]
        return sum(each in self._known for each in sample) > len(sample) * _OF_TEXT

    def covers_steps(self, found: Detection, messages: Sequence[Message], reply: Message | None) -> bool:
        if not self.marks or _of_rule(found) in self._known or _of_unit(found) in self._known:
            return bool(self.marks)
        known = [not self._known.isdisjoint(step) for step in _steps(found, messages, reply)]
        return sum(known) > len(known) * _OF_STEPS

    @cached_property
    def _known(self) -> frozenset[str | int]:
        return frozenset((*self.marks, *self.shingles))


def looped_text(found: Detection, reply: Message | None) -> str:
    """The text that the detection's span points into."""
    span = found.span
    if span is None or reply is None:
        return ""
    if span.channel != "tool_arguments":
        return reply.reasoning if span.channel == "reasoning" else reply.text
    named = [call for call in reply.calls if call.name == found.tool] or reply.calls
    reaching = [call.arguments for call in named if len(call.arguments) >= span.end]
    return reaching[-1] if reaching else max((call.arguments for call in named), key=len, default="")


def _of_rule(found: Detection) -> str:
    return digest("rule", found.rule, found.tool)


def _of_unit(found: Detection) -> str:
    return digest("unit", found.unit)


def _shingles(passage: str) -> Iterator[int]:
    # A counter goes on with new numbers, and an indent may grow.
    text = _SPACES.sub(r"\1", _NUMBER.sub("0", passage[-_LONGEST_PASSAGE:]))
    for start in range(max(1, len(text) - _SHINGLE + 1)):
        yield zlib.crc32(text[start : start + _SHINGLE].encode(errors="replace"))


def _steps(found: Detection, messages: Sequence[Message], reply: Message | None) -> Iterator[_Step]:
    """Those of the turns that the detection rests on, and of the reply that it is about."""
    turns = {
        next((at for at in range(index, -1, -1) if messages[at].role == "assistant"), -1)
        for index in found.indexes
        if index < len(messages)
    }
    for at in turns - {-1}:
        yield from _steps_of(messages[at], messages[at + 1 : at + 1 + max(1, len(messages[at].calls))])
    if reply:
        yield from _steps_of(reply, ())


def _steps_of(reply: Message, results: Sequence[Message]) -> Iterator[_Step]:
    actions = [(call.name, _canonical(call.arguments)) for call in reply.calls] or [("", reply.text.strip())]
    reasoning = digest("reasoning", reply.reasoning.strip()) if reply.reasoning.strip() else ""
    for place, (tool, action) in enumerate(actions):
        result = mask(ends(results[place].text, 1000), failed=True) if place < len(results) else None
        yield _Step(
            digest("action", tool, action),
            digest("without numbers", tool, DIGITS.sub("0", action)),
            reasoning,
            "" if result is None else digest("result", tool, result),
        )


def _canonical(arguments: str) -> str:
    return json.dumps(value, sort_keys=True) if (value := load_object(arguments)) else arguments.strip()
