"""Puts each detection to the policy, and keeps what follows: notes, reports and journal entries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopbreak.dialects.base import Reply
from loopbreak.events.record import OPERATOR
from loopbreak.exchange.commands import Claim, Count, Save
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.review import Review
from loopbreak.exchange.setup import Setup
from loopbreak.journal.records import Entry, Halts, Record
from loopbreak.policy import decide, notes
from loopbreak.policy.decide import Decision, Loop, Situation, Stop
from loopbreak.policy.history import Verdict
from loopbreak_detectors import Detection, Message

_KEPT_REASONING = 8_000
_BY_OPERATOR = Detection(OPERATOR, "halt", "the operator stopped the reply")


@dataclass(frozen=True, slots=True)
class _PlannedRetry:
    loop: Loop
    reply: Reply
    decision: Decision
    record: Record


class Interventions:
    def __init__(self, setup: Setup, review: Review, retries: Retries, incidents: Incidents) -> None:
        self._setup, self._review, self._retries, self._incidents = setup, review, retries, incidents
        self._history, self._request, self._profile = setup.history, setup.request, setup.profile
        self.stops: dict[int, Stop] = {}
        """The choices that we end ourselves."""
        self.halts = 0
        """Halts in a row before this request."""
        self._planned: _PlannedRetry | None = None
        self._observed: set[str] = set()
        self._lessons: list[Detection] = []
        self._next_note = ""
        """For the next request, since this response is past telling."""
        self._cuts = 0
        """Stream cuts in a row."""

    # Before the request is sent

    def claim(self, verdicts: Sequence[Verdict], advice: Sequence[str]) -> Claim:
        """The entry that acts on the history's verdicts."""
        entry = Entry([self._incidents.record_in_mode(each.detection, each.action) for each in verdicts])
        for verdict, record in zip(verdicts, entry.records, strict=True):
            if record.action == "advise":
                found = verdict.detection
                entry.note = notes.note(self._profile, found, self._cuts, advice)
                entry.trim = self._profile.templates.fill("MSG_TRIMMED") if found.effects.trim else None
                entry.route = decide.switch_route(found, self._situation()) if found.effects.switch else None
                record.action = "switch" if entry.route else "advise"
        anchors = self._history.anchors.for_message(self._history.last)
        return Claim(anchors, entry, [each.detection for each in verdicts])

    def adopt(self, entry: Entry, claim: Claim) -> None:
        """Take the entry that the journal now has. If it is another request's, that one reported it."""
        self._history.entries[self._history.last] = entry
        self._review.refresh()
        for found, record in zip(claim.lessons, entry.records, strict=True) if entry is claim.entry else ():
            self._incidents.report(found, record, entry.note if record.action != "observe" else "")

    # While the model replies

    def in_stream(self, found: Sequence[Detection], reply: Reply) -> Loop | None:
        """The loop to cut on, if the stream rules' detections call for a cut."""
        result = decide.on_stream(found, self._profile, self._observed)
        if not isinstance(result, tuple):
            return result
        self._observed.add(result[1])
        self._let_through(*result, reply.message)
        return None

    def in_reply(self, reply: Reply, *, held: bool) -> Loop | None:
        """The loop that a complete reply would make of the history, if it must be blocked for that."""
        loop = None
        for verdict in self._review.of_reply(reply, held=held):
            if self._setup.enforcing and verdict.action in ("block", "halt"):
                loop = Loop(verdict.detection, cut=False, final=verdict.action == "halt")
            else:
                self._let_through(verdict.detection, verdict.action, reply.message)
        return loop

    def act(self, loop: Loop, reply: Reply, choice: int, *, text_sent: bool, finished: bool) -> Stop | None:
        """How the choice ends, or None if `retry` is to follow."""
        at = replace(self._situation(), text_sent=text_sent, finished=finished)
        decision, incidents = decide.decide(loop, reply.message, at), self._incidents
        self._cuts = (self._cuts or self._earlier_cuts()) + 1 if loop.cut else 0
        record = incidents.record(loop.detection, decision.action)
        if loop.cut:
            record.state |= {
                "reasoning": decision.said.reasoning[-_KEPT_REASONING:],
                "consecutive": self._cuts,
            }
        self._review.records.append(record)
        self._review.refresh()
        incidents.resolve("looped_again")
        if (stop := decision.stop) is None:
            self._planned = _PlannedRetry(loop, reply, decision, record)
            return None
        self._next_note = "" if stop.usable else notes.note(self._profile, loop.detection, self._cuts)
        incidents.report(loop.detection, record, self._next_note, reply.message, self._cuts)
        incidents.resolve("recovered" if stop.usable else "halted")
        self.stops[choice] = stop
        return stop

    def retry(self, advice: Sequence[str]) -> None:
        """Set up the retry that `act` decided on."""
        assert self._planned
        plan, retries, at = self._planned, self._retries, self._situation()
        loop, said = plan.loop, self._visible(plan.decision.said)
        note = notes.note(self._profile, loop.detection, self._cuts, advice, blocked=bool(said.calls))
        if loop.cut and not self._profile.behaviour.retry.note:
            note = ""
        retries.route = plan.decision.route or retries.route
        hidden = self._request.hidden_turn(plan.reply, said, note) if note else []
        prefill = said.text if decide.continues(loop, at) else None
        retries.add(hidden, prefill, resample=decide.changes_sampling(loop, at))
        self._observed.clear()
        self._setup.commands.append(Count("retries"))
        told = "" if retries.prefill else note
        self._incidents.report(loop.detection, plan.record, told, plan.reply.message, self._cuts)

    def give_up(self) -> Stop:
        """The upstream rejects the retry itself, so halt on the loop that called for it."""
        assert self._planned
        found, said = self._planned.loop.detection, self._planned.decision.said
        self._retries.withdraw()
        self._incidents.amend("halt")
        self._incidents.resolve("halted")
        self._next_note = notes.note(self._profile, found, self._cuts)
        self.stops[0] = decide.stop_for(found, said, self._situation(), halt=True)
        return self.stops[0]

    def stopped_by_operator(self) -> None:
        incidents = self._incidents
        incidents.resolve("unknown")
        incidents.report(_BY_OPERATOR, incidents.record(_BY_OPERATOR, "halt"), reply=Message("assistant"))
        incidents.resolve("halted")

    # At the end

    def delivered(self, reply: Message) -> None:
        """A reply gets through, which settles what came of the interventions before it."""
        self._incidents.resolve(lambda incident: self._review.outcome(incident, reply))

    @property
    def keeps(self) -> bool:
        """Whether `save` has anything to write."""
        return bool(self._review.records or self.halts) or self._request.linkable

    def save(
        self, replies: Mapping[int, Reply], delivered: Mapping[int, Message], ids: tuple[str, str]
    ) -> Save:
        """What to keep of the last attempt. `ids` are the client's and the upstream's for the response."""
        history, retries = self._history, self._retries
        entries = {choice: self._entry(choice, reply) for choice, reply in replies.items()}
        keyed = [
            (history.anchors.for_reply(delivered[at]), entry)
            for at, entry in entries.items()
            if entry.records
        ]
        chain = halts = link = None
        if self._request.linkable and ids[0]:
            if retries.count or self.stops:
                link = self._request.link(retries.changes(), "" if self.stops else ids[1], entries[0].rewrite)
            chain = ids[0], history.chain_with(delivered[0], self._setup.info.conversation, link)
        halted = any(record.action == "halt" for record in self._review.records)
        if (halted or self.halts) and (keys := list(history.halt_keys())):
            halts = keys[-1], Halts(self.halts + 1 if halted else 0, self._setup.clock())
        return Save(keyed, list(delivered.values()), chain, halts, self._lessons)

    def _entry(self, choice: int, reply: Reply) -> Entry:
        retries, stop = self._retries, self.stops.get(choice)
        if self.stops and not stop:
            return Entry()  # One of several choices, and not one that looped.
        entry = Entry(
            self._review.records, next_note=self._next_note, route=retries.route if retries.count else None
        )
        if stop or retries.count:
            said = stop.said if stop else replace(reply.message, text=retries.prefill + reply.message.text)
            said = self._visible(said)
            entry.dialect, entry.before = self._history.dialect, retries.hidden
            entry.rewrite, entry.said = self._request.rewrite(reply, said), (said.text, said.reasoning)
        return entry

    def _let_through(self, found: Detection, action: str, reply: Message) -> None:
        record, note = self._incidents.record_in_mode(found, action), ""
        if found.effects.learn:
            self._lessons.append(found)
        if record.action == "advise":
            if not self._setup.can_edit:
                return
            note = self._next_note = notes.note(self._profile, found, self._cuts)
        self._review.records.append(record)
        self._incidents.report(found, record, note, reply)

    def _situation(self) -> Situation:
        setup, retries = self._setup, self._retries
        return Situation(
            self._request,
            self._profile,
            setup.info.upstream,
            setup.clock(),
            setup.can_edit,
            retries=retries.count,
            switched=bool(retries.route),
            prefill=retries.prefill,
        )

    def _visible(self, said: Message) -> Message:
        """Upstreams reject an assistant message with neither text nor calls."""
        if said.calls or said.text.strip() or self._request.only_prefill:
            return said
        return replace(said, text=self._profile.templates.fill("MSG_CUT"))

    def _earlier_cuts(self) -> int:
        """Cuts in a row that the reply before this one ended with."""
        entry = self._history.entries.get(self._history.reply_before(len(self._history.messages)))
        last = entry.records[-1] if entry and entry.records and not self._review.records else None
        return int(last.state.get("consecutive", 0)) if last and last.action in ("cut", "halt") else 0
