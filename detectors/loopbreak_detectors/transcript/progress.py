"""Whether each turn brought anything new."""

from __future__ import annotations

from collections import defaultdict

from loopbreak_detectors.transcript.calls.classify import operands
from loopbreak_detectors.transcript.parsed import ParsedTranscript
from loopbreak_detectors.transcript.results.parse import lines_of
from loopbreak_detectors.transcript.sameness import UNKNOWN
from loopbreak_detectors.transcript.text import digest, jaccard, overlap, words
from loopbreak_detectors.transcript.turns import ToolStep

NEWS = -1.0
"""The weight of a turn that brought something new. Others weigh from 0 to 1, as evidence of a stall."""
WEAK = 0.15
"""The weight of a turn that may as well be one item of a batch."""
SURE = 0.5
"""The least weight that can lead to a block."""
_MISSED = 0.4
"""The weight of a repeated "not found". It is under `SURE`, so it never leads to a block."""
_SUBSTANTIAL = 120
"""A shorter result, such as "ok", is the same for the different items of a batch."""
_LOOKBACK = 6
_WHOLE_COMMAND = 600
"""A call keeps only this much of its command, and a clipped one cannot be compared."""


def progress_of(transcript: ParsedTranscript) -> Progress:
    found: Progress | None = transcript.memo.get("progress")
    if found is None:
        found = transcript.memo["progress"] = Progress(transcript)
    return found


