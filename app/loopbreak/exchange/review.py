"""The history rules' part in a request: their decisions on the history, and later on each reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.budget.accounts import BUDGET
from loopbreak.dialects.base import Reply
from loopbreak.events.record import Incident, Outcome
from loopbreak.exchange.context import Context
from loopbreak.journal.history import as_mark
from loopbreak.journal.records import Halt, Record
from loopbreak.policy import history as policy
from loopbreak.policy import resends
from loopbreak.policy.decision import Decision
from loopbreak_detectors import Call, Message, Transcript
from loopbreak_detectors.session_memory import SessionMemory
from loopbreak_detectors.steps.session import after_reply

_PLACE = "history_rules"
_MOST_CALLS = 64


class Review:
    """Runs the history rules for one request. A rule that raises is counted, and finds nothing."""

    def __init__(self, context: Context, records: Sequence[Record]) -> None:
        """`records` grows with what is found in this request's replies."""
        self._context, self._history, self._records = context, context.history, records
        self._transcript: Transcript | None = None
        self._began = context.clock.date()

    @property
    def takes_a_note(self) -> bool:
        """Tells whether the last message can get a note. A request that was checked before has its own."""
        history, last = self._history, self._history.last
        return not (
            last < 0
            or last in history.entries
            or history.messages[last].role == "assistant"
            or history.is_for_program(last)
            or not self._context.can_edit
        )

    @property
    def _has_a_past(self) -> bool:
        memory = self._history.memory
        return self._context.profile.inspects and (self._history.last > 0 or bool(memory and memory.echoes))

    def of_history(self) -> list[Decision]:
        context = self._context
        if not self._has_a_past:
            return []
        if self._history.halts and context.enforcing and resends.goes_on(self._history):
            return [resends.FRESH_START]
        return context.guarded(_PLACE, self._of_history, [])

    def open_stall(self) -> list[tuple[int, Record]]:
        """Returns what earlier requests did about a stall that no new step has followed."""
        return policy.open_stall(self._history.records(), self.transcript().start)

    def standing_halt(self) -> Halt | None:
        """Returns the halt that refuses this request. The operator's stop holds in every mode."""
        context = self._context
        if not (self._history.halts and context.makes_reply):
            return None
        since = context.allowances.latest if context.allowances else 0
        halt = context.guarded(
            _PLACE, lambda: resends.standing_halt(self._history, context.clock.date(), since), None
        )
        acts = context.enforcing and context.profile.inspects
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

    def holds_text(self, decisions: Sequence[Decision]) -> bool:
        """Tells whether the reply's text is held, to be checked as an action."""
        one = self._context.request.choices == 1 and self._has_a_past
        decisions = [each for each in decisions if each.detection.rule != BUDGET]
        return one and self._context.guarded(
            _PLACE, lambda: policy.holds_reply(self.transcript(), decisions), False
        )

    def of_reply(self, reply: Reply, *, held: bool) -> list[Decision]:
        context, message = self._context, self._history.comparable(reply.message)
        # The client will not run half a call.
        if (reply.truncated and message.calls) or not context.profile.inspects:
            return []
        return context.guarded(
            _PLACE, lambda: policy.on_reply(self.transcript(), message, held=held, allows=context.allows), []
        )

    def acts_by(self) -> str:
        return self._context.guarded(_PLACE, lambda: policy.acts_by(self.transcript()), "")

    def outcome(self, incident: Incident, reply: Message, *, whole: bool) -> Outcome:
        """Returns what came of an intervention, now that this reply gets through."""
        found = incident.detection
        if found.details.get("kind") == "cleared":
            return "recovered" if whole else "unknown"
        if incident.reply is None:
            reply = self._history.comparable(reply)
            repeats = self._context.guarded(
                _PLACE, lambda: policy.repeats(found, self.transcript(), reply), False
            )
            return "looped_again" if repeats else "unknown"
        # Whether a stuck agent has got on shows only in its next result.
        is_mended = incident.action != "advise" and not incident.stall
        return "recovered" if is_mended and whole else "unknown"

    def memory_after(self, reply: Reply) -> SessionMemory | None:
        """Returns what the session is to remember once this reply is delivered, if that has changed."""
        context, history = self._context, self._history
        if history.memory is None or history.last < 0 or not context.profile.inspects:
            return None
        message, now = history.comparable(reply.message), context.clock.date()
        memory = context.guarded(_PLACE, lambda: after_reply(self.transcript(), message, now), None)
        return None if memory == history.memory else memory

    def refresh(self) -> None:
        """Lets the rules see an intervention that was just recorded."""
        self._transcript = None

    def transcript(self) -> Transcript:
        if self._transcript is None:
            context, history = self._context, self._history
            watching = not context.enforcing
            marks = [mark for mark in history.marks(watching=watching) if mark.rule != BUDGET]
            marks += [as_mark(len(history.messages), record, watching=watching) for record in self._records]
            self._transcript = Transcript(
                history.as_the_model_sees(),
                context.profile.config,
                marks=marks,
                now=self._began,
                session=history.memory,
            )
        return self._transcript

    def _of_history(self) -> list[Decision]:
        transcript = self.transcript()
        found = policy.on_request(transcript, self._context.allows)
        stall = self.open_stall()
        if not stall or any(each.action == "advise" and policy.is_stall(each.detection) for each in found):
            return found
        return [*found, *filter(None, [policy.recovery(transcript, *stall[-1])])]
