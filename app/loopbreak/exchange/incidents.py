"""One request's detections, from their report to their outcome."""

from __future__ import annotations

import uuid
from collections.abc import Callable

from loopbreak.budget.accounts import BUDGET
from loopbreak.dialects.base import Json
from loopbreak.events.record import Incident, Outcome
from loopbreak.exchange.commands import Detected, Escalated, Resolved
from loopbreak.exchange.setup import Setup
from loopbreak.journal.records import Record
from loopbreak.policy import notes
from loopbreak_detectors import Detection, Message


class Incidents:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._open: list[Incident] = []
        """Interventions whose outcome is not yet known."""
        self.latest: Record | None = None
        """The last intervention."""
        self.figures: Json = {}
        """Those of the budget that it was for, if any."""

    def record(self, found: Detection, action: str) -> Record:
        event = "" if action == "remember" else uuid.uuid4().hex[:16]
        return Record(found.rule, action, self._setup.clock(), found.incident, dict(found.state), event)

    def record_in_mode(self, found: Detection, action: str) -> Record:
        """In watch mode an incident is only observed, in one event that is amended if it gets worse."""
        record = self.record(found, action)
        if self._setup.enforcing or action in ("remember", "observe"):
            return record
        record.action, record.would = "observe", action
        records = self._setup.history.records() if found.incident else ()
        earlier = [each for _, each in records if each.incident == found.incident]
        if first := next((each for each in earlier if each.event), None):
            record.event = ""
            if action in ("block", "halt") and all(each.would != action for each in earlier):
                self._setup.commands.append(Escalated(first.event, action))
        return record

    def report(
        self, found: Detection, record: Record, note: str = "", reply: Message | None = None, cuts: int = 0
    ) -> None:
        """`cuts` counts the stream cuts in a row, this one included."""
        if not record.event:
            return
        setup = self._setup
        incident = Incident(
            record.event, record.time, setup.info, found, record.action, record.would, note, reply
        )
        incident.consecutive, incident.escalated = cuts, notes.escalates(setup.profile, cuts)
        setup.commands.append(Detected(incident))
        if record.action == "observe":
            setup.commands.append(Resolved(incident))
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
            self._setup.commands.append(Resolved(incident))
