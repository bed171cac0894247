"""Puts each detection to the policy, and keeps what follows: notes, reports and journal entries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopbreak.dialects.base import Reply
from loopbreak.events.record import OPERATOR
from loopbreak.exchange.answer import Answer
from loopbreak.exchange.commands import Claim, Count
from loopbreak.exchange.context import Context
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.judging import Judging
from loopbreak.exchange.rehearsal import rehearse
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.review import Review
from loopbreak.exchange.spending import Spending
from loopbreak.journal.records import Entry, Record, Ruling
from loopbreak.policy import decide, endings, notes, recovery
from loopbreak.policy.asks import Asking
from loopbreak.policy.endings import ErrorCode, Stop
from loopbreak.policy.fit import Flaw, Method
from loopbreak.policy.history import Verdict
from loopbreak.policy.rejections import PREFILL
from loopbreak.policy.situation import JUDGE, UNFINISHED, Loop, ReplySoFar, Situation
from loopbreak_detectors import Detection, Message

_KEPT_REASONING = 8_000
BY_OPERATOR = Detection(OPERATOR, "halt", "the operator stopped the reply")


@dataclass(slots=True)
class _Mending:
    """The loop that the latest retry is for."""

    loop: Loop
    reply: ReplySoFar
    record: Record
    advice: Sequence[str] = ()


class Interventions:
    def __init__(self, context: Context, review: Review, retries: Retries, incidents: Incidents) -> None:
        self._context, self._review, self.retries, self.incidents = context, review, retries, incidents
        self._history, self._request, self._profile = context.history, context.request, context.profile
        self.answer, self.hearing = (
            Answer(context.request, context.profile.behaviour),
            Judging(context, review),
        )
        self.spending = Spending(context, incidents)
        self.stops: dict[int, Stop] = {}
        """The choices that we end ourselves."""
        self.records = review.records
        self.lessons: list[Detection] = []
        self.next_note = ""
        """For the next request, since this response is past telling."""
        self.cut_a_loop = False
        self._mending: _Mending | None = None
        self._observed = False
        """The current attempt has had a detection that called for no cut. Only its first is recorded."""
        self._claimed_note = ""
        """For the history's verdicts. In watch mode it is only reported."""
        self._cuts = 0
        """Stream cuts in a row."""
        self._failed: set[Method] = set()
        self._ignored: set[str] = set()
        """Those of a retry's extras that the server took and did not act on."""
        self._concluded = self._made_calls = False

    # Before the request is sent

    def claim(self, verdicts: Sequence[Verdict], advice: Sequence[str]) -> Claim:
        """The entry that acts on the history's verdicts."""
        entry = Entry()
        for verdict in verdicts:
            found, action = verdict.detection, str(verdict.action)
            if action == "advise":
                note = notes.note(self._profile, found, self._cuts, () if entry.note else advice)
                entry.note = "\n\n".join(filter(None, (entry.note, note)))
                if found.effects.trim:
                    entry.trim = self._profile.templates.fill("MSG_TRIMMED")
                if found.effects.switch and (route := decide.switch_route(found, self._situation())):
                    entry.route, action = route, "switch"
            entry.records.append(self.incidents.record_in_mode(found, action))
        self._claimed_note, entry = entry.note, entry if self._context.enforcing else Entry(entry.records)
        history, lessons = self._history, [each.detection for each in verdicts]
        return Claim(history.anchors.for_message(history.last), history.stamped(entry, history.last), lessons)

    def adopt(self, entry: Entry, claim: Claim) -> None:
        """Take the entry that the journal now has. If it is another request's, that one reported it."""
        self._history.entries[self._history.last] = entry
        self._review.refresh()
        for found, record in zip(claim.lessons, entry.records, strict=True) if entry is claim.entry else ():
            noted = record.action != "observe" or record.would
            self.incidents.report(found, record, self._claimed_note if noted else "")

    # While the model replies

    def in_stream(self, found: Sequence[Detection], reply: Reply) -> Loop | None:
        """The loop to cut on, if the stream rules' detections call for a cut."""
        result = decide.on_stream(found, self._profile.config)
        if not isinstance(result, tuple):
            return result
        if not self._observed:
            self._observed = True
            self._let_through(*result, reply.message)
        return None

    def only_watch(self, loop: Loop, reply: Reply, sent: str, *, finished: bool) -> None:
        """In watch mode, in place of `act`."""
        found, meter = loop.detection, self.spending.meter
        would, note = self._context.guarded(
            "watch",
            lambda: rehearse(loop, reply, sent, self._situation(agent=True)),
            ("cut" if loop.cut else "block", ""),
        )
        stopped_by = self.incidents.would_have_stopped(found)
        record = self._let_through(found, would, reply.message, note)
        meter.looped(found, reply.message)
        if stopped_by or (loop.cut and not finished):
            meter.overruns(stopped_by or record.event, whole=bool(stopped_by))

    def is_too_late(self, loop: Loop, reply: Reply, sent: str) -> bool:
        """For a loop that shows only once the reply has ended. If so, it is only recorded."""
        late = decide.is_too_late(loop, reply, self._situation(), sent=bool(sent.strip()))
        if late and not (loop.concludes and self._concluded):
            self._let_through(loop.detection, "observe", reply.message)
        return late

    def in_reply(self, reply: Reply, *, held: bool) -> Loop | None:
        """The loop that a complete reply would make of the history, if it must be blocked for that."""
        stop = None
        if self._mending and self.awaits_report:
            return replace(self._mending.loop, final=True, reports=False) if reply.message.calls else None
        if self.answer.continues:
            reply = replace(reply, message=self.answer.joined(reply))
        for verdict in self._review.of_reply(reply, held=held):
            if verdict.action not in ("block", "halt"):
                self._let_through(verdict.detection, verdict.action, reply.message)
            elif not self._context.enforcing:
                loop = Loop(verdict.detection, cut=False, final=verdict.action == "halt")
                self.only_watch(loop, reply, "", finished=True)
            elif not self.hearing.lifts(verdict, reply.message):
                stop = verdict
        can_block = bool(stop) or (bool(reply.message.calls or held) and not reply.truncated)
        if can_block and (referral := self.hearing.refer_call(stop, reply.message)):
            return Loop(referral.detection, cut=False)
        return Loop(stop.detection, cut=False, final=stop.action == "halt") if stop else None

    def judged(self, ruling: Ruling, reply: Reply) -> Loop | None:
        """The loop that is left, now that the judge has answered."""
        referral = self.hearing.heard(ruling)
        if found := referral.upheld(ruling):
            return Loop(found, cut=False)
        if (lifted := referral.detection).rule != JUDGE:
            details = {**lifted.details, "verdict": ruling.verdict}
            self._let_through(replace(lifted, details=details), "observe", reply.message)
        return None

    def whole_calls(self, loop: Loop, reply: Reply) -> int:
        """Returns how many of the reply's calls are to be delivered, although a loop follows them."""
        count = decide.whole_calls(loop, reply) if loop.cut and not self.awaits_report else 0
        return 0 if count and self._review.would_block(reply, reply.message.calls[:count]) else count

    def act(self, loop: Loop, reply: Reply, choice: int, sent: str) -> Stop | None:
        """How the choice ends, or None if `retry` is to follow. `sent` is the client's answer text."""
        retries, found = self.retries, loop.detection
        answer = self.answer if self._request.choices == 1 else Answer(self._request, self._profile.behaviour)
        progress = answer.cut(loop, reply, sent)
        self.spending.meter.looped(found, reply.message)
        self._made_calls = self._made_calls or bool(reply.message.calls)
        decision = decide.decide(loop, progress, self._situation(agent=True))
        if not (loop.cut or decision.stop):
            loop = replace(loop, innocent=self._review.innocent_calls(reply))
        record = self.incidents.record(found, decision.action)
        self._cuts = (self._cuts or self._earlier_cuts()) + 1 if loop.cut else 0
        if loop.cut and found.rule != UNFINISHED:
            self.cut_a_loop = True
            record.state |= {
                "reasoning": progress.good.reasoning[-_KEPT_REASONING:],
                "consecutive": self._cuts,
            }
        self.records.append(record)
        self._review.refresh()
        self.incidents.resolve("looped_again")
        if reply.message.calls and decide.calls_for_report(decision, self._situation()):
            loop = replace(loop, reports=True)
        method, self._mending = retries.ask.method, _Mending(loop, progress, record)
        if retries.count:
            self._failed.add(method)
        # A continuation gives way to the next one, and stays only as the turn before a blocked call.
        retries.finish(keep=method == "tell" or (method == "continue" and not (loop.cut or decision.stop)))
        if decision.stop is None:
            retries.route = decision.route or retries.route
            return None
        note = "" if decision.stop.usable else notes.note(self._profile, found, self._cuts)
        self.incidents.report(found, record, note, reply.message, self._cuts)
        return self._end(decision.stop if decision.stop.usable else self._best(decision), choice)

    def retry(self, advice: Sequence[str]) -> None:
        """Set up the retry that `act` decided on."""
        assert self._mending
        mending = self._mending
        mending.advice = advice
        self._ask(mending)
        found, note = mending.loop.detection, self.retries.ask.note
        self.incidents.report(found, mending.record, note, mending.reply.written, self._cuts)

    def forgo_retry(self) -> None:
        """In place of `retry`, before `give_up`."""
        assert self._mending
        mending, self._context.can_edit = self._mending, False
        self.incidents.report(mending.loop.detection, mending.record, "", mending.reply.written, self._cuts)

    def misfit(self, flaw: Flaw, sent: str, *, opaque: bool) -> Stop | None:
        """How the choice ends, or None if another retry is set up for the same loop."""
        assert self._mending
        mending = self._mending
        mending.reply = reply = self.answer.abandoned(sent, flaw)
        self._ignored |= {PREFILL} if flaw == "new turn" else set()
        decision = decide.decide(replace(mending.loop, opaque=opaque), reply, self._situation(agent=True))
        # A fresh sample that did not loop is independent of the next. A prefill keeps a flaw of the draft.
        if self.retries.ask.method == "prefill":
            self._failed.add("prefill")
        self.retries.finish(keep=False)
        if decision.stop:
            return self._end_retries(self._best(decision))
        if decision.route:
            self.retries.route = decision.route
            self.incidents.amend("switch")
        self._ask(mending)
        return None

    def give_up(self, sent: str, report: str = "") -> Stop:
        """The retry has no reply, so halt on the loop that called for it."""
        assert self._mending
        reply = self.answer.best(self.answer.abandoned(sent))
        self.retries.finish(keep=False)
        return self._end_retries(
            endings.stop_for(self._mending.loop, reply, self._situation(agent=True), halt=True, report=report)
        )

    @property
    def can_do_without_retry(self) -> bool:
        """The reply had an ending of its own, which is better than the failure of our extra call."""
        return bool(self._mending and self._mending.loop.detection.rule == UNFINISHED)

    @property
    def awaits_report(self) -> bool:
        return bool(self._mending and self._mending.loop.reports)

    def report_stop(self, found: Detection, written: Message) -> None:
        """By the operator or a budget, of a reply that has got this far."""
        incidents = self.incidents
        incidents.resolve("unknown")
        incidents.report(found, incidents.record(found, "halt"), reply=written)
        incidents.resolve("halted")

    def refusing(self, code: ErrorCode, reason: str) -> Stop:
        """Returns the error ending for a request that gets no upstream call."""
        return endings.failure(code, Message("assistant"), "", reason, self._situation())

    def stopped(self, found: Detection, given: Mapping[int, Message], written: Message) -> dict[int, Stop]:
        """The same, with the ending for each choice, of which the client gets what is `given`."""
        at = self._situation(agent=True)
        self.report_stop(found, written)
        if found is BY_OPERATOR:
            return {choice: endings.by_operator(each, at) for choice, each in given.items()}
        words = self._profile.templates.fill(found.message, found.values)
        self.retries.finish(keep=False)
        stops = {choice: endings.by_budget(each, words, at) for choice, each in given.items()}
        self.stops |= stops
        return stops

    # At the end

    def delivered(self, reply: Reply) -> None:
        """A reply gets through, which settles what came of the interventions before it."""
        whole = self._context.guarded("outcome", lambda: self.answer.is_whole(reply), False)
        self.incidents.resolve(lambda incident: self._review.outcome(incident, reply.message, whole=whole))

    @property
    def keeps(self) -> bool:
        """Whether the journal has anything to keep of the response."""
        return bool(self.records) or self._request.linkable or self._history.asked_before

    def _ask(self, mending: _Mending) -> None:
        loop, reply, at, history = mending.loop, mending.reply, self._situation(), self._history
        last = history.prompt_before(len(history.messages))
        role = history.messages[last].role if last >= 0 and not self.retries.hidden else ""
        asking = Asking(loop, reply, at, self._cuts, mending.advice, role)
        method, plain = recovery.methods(loop, reply, at, self._failed)
        asks = asking.ask(method), asking.ask(plain, plain=True)
        self.retries.add(*asks, resample=recovery.changes_sampling(loop, at))
        self._concluded = self._concluded or loop.concludes
        self._observed = False
        self._context.commands.append(Count("retries"))

    def _best(self, decision: decide.Decision) -> Stop:
        """The decision's stop, with a finished attempt's text if there is one to spare."""
        assert self._mending and decision.stop
        loop, reply = self._mending.loop, self.answer.best(self._mending.reply)
        if reply is self._mending.reply:
            return decision.stop
        return endings.stop_for(loop, reply, self._situation(agent=True), halt=decision.action == "halt")

    def _end_retries(self, stop: Stop) -> Stop:
        if self.can_do_without_retry:
            self.incidents.resolve("unknown")
            self.stops[0] = stop
            return stop
        self.incidents.amend("halt")
        return self._end(stop, 0)

    def _end(self, stop: Stop, choice: int) -> Stop:
        assert self._mending
        loop, record = self._mending.loop, self._mending.record
        dropped = notes.not_run(self._profile, self._mending.reply.written.calls[len(stop.said.calls) :])
        tells = dropped or not stop.usable
        self.next_note = notes.note(self._profile, loop.detection, self._cuts, dropped) if tells else ""
        record.unmended = (
            loop.cut and not stop.usable and (record.action == "halt" or stop.ending == "length")
        )
        self.incidents.resolve("recovered" if stop.usable else "halted")
        self.stops[choice] = stop
        return stop

    def _let_through(self, found: Detection, action: str, reply: Message, note: str = "") -> Record:
        note = notes.note(self._profile, found, self._cuts) if action == "advise" else note
        record = self.incidents.record_in_mode(found, action, note)
        if found.effects.learn:
            self.lessons.append(found)
        if record.action == "advise":
            if not self._context.can_edit:
                return record
            self.next_note = note
        self.records.append(record)
        self.incidents.report(found, record, note, reply)
        return record

    def _situation(self, *, agent: bool = False) -> Situation:
        """Finding out whether the client is an `agent` takes a look at its history."""
        context, retries = self._context, self.retries
        calls = agent and (self._made_calls or self._request.offers_tools)
        return Situation(
            self._request,
            self._profile,
            self._history.dialect,
            context.info.upstream,
            context.clock(),
            context.can_edit,
            server=context.server(retries.route),
            refused=context.refused(retries.route) | self._ignored,
            retries=retries.count,
            switched=bool(retries.route),
            concluded=self._concluded,
            acts_by="calls" if calls else self._review.acts_by() if agent else "",
            can_pay=self.spending.can_pay,
        )

    def _earlier_cuts(self) -> int:
        """Cuts in a row that the reply before this one ended with."""
        entry = self._history.entries.get(self._history.reply_before(len(self._history.messages)))
        last = entry.records[-1] if entry and entry.records and not self.records else None
        return int(last.state.get("consecutive", 0)) if last and last.action in ("cut", "halt") else 0
