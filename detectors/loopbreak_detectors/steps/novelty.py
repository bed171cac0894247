"""The one pass over a history, which says what each turn brought."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps import likeness
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.results.error_fingerprint import fault_of
from loopbreak_detectors.steps.results.lines import lines_of
from loopbreak_detectors.steps.sameness import UNKNOWN
from loopbreak_detectors.steps.text import digest, words
from loopbreak_detectors.steps.turns import LONG_RECEIPT, ToolStep

WINDOW = 24
"""A step is compared with those of this many turns. An exact repeat is seen at any distance."""
_BATCH = 8
"""Only this many of a turn's steps are compared in detail with later ones."""
RECEIPT = 120
"""A shorter result, such as "ok", is the same for the different items of a batch."""
_BRIEF = 200
_RECYCLED = 0.2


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
    """It got a known result, and something had changed since that was last seen."""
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
    gain: Gain
    back: int = 0
    """The result was last seen this many turns before."""
    has_new_refs: bool = False
    """It repeats a step under the new labels of a snapshot."""


_Earlier = list[tuple[int, ToolStep]]


def novelty_of(transcript: ParsedTranscript) -> Novelty:
    found: Novelty | None = transcript.memo.get("novelty")
    if found is None:
        found = transcript.memo["novelty"] = Novelty(transcript)
    return found


