"""What one request has found and done, for its events and for the journal."""

from __future__ import annotations

import uuid
from collections.abc import Callable

from loopbreak.budget.accounts import BUDGET
from loopbreak.dialects.base import Closing, Json
from loopbreak.events.record import OPERATOR, Incident, Outcome
from loopbreak.exchange.context import Context
from loopbreak.exchange.meter import Meter
from loopbreak.journal.records import Record
from loopbreak.policy import notes
from loopbreak.policy.decision import Action, Decision, Stop
from loopbreak.policy.history import EVENT, is_stall, open_stall
from loopbreak_detectors import Detection, Message

BY_OPERATOR = Detection(OPERATOR, "halt", "the operator stopped the reply")


class Incidents:
    """Follows each detection of a request from its report to its outcome."""

    def __init__(self, context: Context, meter: Meter) -> None:
        self._context, self._meter = context, meter
        self.records: list[Record] = []
        """These were found in the request's replies, and are kept with the one that is delivered."""
        self.latest: Record | None = None
        """This is the last intervention."""
        self.stops: dict[int, Stop] = {}
        """We end these choices ourselves."""
        self.lessons: list[Detection] = []
        """These detections have a fix to learn."""
        self.next_note = ""
        """The next request gets this note, since this response is past telling."""
        self.cuts = 0
        """There were this many stream cuts in a row."""
        self.cut_a_loop = False
        self._has_acted = False
        self._open: list[Incident] = []
        """The outcome of these interventions is not yet known."""
        self._budget_figures: Json = {}

    @property
    def has_edits_to_keep(self) -> bool:
        """Tells whether the journal has anything to keep of the response."""
        context = self._context
        return bool(self.records) or context.request.linkable or context.history.asked_before

    def record(self, found: Detection, action: Action, *, in_stream: bool = False) -> Record:
        event = "" if action in ("remember", "reset") else uuid.uuid4().hex[:16]
        record = Record(
            found.rule, action, self._context.clock.date(), found.incident, dict(found.state), event
        )
        record.stall = bool(event) and action != "observe" and not in_stream and is_stall(found)
        return record

    def record_in_mode(self, found: Detection, action: Action, note: str = "") -> Record:
        """In watch mode an incident is only observed, in one event that is amended if it gets worse."""
        context, record = self._context, self.record(found, action)
        if context.enforcing or action in ("remember", "observe"):
            return record
        record.action, record.would, record.stall = "observe", action, False
        earlier = self._earlier(found)
        if first := _event_of(earlier):
            record.event = ""
            if action != "advise" and all(each.would != action for each in earlier):
                context.report(lambda hub: hub.escalated(context.info, first, action, note))
        return record

    def record_loop(self, loop: Decision, reasoning: str) -> Record:
        """Records a loop that is acted on, which shows that the interventions before it failed."""
        record = self.record(loop.detection, loop.action, in_stream=loop.in_stream)
        self.cuts = (self.cuts or self._earlier_cuts()) + 1 if loop.in_stream else 0
        if loop.in_stream and not loop.ran_out:
            self.cut_a_loop = True
            record.state |= {"reasoning": reasoning, "consecutive": self.cuts}
        self.records.append(record)
        self.resolve("looped_again")
        return record

    def let_through(self, decision: Decision, reply: Message, note: str = "") -> Record:
        """Records and reports a finding in a reply that goes on to the client."""
        context, found = self._context, decision.detection
        note = notes.note(context.profile, found, self.cuts) if decision.action == "advise" else note
        record = self.record_in_mode(found, decision.action, note)
        if found.effects.learn:
            self.lessons.append(found)
        if record.action == "advise":
            if not context.can_edit:
                return record
            self.next_note = note
        self.records.append(record)
        self._report(found, record, note, reply, 0)
        return record

    def would_have_stopped(self, found: Detection) -> str:
        """In watch mode, returns this incident's event if enforce mode would not have let it get this far."""
        earlier = self._earlier(found)
        return _event_of(earlier) if any(each.would not in ("", "advise") for each in earlier) else ""

    def report(
        self, found: Detection, record: Record, note: str = "", reply: Message | None = None, folded: int = 0
    ) -> None:
        self._report(found, record, note, reply, self.cuts)
        if folded and record is self.latest:
            self._open[-1].folded = folded

    def report_stop(self, found: Detection, written: Message) -> None:
        """Reports that the operator or a budget stops a reply, which has got this far."""
        self.resolve("unknown")
        self._report(found, self.record(found, "halt"), "", written, 0)
        self.resolve("halted")

    def report_recovery(self, found: Detection) -> None:
        self._context.report(lambda hub: hub.recovered(found.state[EVENT]))

    def amend(self, action: Action) -> None:
        """Says that the last intervention turned out to be another."""
        assert self.latest
        self.latest.action = self._open[-1].action = action

    def resolve(self, outcome: Outcome | Callable[[Incident], Outcome], stop: Stop | None = None) -> None:
        """Gives the open interventions their outcome, which completes their events."""
        incidents, self._open = self._open, []
        if stop and incidents:
            incidents[-1].ending = stop.error or stop.ending, stop.text or stop.said.text
        for incident in incidents:
            incident.outcome = outcome(incident) if callable(outcome) else outcome
            # The request's last loop carries what its cut saved, since only then are all retries known.
            if incident is incidents[-1] and incident.outcome != "looped_again" and incident.is_loop:
                incident.saved = self._context.guarded("totals", self._meter.saved, 0)
            self._resolved(incident)

    def closing(self, changed: Json) -> Closing:
        """Returns what the response says of the last intervention, and of what was `changed` for it."""
        assert self.latest
        return self._meter.closing(self.latest, changed | self._budget_figures)

    def _report(self, found: Detection, record: Record, note: str, reply: Message | None, cuts: int) -> None:
        if not record.event:
            return
        context = self._context
        incident = Incident(
            record.event, record.time, context.info, found, record.action, record.would, note, reply
        )
        incident.consecutive, incident.escalated = cuts, notes.escalates(context.profile, cuts)
        incident.note_waits = record.action in ("cut", "halt")
        if record.action != "observe" and incident.is_loop:
            incident.stall = record.stall
            incident.is_first = not (self._has_acted or (record.stall and self._was_stalled(record)))
            self._has_acted = True
        context.report(lambda hub: hub.detected(incident))
        if record.action == "observe":
            self._resolved(incident)
        else:
            self._open.append(incident)
            self.latest = record
            self._budget_figures = {"budget": dict(found.details)} if found.rule == BUDGET else {}

    def _resolved(self, incident: Incident) -> None:
        self._context.report(lambda hub: hub.resolved(incident))

    def _was_stalled(self, record: Record) -> bool:
        """Tells whether an earlier request has met this stall already."""
        earlier = [each for _, each in open_stall(self._context.history.records(), -1) if each is not record]
        return any(each.incident == record.incident for each in earlier)

    def _earlier(self, found: Detection) -> list[Record]:
        records = self._context.history.records() if found.incident else ()
        return [each for _, each in records if each.incident == found.incident]

    def _earlier_cuts(self) -> int:
        """Counts the cuts in a row that the reply before this one ended with."""
        history = self._context.history
        entry = history.entries.get(history.reply_before(len(history.messages)))
        last = entry.records[-1] if entry and entry.records and not self.records else None
        return int(last.state.get("consecutive", 0)) if last and last.action in ("cut", "halt") else 0


def _event_of(records: list[Record]) -> str:
    return next((each.event for each in records if each.event), "")
