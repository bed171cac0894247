"""The one pass over a history, which says what each turn brought."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps import likeness
from loopbreak_detectors.steps.outcome import WINDOW, Gain, Outcome, outcome_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.sameness import UNKNOWN
from loopbreak_detectors.steps.text import digest, words
from loopbreak_detectors.steps.turns import ToolStep

_JUDGED_STEPS = 16
_BRIEF = 200
_RECYCLED = 0.2
_AGAIN = Outcome(Gain.REPEAT, 1)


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
        found = _AGAIN if self._is_as_before(position) else self._outcomes.get(position)
        if found is None:
            found = self._by_itself(position)
            if found.back > 1:
                since = position - found.back
                if self.has_changed(since, position):
                    found = found._replace(gain=Gain.RECHECK)
                elif found.gain == Gain.REPEAT and Gain.NEWS in self._gains(since, position):
                    found = found._replace(gain=Gain.REPEAT if self._closes(position) else Gain.REVISIT)
            self._outcomes[position] = found
        return found

    def is_new(self, position: int) -> bool:
        if not (self._keys[position] or self._transcript.reply(position).provider_calls):
            return False
        return not self._is_as_before(position) and self._by_itself(position).gain <= Gain.NEWS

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

    def _closes(self, position: int) -> bool:
        """Tells whether the next turn brings this return full circle, by repeating it or the turn before."""
        closing = _AGAIN, Outcome(Gain.REPEAT, 2)
        return position + 1 < len(self._turns) and self._by_itself(position + 1) in closing

    def _is_as_before(self, position: int) -> bool:
        """Tells whether the turn is the one before it again, as each of a long poll is."""
        key = self._keys[position]
        return position > 0 and bool(key) and key == self._keys[position - 1] and UNKNOWN not in key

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
        """Yields each step's outcome. So many new steps that they are not all judged count as news."""
        others = []
        for step in steps:
            if step.key == UNKNOWN:
                yield Outcome(Gain.NEUTRAL)
            elif (before := self._before.get((position, step.key))) is not None:
                yield self._of_repeat(position, step, position - before)
            else:
                others.append(step)
        yield from (outcome_of(self._transcript, position, step) for step in others[:_JUDGED_STEPS])
        if len(others) > _JUDGED_STEPS:
            yield Outcome(Gain.NEWS)

    def _of_repeat(self, position: int, step: ToolStep, back: int) -> Outcome:
        if back == 1:
            return _AGAIN
        if self._is_chance(position):
            return Outcome(Gain.CHANGE)
        # Rewording comes round to old forms, which is no cycle of different steps.
        if any(likeness.is_other_wording(step, each) for each in self._turns[position - 1].steps[:1]):
            return Outcome(Gain.VARIATION, 1)
        return Outcome(Gain.REPEAT, back)

    def _is_chance(self, position: int) -> bool:
        """One call whose results come in no order, as a die's do, learns something each time."""
        keys, steps = self._keys, self._turns[position].steps
        before = [each.call.key for each in self._turns[position - 1].steps]
        if len(steps) > 1 or before != [steps[0].call.key]:
            return False
        last = self._before.get((position - 1, keys[position - 1]))
        return last is None or keys[last + 1] != keys[position]
