"""The history rules' part in a request: their verdicts on the history, and later on each reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.budget.accounts import BUDGET
from loopbreak.dialects.base import Reply
from loopbreak.events.record import Incident, Outcome
from loopbreak.exchange.setup import Setup
from loopbreak.journal.history import as_mark
from loopbreak.journal.records import Halt, Record
from loopbreak.policy import history as policy
from loopbreak.policy import resends
from loopbreak.policy.history import Verdict
from loopbreak_detectors import Call, Message, Transcript

_PLACE = "history_rules"
_MOST_CALLS = 64


class Review:
    """A rule that raises is counted, and finds nothing."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._history = setup, setup.history
        self.records: list[Record] = []
        """What was found in this request's replies so far."""
        self._transcript: Transcript | None = None

    @property
    def takes_a_note(self) -> bool:
        """A request that was judged before does not: it gets the same edits."""
        history, last = self._history, self._history.last
        return not (
            last < 0
            or last in history.entries
            or history.messages[last].role == "assistant"
            or history.is_for_program(last)
            or not self._setup.can_edit
        )

    def of_history(self) -> list[Verdict]:
        setup = self._setup
        if self._history.last < 1 or not setup.profile.inspects:
            return []
        if self._history.halts and setup.enforcing and resends.goes_on(self._history):
            return [resends.FRESH_START]
        return setup.guarded(_PLACE, lambda: policy.on_request(self.transcript(), setup.allows), [])

    def standing_halt(self) -> Halt | None:
        """Returns the halt that refuses this request. The operator's stop holds in every mode."""
        setup = self._setup
        if not self._history.halts:
            return None
        since = setup.allowances.latest if setup.allowances else 0
        halt = setup.guarded(_PLACE, lambda: resends.standing_halt(self._history, setup.clock(), since), None)
        acts = setup.enforcing and setup.profile.inspects
        return halt if halt and (acts or halt.code == "stopped_by_operator") else None

    def would_block(self, reply: Reply, calls: Sequence[Call]) -> bool:
        """Tells whether the reply would be blocked if it had only these calls."""
        part = Reply(replace(reply.message, calls=tuple(calls)))
        return any(each.action in ("block", "halt") for each in self.of_reply(part, held=False))

    def innocent_calls(self, reply: Reply) -> list[int]:
        """Returns the positions of a blocked reply's calls that would not be blocked alone."""
        calls = reply.message.calls if 1 < len(reply.message.calls) <= _MOST_CALLS else ()
        found = [at for at, call in enumerate(calls) if not self.would_block(reply, [call])]
        if len(found) < len(calls):
            return found
        # They repeat only together, so it is the new ones that are not at fault.
        earlier = {(call.name, call.arguments) for each in self._history.messages for call in each.calls}
        found = [at for at, call in enumerate(calls) if (call.name, call.arguments) not in earlier]
        return found if len(found) < len(calls) else []

    def judges_text(self, verdicts: Sequence[Verdict]) -> bool:
        """Whether the reply's text is held, to be judged as an action."""
        one = self._setup.request.choices == 1 and self._setup.profile.inspects
        verdicts = [each for each in verdicts if each.detection.rule != BUDGET]
        return one and self._setup.guarded(
            _PLACE, lambda: policy.holds_reply(self.transcript(), verdicts), False
        )

    def of_reply(self, reply: Reply, *, held: bool) -> list[Verdict]:
        setup, message = self._setup, self._history.comparable(reply.message)
        # The client will not run half a call.
        if (reply.truncated and message.calls) or not setup.profile.inspects:
            return []
        return setup.guarded(
            _PLACE, lambda: policy.on_reply(self.transcript(), message, held=held, allows=setup.allows), []
        )

    def acts_by(self) -> str:
        return self._setup.guarded(_PLACE, lambda: policy.acts_by(self.transcript()), "")

    def outcome(self, incident: Incident, reply: Message, *, whole: bool) -> Outcome:
        """What came of an intervention, now that this reply gets through."""
        outcome: Outcome = "unknown"
        if incident.reply is None:
            reply = self._history.comparable(reply)
            outcome = self._setup.guarded(
                _PLACE, lambda: policy.outcome(incident.detection, self.transcript(), reply), outcome
            )
        elif incident.action != "advise":
            outcome = "recovered"
        return outcome if whole or outcome != "recovered" else "unknown"

    def refresh(self) -> None:
        """The rules must see an intervention that was just recorded."""
        self._transcript = None

    def transcript(self) -> Transcript:
        if self._transcript is None:
            setup, history = self._setup, self._history
            watching = not setup.enforcing
            marks = [mark for mark in history.marks(watching=watching) if mark.rule != BUDGET]
            marks += [as_mark(len(history.messages), record, watching=watching) for record in self.records]
            self._transcript = Transcript(
                history.as_the_model_sees(), setup.profile.config, marks=marks, now=setup.clock()
            )
        return self._transcript