class Progress:
    """Repeats are found in one pass. The rest is worked out only for the turns that a rule asks about."""

    def __init__(self, transcript: ParsedTranscript) -> None:
        self._turns = transcript.turns
        self._messages, self._indexes = transcript.read, transcript.places
        self._misses = transcript.config.vocabulary["misses"]
        self.repeats: dict[int, int] = {}
        """For a turn whose calls and results were all seen before: the position where they last were."""
        self.rechecks: set[int] = set()
        """The repeats that had a reason, since something changed in between."""
        self.asides: set[int] = set()
        """The turns that made no call, or only recorded a new thought or plan."""
        self.changed = -1
        """The last position with a new edit, or a new result from a known call."""
        self.called: dict[str, int] = {}
        """The last position of each call."""
        self._first_steps: dict[str, int] = {}
        self._first_results: dict[str, int] = {}
        self._weights: dict[int, float] = {}
        self._rereads: dict[str, list[tuple[int, ToolStep]]] | None = None
        self._stale_reads: dict[str, set[tuple[int, int]]] = {}
        self._scan()

    def _scan(self) -> None:
        firsts, called = self._first_steps, self.called
        lasts: dict[str, int] = {}
        follows: dict[str, str] = {}
        before = ""
        for position, turn in enumerate(self._turns):
            earlier = position
            alone = turn.steps[0].key if len(turn.steps) == 1 else ""
            if alone and before and called.get(turn.steps[0].call.key) == position - 1:
                # One call whose results come in no order, as a die's do, learns something each time.
                if alone in firsts and before != alone != follows.get(before):
                    earlier, self.changed, self._weights[position] = -1, position, NEWS
                follows[before] = alone
            before = alone
            for step in turn.steps:
                key, call = step.key, step.call.key
                if key == UNKNOWN:
                    firsts.setdefault(key, position)
                    continue
                if firsts.setdefault(key, position) == position:
                    if not step.call.aside:
                        earlier = -1
                    if called.get(call, position) < position or (
                        step.edits and (step.call.writes or not self._is_tweak(position, step))
                    ):
                        self.changed = position
                elif earlier > lasts[key]:
                    earlier = lasts[key]
                lasts[key] = called[call] = position
            if 0 <= earlier < position:
                self.repeats[position] = earlier
                if earlier < self.changed:
                    self.rechecks.add(position)
            elif earlier == position:
                self.asides.add(position)

    def stalled(self, position: int) -> bool:
        """Whether the turn made no call, or gained nothing by it without a good reason."""
        return not self._turns[position].steps or self.weight(position) > WEAK

    def is_known(self, position: int) -> bool:
        """Whether each result of the turn says something, and was seen before, whichever call brought it."""
        steps = self._turns[position].steps
        return bool(steps) and all(
            step.key != UNKNOWN
            and (step.goes_wrong or step.result.size >= _SUBSTANTIAL)
            and self._seen(step.call.speaker + step.result.key, position)
            for step in steps
        )

    def stall(self) -> str:
        """Names the present stall after the last turn that brought something new. Empty if there is none."""
        last = position = len(self._turns) - 1
        while position >= 0 and self.weight(position) != NEWS:
            position -= 1
        if position == last:
            return ""
        return digest("stall", *(step.key for step in self._turns[position].steps if position >= 0))

    def weight(self, position: int) -> float:
        found = self._weights.get(position)
        if found is None:
            steps = self._turns[position].steps
            if position in self.rechecks:
                found = 0.0
            else:
                found = min((self._step_weight(position, step) for step in steps), default=0.0)
            self._weights[position] = found
        return found

    def _step_weight(self, position: int, step: ToolStep) -> float:
        call, result = step.call, step.result
        if step.key == UNKNOWN:
            return 0.0
        if self._first_steps[step.key] < position:
            return 0.0 if step.waiting else 1.0
        if step.waiting or (step.edits and call.writes):
            return WEAK if self._only_counts(position, step) else NEWS
        if call.inert or call.aside:
            return 1.0 if call.inert else 0.0
        looks = call.kind in ("read", "search")
        if self._seen(call.speaker + (result.content if looks and not step.failed else result.key), position):
            if step.failed:
                return (
                    _MISSED if call.kind != "edit" and self._misses.occur_in(result.excerpt.lower()) else 1.0
                )
            if self._is_tweak(position, step):
                return 1.0
            if call.kind == "read" and any(self._is_first_read(position, path) for path in call.paths):
                return WEAK  # Two files can be alike.
            if not call.command and (weight := self._reworded(position, step, looks)) > 0:
                return weight
            if result.size >= _SUBSTANTIAL and not result.empty:
                return 1.0 if looks else WEAK
        if looks and result.empty:
            return WEAK
        if call.kind == "read" and self.is_stale_read(position, step):
            return SURE
        return WEAK if self._only_counts(position, step) else NEWS

    def _seen(self, result: str, position: int) -> bool:
        if not self._first_results:
            firsts = self._first_results
            for at in range(len(self._turns) - 1, -1, -1):
                for step in self._turns[at].steps:
                    speaker = step.call.speaker
                    firsts[speaker + step.result.key] = firsts[speaker + step.result.content] = at
        return self._first_results[result] < position

    def _is_first_read(self, position: int, path: str) -> bool:
        return all(at == position for at, _ in self.reads(path)[:1])

    def _recent(self, position: int) -> list[ToolStep]:
        turns = self._turns[max(0, position - _LOOKBACK) : position]
        return [step for turn in turns for step in turn.steps[:_LOOKBACK]]

    def _alike(self, position: int, step: ToolStep) -> list[ToolStep]:
        subject, key = step.call.subject, step.result.key
        return [s for s in self._recent(position) if s.call.subject == subject and s.result.key == key]

    def _is_tweak(self, position: int, step: ToolStep) -> bool:
        """A command with flags or stages added or dropped, and the same result. A batch swaps operands."""
        if not 0 < len(step.call.command) < _WHOLE_COMMAND:
            return False
        alike = self._alike(position, step)
        own, others = operands(step.call.command), [operands(each.call.command) for each in alike]
        close = [other for other in others if jaccard(own, other) >= 0.6]
        return any(other <= own or own <= other for other in close)

    def _reworded(self, position: int, step: ToolStep, looks: bool) -> float:
        """The same subject in other words, with the same result."""
        alike = self._alike(position, step)
        if not alike:
            return 0.0
        own, others = words(step.call.text), [words(each.call.text) for each in alike]
        if max(overlap(own, other) for other in others) < 0.5:
            return 0.0
        # "Buy milk" and "buy eggs" are two items. Rewording soon runs out of new words.
        return 1.0 if looks or not own.difference(*others) else WEAK

    def _only_counts(self, position: int, step: ToolStep) -> bool:
        """A long script is sent again with another number, and its brief result has the same form."""
        shape, form = step.call.shape, step.result.form
        if not (shape and form):
            return False
        return any(each.call.shape == shape and each.result.form == form for each in self._recent(position))

    def reads(self, path: str) -> list[tuple[int, ToolStep]]:
        """The reads of this path that ran, and its edits, oldest first."""
        if self._rereads is None:
            self._rereads = {}
            for position, turn in enumerate(self._turns):
                for step in turn.steps:
                    if step.edits or (step.call.kind == "read" and not step.failed):
                        for each in step.call.paths:
                            self._rereads.setdefault(each, []).append((position, step))
        return self._rereads.get(path, [])

    def is_stale_read(self, position: int, step: ToolStep) -> bool:
        """Whether this read of one file showed only lines that were read since its last edit."""
        if len(step.call.paths) != 1:
            return False
        path = step.call.paths[0]
        if path not in self._stale_reads:
            stale = self._stale_reads[path] = set()
            shown: defaultdict[str, set[int]] = defaultdict(set)
            touches = self.reads(path)
            for at, each in touches if len(touches) > 1 else ():
                if each.edits:
                    shown.clear()
                    continue
                known = shown[each.call.speaker]
                size = len(known)
                known.update(lines_of(self._messages[self._indexes[at] + each.offset]))
                waited = each.waiting or any(other.waiting for other in self._turns[at - 1].steps[:_LOOKBACK])
                if size == len(known) and not waited:
                    stale.add((at, each.offset))
        return (position, step.offset) in self._stale_reads[path]
