"""Acts on a loop as the policy decides: with a note, a retry or an ending."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopbreak.dialects.base import Reply
from loopbreak.exchange.advising import NO_HELP, Advising, Help
from loopbreak.exchange.answer import Answer
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.review import Review
from loopbreak.exchange.spending import Spending
from loopbreak.journal.records import Entry, Record
from loopbreak.policy import decide, endings, notes, recovery
from loopbreak.policy.asks import Asking
from loopbreak.policy.decision import Decision, Stop
from loopbreak.policy.fit import Flaw, Method
from loopbreak.policy.history import ADVISED, RECOVERY
from loopbreak.policy.rejections import PREFILL
from loopbreak.policy.situation import ReplySoFar, Situation

_KEPT_REASONING = 8_000


@dataclass(slots=True)
class Loop:
    """Holds a loop that was cut or blocked. Retries try to mend it until its decision has a `stop`."""

    decision: Decision
    attempt: Attempt
    """The loop was in this attempt, which a halt falls back on."""
    reply: ReplySoFar
    record: Record
    help: Help = NO_HELP


class Interventions:
    """Carries out the policy's decisions, and knows what has been tried in this request."""

    def __init__(
        self, context: Context, review: Review, retries: Retries, incidents: Incidents, spending: Spending
    ) -> None:
        self._context, self._review, self._retries = context, review, retries
        self._incidents, self._spending, self._meter = incidents, spending, spending.meter
        self._advising = Advising(context, review)
        self._failed: set[Method] = set()
        """These ways of asking were tried in vain."""
        self._ignored: set[str] = set()
        """The server took these options of a retry, and did not act on them."""
        self._concluded = self._made_calls = False

    # A loop in the history

    async def note(self, decisions: Sequence[Decision]) -> None:
        """Writes the journal's entry for the last message. If a twin request was first, its entry counts."""
        context, history, incidents = self._context, self._context.history, self._incidents
        advised = [each.detection for each in decisions if each.action == "advise" and context.enforcing]
        given = await self._advising.help_with(advised[0], history.last) if advised else NO_HELP
        entry = self._entry(decisions, given)
        own = history.stamped(entry if context.enforcing else Entry(entry.records), history.last)
        found = [each.detection for each in decisions]
        winner = await context.store.claim(history.anchors.for_message(history.last), own, found)
        if winner is None:
            context.can_edit = False
            return
        history.entries[history.last] = winner
        self._review.refresh()
        for detection, record in zip(found, own.records, strict=True) if winner is own else ():
            if detection.rule == RECOVERY:
                incidents.report_recovery(detection)
            is_noted = record.action != "observe" or record.would
            incidents.report(detection, record, entry.note if is_noted else "", folded=len(entry.fold))

    def _entry(self, decisions: Sequence[Decision], given: Help) -> Entry:
        entry, profile = Entry(fold=[*given.fold]), self._context.profile
        for decision in decisions:
            found, action = decision.detection, decision.action
            if action == "advise":
                note = notes.note(profile, found, 0, () if entry.note else given.paragraphs)
                entry.note = "\n\n".join(filter(None, (entry.note, note)))
                if found.effects.trim:
                    entry.trim = profile.templates.fill("MSG_TRIMMED")
                if found.effects.switch and (route := decide.switch_route(found, self.situation())):
                    entry.route, action = route, "switch"
            entry.records.append(record := self._incidents.record_in_mode(found, action))
            record.advised = record.stall and given.has_advice
        if not entry.note and any(each.detection.state.get(ADVISED) for each in decisions):
            entry.note = self._advising.after_advice()
        return entry

    # A loop in a reply

    async def cut(self, attempt: Attempt, decision: Decision) -> Loop:
        """Ends a looping attempt, and decides whether a retry or an ending follows."""
        server = attempt.recognise_server()
        loop = await self._context.work.step(lambda: self._cut(attempt, decision), attempt.size)
        await self._context.upstream.hang_up("cut", server)
        return loop

    async def find_help(self, loop: Loop) -> None:
        """Gets the advice and the fold for a blocked reply, unless its retry is only to report."""
        context, decision = self._context, loop.decision
        if context.can_edit and not (decision.in_stream or decision.asks_for_report):
            loop.help = await self._advising.help_with(decision.detection, len(context.history.messages))
            loop.record.advised = loop.help.has_advice

    async def retry(self, loop: Loop) -> None:
        """Sets up the retry that was decided on, or gives up if its edit could not be written."""
        context, note = self._context, ""
        if context.can_edit:
            await context.work.step(lambda: self._ask(loop))
            note = self._retries.ask.note
        folded = len(self._retries.fold)
        self._incidents.report(loop.decision.detection, loop.record, note, loop.reply.written, folded)
        if not context.can_edit:
            await self.give_up(loop)

    async def drop_misfit(self, loop: Loop, attempt: Attempt, flaw: Flaw) -> None:
        """Ends a retry that did not mend the answer, and sets up another for the same loop, or an ending."""
        retries, server = self._retries, attempt.recognise_server()
        self._meter.end_attempt()
        loop.reply = attempt.answer.abandoned(attempt.response.so_far().text, flaw)
        self._ignored |= {PREFILL} if flaw == "new turn" else set()
        at = self.situation(agent=True, opaque=attempt.forbids_retry)
        decision = decide.decide(loop.decision, loop.reply, at)
        # A fresh sample that did not loop is independent of the next. A prefill keeps a flaw of the draft,
        # and a sample of data seldom has just the same records.
        if retries.ask.method == "prefill" or loop.reply.is_data:
            self._failed.add(retries.ask.method)
        retries.finish(keep=False)
        if decision.stop:
            self._end_retries(loop, self._best_stop(loop, decision))
        else:
            if decision.route:
                retries.route = decision.route
                self._incidents.amend("switch")
            self._ask(loop)
        attempt.leave(goes_on=not decision.stop)
        await self._context.upstream.hang_up("cut", server)

    async def give_up(self, loop: Loop, *, report: str | None = None) -> None:
        """Halts on a loop whose retry has no reply that we can use, or only a `report`."""
        answer, response = loop.attempt.answer, loop.attempt.response
        self._meter.end_attempt()
        reply = answer.best(answer.abandoned(response.so_far().text))
        self._retries.finish(keep=False)
        at = self.situation(agent=True)
        self._end_retries(loop, endings.stop_for(loop.decision, reply, at, halt=True, report=report or ""))
        response.cut()
        await self._context.upstream.hang_up("refused" if report is None else "complete")

    def end_choice(self, attempt: Attempt, decision: Decision, choice: int) -> None:
        """Ends one looping choice of several, which gets no retry."""
        answer = Answer(self._context.request, self._context.profile.behaviour)
        opaque = decision.in_stream and (attempt.opaque or attempt.unread)
        stop = self._decide(attempt, decision, answer, choice, opaque=opaque).decision.stop
        assert stop
        attempt.response.cut(choice)
        attempt.response.end_choice(choice, stop)

    def is_too_late(self, loop: Decision, reply: Reply, sent: str, *, opaque: bool) -> bool:
        """Tells whether a loop that shows only at the end of its reply is past acting on, and records it."""
        late = decide.is_too_late(loop, reply, self.situation(opaque=opaque), sent=bool(sent.strip()))
        if late and not (loop.concludes and self._concluded):
            self._incidents.let_through(replace(loop, action="observe"), reply.message)
        return late

    def rehearse(self, loop: Decision, reply: Reply, sent: str, *, opaque: bool, finished: bool) -> None:
        """In watch mode, decides about a loop as usual and only records that."""
        context, found = self._context, loop.detection

        def decided() -> tuple[Decision, str]:
            at, cuts = self.situation(agent=True, opaque=opaque), int(loop.in_stream)
            so_far = Answer(at.request, at.profile.behaviour).cut(loop, reply, sent)
            decision = decide.decide(loop, so_far, at)
            if decision.stop:
                return decision, "" if decision.stop.usable else notes.note(at.profile, found, cuts)
            method, _ = recovery.methods(loop, so_far, at, frozenset())
            return decision, Asking(loop, so_far, at, cuts, (), "").ask(method).note

        decision, note = context.guarded("watch", decided, (loop, ""))
        stopped_by = self._incidents.would_have_stopped(found)
        record = self._incidents.let_through(decision, reply.message, note)
        self._meter.looped(found, reply.message)
        if stopped_by or (loop.in_stream and not finished):
            self._meter.overruns(stopped_by or record.event, whole=bool(stopped_by))

    def delivered(self, attempt: Attempt) -> None:
        """Settles what came of the interventions before a reply that gets through."""
        reply = next(iter(attempt.replies().values()))
        whole = self._context.guarded("outcome", lambda: attempt.answer.is_whole(reply), False)
        self._incidents.resolve(lambda incident: self._review.outcome(incident, reply.message, whole=whole))

    def situation(self, *, agent: bool = False, opaque: bool = False) -> Situation:
        """Tells the policy where the request stands. Asking whether it is an `agent` reads its history."""
        context, retries = self._context, self._retries
        calls = agent and (self._made_calls or context.request.offers_tools)
        return Situation(
            context.request,
            context.profile,
            context.history.dialect,
            context.info.upstream,
            context.clock.date(),
            context.can_edit,
            server=context.server(retries.route),
            refused=context.refused(retries.route) | self._ignored,
            retries=retries.count,
            switched=bool(retries.route),
            concluded=self._concluded,
            acts_by="calls" if calls else self._review.acts_by() if agent else "",
            can_pay=self._spending.can_pay,
            opaque=opaque,
        )

    def _cut(self, attempt: Attempt, decision: Decision) -> Loop:
        reply, response, opaque = attempt.reader.reply(), attempt.response, attempt.forbids_retry
        self._meter.end_attempt(cut_short=not (decision.by_server or attempt.has_arrived()))
        calls = self._whole_calls(decision, reply)
        decision = replace(
            decision, whole_calls=calls if not response.streamed or attempt.can_part(calls) else 0
        )
        if response.streamed and decision.in_stream and (decision.whole_calls or opaque):
            attempt.release_before(decision)  # No retry follows.
        loop = self._decide(attempt, decision, attempt.answer, 0, opaque=opaque)
        attempt.leave(goes_on=not loop.decision.stop)
        return loop

    def _whole_calls(self, loop: Decision, reply: Reply) -> int:
        """Returns how many of the reply's calls are to be delivered, although a loop follows them."""
        count = decide.whole_calls(loop, reply) if loop.in_stream and not self._retries.ask.for_report else 0
        return 0 if count and self._review.would_block(reply, reply.message.calls[:count]) else count

    def _decide(
        self, attempt: Attempt, found: Decision, answer: Answer, choice: int, *, opaque: bool
    ) -> Loop:
        """Puts a loop to the policy, and records its decision."""
        retries, incidents, detection = self._retries, self._incidents, found.detection
        reply = attempt.reader.reply(choice)
        so_far = answer.cut(found, reply, attempt.response.so_far(choice).text)
        self._meter.looped(detection, reply.message)
        self._made_calls = self._made_calls or bool(reply.message.calls)
        at = self.situation(agent=True, opaque=opaque)
        decision = decide.decide(found, so_far, at)
        if not (decision.in_stream or decision.stop):
            decision = replace(decision, innocent=self._review.innocent_calls(reply))
        advised = 0 if decision.in_stream else sum(each.advised for _, each in self._review.open_stall())
        if reply.message.calls and decide.calls_for_report(decision, at, advised):
            decision = replace(decision, asks_for_report=True)
        record = incidents.record_loop(decision, so_far.good.reasoning[-_KEPT_REASONING:])
        self._review.refresh()
        loop, method = Loop(decision, attempt, so_far, record), retries.ask.method
        if retries.count:
            self._failed.add(method)
        # A continuation gives way to the next one, and stays only as the turn before a blocked call.
        before_a_call = not (decision.in_stream or decision.stop)
        retries.finish(keep=method == "tell" or (method == "continue" and before_a_call))
        if decision.stop is None:
            retries.route = decision.route or retries.route
        else:
            note = "" if decision.stop.usable else notes.note(at.profile, detection, incidents.cuts)
            incidents.report(detection, record, note, reply.message)
            self._end(
                loop, decision.stop if decision.stop.usable else self._best_stop(loop, decision), choice
            )
        return loop

    def _ask(self, loop: Loop) -> None:
        """Words the next retry."""
        decision, at, history = loop.decision, self.situation(), self._context.history
        last = history.prompt_before(len(history.messages))
        role = history.messages[last].role if last >= 0 and not self._retries.hidden else ""
        asking = Asking(decision, loop.reply, at, self._incidents.cuts, loop.help.paragraphs, role)
        method, plain = recovery.methods(decision, loop.reply, at, self._failed)
        asks = asking.ask(method), asking.ask(plain, plain=True)
        resample, unfit = recovery.changes_sampling(decision, at), recovery.unfit_sampling(loop.reply, at)
        self._retries.add(*asks, resample=resample, without=unfit)
        # A hidden turn may be signed for the history as it was, so only the first retry can fold that.
        if loop.help.fold and self._retries.count == 1 and at.request.can_fold(self._retries.hidden):
            self._retries.fold = loop.help.fold
        self._concluded = self._concluded or decision.concludes
        self._context.count("retries")

    def _best_stop(self, loop: Loop, decision: Decision) -> Stop:
        """Returns the decision's stop, with a finished attempt's text if there is one to spare."""
        assert decision.stop
        reply = loop.attempt.answer.best(loop.reply)
        if reply is loop.reply:
            return decision.stop
        return endings.stop_for(decision, reply, self.situation(agent=True), halt=decision.action == "halt")

    def _end_retries(self, loop: Loop, stop: Stop) -> None:
        if loop.decision.ran_out:  # The reply ends as it would have without us, which is no halt.
            loop.decision, self._incidents.stops[0] = replace(loop.decision, stop=stop), stop
            self._incidents.resolve("unknown")
        else:
            self._incidents.amend("halt")
            self._end(loop, stop, 0)

    def _end(self, loop: Loop, stop: Stop, choice: int) -> None:
        profile, incidents, record = self._context.profile, self._incidents, loop.record
        decision = loop.decision = replace(loop.decision, stop=stop)
        dropped = notes.not_run(profile, loop.reply.written.calls[len(stop.said.calls) :])
        tells = dropped or not stop.usable
        incidents.next_note = (
            notes.note(profile, decision.detection, incidents.cuts, dropped) if tells else ""
        )
        is_cut_off = record.action == "halt" or stop.ending == "length"
        record.unmended = decision.in_stream and not stop.usable and is_cut_off
        incidents.resolve("recovered" if stop.usable else "halted", stop)
        incidents.stops[choice] = stop