class Novelty:
    """Judges a turn only when asked, so healthy work pays for its latest turn alone."""

    def __init__(self, transcript: ParsedTranscript) -> None:
        self._transcript, self._turns = transcript, transcript.turns
        self._outcomes: dict[int, Outcome] = {}
        self._alone: dict[int, Outcome] = {}
        self._keys = [turn.key for turn in self._turns]
        self._before: dict[tuple[int, str], int] = {}
        """For a step that is an exact repeat, this has the position where it last was."""
        self.called: dict[str, int] = {}
        """This has the last position of each call."""
        seen: dict[str, int] = {}
        for position, step in transcript.steps():
            if seen.get(step.key, position) < position:
                self._before[position, step.key] = seen[step.key]
            seen[step.key] = self.called[step.call.key] = position

    def outcome(self, position: int) -> Outcome:
        """Returns what the turn brought, given all that happened since its result was last seen."""
        found = self._outcomes.get(position)
        if found is None:
            found = self._by_itself(position)
            if found.back > 1:
                since = position - found.back
                if self.has_changed(since, position):
                    found = found._replace(gain=Gain.RECHECK)
                elif found.gain == Gain.REPEAT and Gain.NEWS in self._gains(since, position):
                    found = found._replace(gain=Gain.REVISIT)
            self._outcomes[position] = found
        return found

    def is_new(self, position: int) -> bool:
        return self._by_itself(position).gain <= Gain.NEWS

    def is_stale(self, position: int) -> bool:
        """Tells whether the turn gained nothing, and had no reason to expect more."""
        steps = self._turns[position].steps
        return not steps or (
            self.outcome(position).gain >= Gain.REVISIT and not any(s.waiting for s in steps)
        )

    def stall(self) -> str:
        """Names the present stall after the last turn that brought something new. Empty if there is none."""
        last = position = len(self._turns) - 1
        while position >= 0 and not self.is_new(position):
            position -= 1
        return "" if position == last else digest("stall", self._keys[position] if position >= 0 else "")

    def says_nothing(self, reply: Message, position: int) -> bool:
        """Tells whether a reply with no call is idle. A story that is told in parts is not."""
        transcript, text = self._transcript, reply.text.strip()
        near = [transcript.reply(at) for at in range(max(0, position - 4), position)]
        if reply.provider_calls:
            return set(reply.provider_calls) <= {call for each in near for call in each.provider_calls}
        is_agent = transcript.reader.native or any(turn.steps for turn in self._turns[:3])
        if not text or (is_agent and len(text) <= _BRIEF and not text.endswith("?")):
            return True
        if not position:  # Only the next reply can show that the first said nothing.
            near = [transcript.reply(1)] if len(self._turns) > 1 else []
        own = words(text)
        new = own.difference(*(words(each.text) for each in near))
        return bool(near) and len(new) <= _RECYCLED * len(own) and not any(map(str.isdigit, new))

    def is_rejected(self, position: int) -> bool:
        """Tells whether the harness answered that this reply had no usable call."""
        answer = self._transcript.read[self._transcript.places[position] + 1]
        return answer.role == "user" and self._transcript.prompt(answer).rejects

    def has_changed(self, since: int, position: int) -> bool:
        """Tells whether a turn between these two gave an old call a reason to run again."""
        return any(gain in (Gain.CHANGE, Gain.ATTEMPT) for gain in self._gains(since, position))

    def _gains(self, since: int, position: int) -> Iterator[Gain]:
        return (self._by_itself(at).gain for at in range(position - 1, max(since, position - 2 * WINDOW), -1))

    def _by_itself(self, position: int) -> Outcome:
        """A batch is as new as its newest call. The next request has the same turns, so this is kept."""
        found = self._alone.get(position)
        if found is None:
            turn = self._turns[position]
            repeats = [self._before.get((position, step.key), -1) - position for step in turn.steps]
            basis = self._keys[max(0, position - WINDOW) : position], repeats
            if not turn.steps:
                found = self._of_words(position)
            elif (kept := turn.judged) and kept[0] == basis:
                found = kept[1]
            else:
                steps = [step for step in turn.steps if not step.call.aside] or turn.steps
                found = min(self._of_steps(position, steps), key=lambda each: (each.gain, -each.back))
                turn.judged = basis, found
            self._alone[position] = found
        return found

    def _of_words(self, position: int) -> Outcome:
        reply = self._transcript.reply(position)
        if not reply.calls and (self.is_rejected(position) or self.says_nothing(reply, position)):
            return Outcome(Gain.IDLE)
        return Outcome(Gain.NEWS if reply.provider_calls else Gain.NEUTRAL)

    def _of_steps(self, position: int, steps: Sequence[ToolStep]) -> Iterator[Outcome]:
        earlier: _Earlier = []
        for step in steps:
            if step.key == UNKNOWN:
                yield Outcome(Gain.NEUTRAL)
            elif (before := self._before.get((position, step.key))) is not None:
                yield self._of_repeat(position, step, position - before)
            else:
                earlier = earlier or self._window(position, step.call.speaker)
                judge = self._of_failure if step.goes_wrong and not step.waiting else self._of_success
                yield (found := judge(position, step, earlier))
                if found.gain <= Gain.NEWS and len(steps) > _BATCH:
                    return

    def _of_repeat(self, position: int, step: ToolStep, back: int) -> Outcome:
        if back == 1:
            return Outcome(Gain.REPEAT, back)
        if self._is_chance(position):
            return Outcome(Gain.CHANGE)
        # Rewording comes round to old forms, which is no cycle of different steps.
        if any(likeness.is_other_wording(step, each) for each in self._turns[position - 1].steps[:1]):
            return Outcome(Gain.VARIATION, 1)
        return Outcome(Gain.REPEAT, back)

    def _window(self, position: int, speaker: str) -> _Earlier:
        """Returns this speaker's latest steps, newest first."""
        return [
            (at, step)
            for at in range(position - 1, max(-1, position - WINDOW - 1), -1)
            for step in self._turns[at].steps[:_BATCH]
            if step.call.speaker == speaker and step.key != UNKNOWN
        ]

    def _is_chance(self, position: int) -> bool:
        """One call whose results come in no order, as a die's do, learns something each time."""
        keys, steps = self._keys, self._turns[position].steps
        if len(steps) > 1 or keys[position] == keys[position - 1]:
            return False
        if [each.call.key for each in self._turns[position - 1].steps] != [steps[0].call.key]:
            return False
        last = self._before.get((position - 1, keys[position - 1]))
        return last is None or keys[last + 1] != keys[position]

    def _of_failure(self, position: int, step: ToolStep, earlier: _Earlier) -> Outcome:
        answer = self._transcript.answer
        fault, is_edited = fault_of(answer(position, step)), step.edits
        for at, other in earlier:
            if other.goes_wrong and likeness.is_same_fault(
                (step, fault), (other, fault_of(answer(at, other))), is_edited=is_edited
            ):
                if other.call.key == step.call.key:
                    return Outcome(Gain.REPEAT, position - at)
                if step.edits:  # Its tool ran the tests after it.
                    return Outcome(Gain.RECHECK, position - at)
                # Each item of a batch may be missing.
                is_miss = self._transcript.config.vocabulary["misses"].occur_in(fault.last.lower())
                if is_miss and step.call.kind != "edit":
                    return Outcome(Gain.BLANK)
                return Outcome(Gain.VARIATION, position - at)
            is_edited |= other.edits
        return Outcome(Gain.NEWS)

    def _of_success(self, position: int, step: ToolStep, earlier: _Earlier) -> Outcome:
        call, result, answer = step.call, step.result, self._transcript.answer
        if call.inert:
            return Outcome(Gain.VARIATION)
        if call.aside:
            thoughts = [each.call for _, each in earlier if each.call.aside]
            return Outcome(Gain.VARIATION if likeness.has_no_new_word(call, thoughts) else Gain.NEUTRAL)
        if likeness.only_counts(step, [each for _, each in earlier[:6]]):
            return Outcome(Gain.BLANK)
        if step.waiting:
            return Outcome(Gain.NEWS)
        own = [(at, each) for at, each in earlier if each.call.name == call.name]
        for at, other in own[:3] if result.size >= RECEIPT else ():
            if likeness.has_new_refs(
                (step, answer(position, step)), (other, answer(at, other)), self._shown_before(position)
            ):
                return Outcome(Gain.REPEAT, position - at, has_new_refs=True)
        is_known_call = any(each.call.key == call.key for _, each in own)
        looks = call.kind in ("read", "search")
        same = [(at, each) for at, each in own if likeness.is_same_result(step, each)]
        if same and (not (step.edits and call.writes) or result.size >= LONG_RECEIPT):
            if likeness.is_reworded(step, [each.call for _, each in same[:6]]):
                return Outcome(Gain.VARIATION, position - same[0][0])
            if step.edits and result.size >= LONG_RECEIPT:
                return Outcome(Gain.ATTEMPT)
            if call.kind == "other" and any(each.call.subject == call.subject for _, each in same):
                return Outcome(Gain.ATTEMPT)
        if step.edits:
            return Outcome(Gain.CHANGE)
        if result.size >= RECEIPT and (known := self._of_lines(position, step, earlier, is_known_call)):
            return known
        if looks and result.empty and not is_known_call:
            return Outcome(Gain.BLANK)
        return Outcome(Gain.CHANGE if is_known_call or (not looks and result.size < RECEIPT) else Gain.NEWS)

    def _of_lines(
        self, position: int, step: ToolStep, earlier: _Earlier, is_known_call: bool
    ) -> Outcome | None:
        """Judges a result by its lines, if each of those was shown before."""
        call, answer = step.call, self._transcript.answer
        unseen, sources = set(lines_of(answer(position, step), call)), []
        for at, other in earlier:
            size = len(unseen)
            unseen.difference_update(lines_of(answer(at, other), other.call))
            if len(unseen) < size:
                sources.append((at, other))
            if not unseen:
                break
        if unseen or not sources:
            return None
        back, calls = position - sources[0][0], [each.call for _, each in sources]
        if call.kind == "read" and call.paths and any(each.paths == call.paths for each in calls):
            return Outcome(Gain.REVISIT, back)
        searches = [each.call for _, each in earlier if each.call.kind == "search"]
        if (
            call.kind == "search"
            and likeness.is_variation(call, searches)
            and not likeness.is_next_item(call, searches)
        ):
            return Outcome(Gain.VARIATION, back)
        if is_known_call:
            return None
        return (
            Outcome(Gain.BLANK) if any(likeness.is_same_result(step, each) for _, each in sources) else None
        )

    def _shown_before(self, position: int) -> str:
        turns = range(max(0, position - 2), position)
        return "\n".join(
            self._transcript.answer(at, s).text for at in turns for s in self._turns[at].steps[:2]
        )
