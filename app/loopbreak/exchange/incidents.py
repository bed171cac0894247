"""One request's detections, from their report to their outcome."""

from __future__ import annotations

import uuid
from collections.abc import Callable

from loopbreak.budget.accounts import BUDGET
from loopbreak.dialects.base import Json
from loopbreak.events.record import Incident, Outcome
from loopbreak.exchange.commands import Detected, Escalated, Resolved
from loopbreak.exchange.context import Context
from loopbreak.exchange.meter import Meter
from loopbreak.journal.records import Record
from loopbreak.policy import notes
from loopbreak_detectors import Detection, Message


class Incidents:
    def __init__(self, context: Context) -> None:
        self._context, self.meter = context, Meter(context)
        self._open: list[Incident] = []
        """Interventions whose outcome is not yet known."""
        self.latest: Record | None = None
        """The last intervention."""
        self.figures: Json = {}
        """Those of the budget that it was for, if any."""

    def record(self, found: Detection, action: str) -> Record:
        event = "" if action in ("remember", "reset") else uuid.uuid4().hex[:16]
        return Record(found.rule, action, self._context.clock(), found.incident, dict(found.state), event)

    def record_in_mode(self, found: Detection, action: str, note: str = "") -> Record:
        """In watch mode an incident is only observed, in one event that is amended if it gets worse."""
        record = self.record(found, action)
        if self._context.enforcing or action in ("remember", "observe"):
            return record
        record.action, record.would = "observe", action
        earlier = self._earlier(found)
        if first := _event_of(earlier):
            record.event = ""
            if action != "advise" and all(each.would != action for each in earlier):
                self._context.commands.append(Escalated(first, action, note))
        return record

    def would_have_stopped(self, found: Detection) -> str:
        """In watch mode, the event of this incident, if enforce mode would not have let it get this far."""
        earlier = self._earlier(found)
        return _event_of(earlier) if any(each.would not in ("", "advise") for each in earlier) else ""

    def report(
        self, found: Detection, record: Record, note: str = "", reply: Message | None = None, cuts: int = 0
    ) -> None:
        """`cuts` counts the stream cuts in a row, this one included."""
        if not record.event:
            return
        context = self._context
        incident = Incident(
            record.event, record.time, context.info, found, record.action, record.would, note, reply
        )
        incident.consecutive, incident.escalated = cuts, notes.escalates(context.profile, cuts)
        context.commands.append(Detected(incident))
        if record.action == "observe":
            context.commands.append(Resolved(incident))
        else:
            self._open.append(incident)
            self.latest = record
            self.figures = {"budget": dict(found.details)} if found.rule == BUDGET else {}

    def amend(self, action: str) -> None:
        """The last intervention turned out to be another."""
        assert self.latest
        self.latest.action = self._open[-1].action = action

    def resolve(self, outcome: Outcome | Callable[[Incident], Outcome]) -> None:
        incidents, self._open = self._open, []
        for incident in incidents:
            incident.outcome = outcome(incident) if callable(outcome) else outcome
            # The request's last loop carries what its cut saved, since only then are all retries known.
            if incident is incidents[-1] and incident.outcome != "looped_again" and incident.is_loop:
                incident.saved = self._context.guarded("totals", self.meter.saved, 0)
            self._context.commands.append(Resolved(incident))

    def _earlier(self, found: Detection) -> list[Record]:
        records = self._context.history.records() if found.incident else ()
        return [each for _, each in records if each.incident == found.incident]


def _event_of(records: list[Record]) -> str:
    return next((each.event for each in records if each.event), "")
