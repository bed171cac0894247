"""Asks the rules and the judge about a history and its replies, and sorts out the loops to act on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from loopbreak.dialects.base import Reply
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.interventions import Interventions
from loopbreak.exchange.judging import Judging
from loopbreak.exchange.review import Review
from loopbreak.policy import decide, release
from loopbreak.policy.decision import JUDGE, Decision


class Checks:
    """Leaves each loop that must be stopped in `Attempt.loops`, and records every other finding."""

    def __init__(
        self,
        context: Context,
        review: Review,
        judge: Judging,
        incidents: Incidents,
        interventions: Interventions,
    ) -> None:
        self._context, self._review, self.judge = context, review, judge
        self._incidents, self._interventions = incidents, interventions
        self.holds_answer = False
        """A streamed answer waits whole until it is checked."""
        self._observed = False
        """The current attempt has had a detection that called for no cut. Only its first is recorded."""

    @property
    def has_intervened(self) -> bool:
        return bool(self._incidents.latest)

    @property
    def has_ended_choices(self) -> bool:
        return bool(self._incidents.stops)

    @property
    def has_edits_to_keep(self) -> bool:
        return self._incidents.has_edits_to_keep

    # Before the request is sent

    def of_history(self, budget_note: Callable[[], Decision | None]) -> list[Decision]:
        """Returns what the rules, the judge and the budgets have to say of the history."""
        if not self._review.takes_a_note:
            return []
        return [*self._review.of_history(), *filter(None, [self.judge.note(), budget_note()])]

    def before_reply(self, decisions: Sequence[Decision]) -> None:
        """Works out what to hold of the reply, and puts a doubtful history to the judge."""
        context = self._context
        self.holds_answer = (
            self._review.holds_text(decisions)
            or self.judge.holds_text()
            or release.holds_answer(context.profile.behaviour, context.history, context.clock.date())
        )
        self.judge.ask_about_turns()

    # While the model replies

    def begin_attempt(self) -> None:
        self._observed = False
        self.judge.begin_attempt()

    def find_loops(self, attempt: Attempt, *, ended: bool = False) -> bool:
        """Takes the stream rules' new detections, and returns whether the attempt has a loop to act on."""
        context, watch, interventions = self._context, attempt.watch, self._interventions
        while watch.found:
            choice = min(watch.found)
            loop = decide.on_stream(watch.found.pop(choice), context.profile.config)
            reply = attempt.reader.reply(choice)
            if loop.action != "cut":
                if not self._observed:
                    self._observed = True
                    self._incidents.let_through(loop, reply.message)
                continue
            watch.drop(choice)
            if decide.must_pass(context.request, reply.message, ended=ended):
                self._incidents.let_through(replace(loop, action="observe"), reply.message)
                continue
            sent = attempt.response.so_far(choice).text
            if not context.enforcing:
                sent = release.would_have_sent(loop, sent, context.profile.behaviour.hold)
            opaque = attempt.opaque or attempt.unread
            if ended and interventions.is_too_late(loop, reply, sent, opaque=opaque):
                continue
            if context.enforcing:
                attempt.loops[choice] = loop
            else:
                attempt.recognise_server()
                interventions.rehearse(
                    loop, reply, sent, opaque=opaque, finished=ended or not attempt.streamed
                )
        return bool(attempt.loops)

    def end_looping_choices(self, attempt: Attempt) -> bool:
        """Hanging up would end every choice, so a looping one is only dropped. True if none is left open."""
        none_left = False
        for choice in sorted(attempt.loops):
            self._interventions.end_choice(attempt, attempt.loops.pop(choice), choice)
            none_left = attempt.reader.drop(choice)
        return none_left

    # Once the reply is complete

    def of_replies(self, attempt: Attempt, retried: Decision | None, *, held: bool) -> None:
        """Runs the history rules on each choice. `retried` is the loop that the attempt is a retry for."""
        for choice, reply in attempt.replies().items():
            if choice in attempt.loops or choice in self._incidents.stops:
                continue
            if retried and retried.asks_for_report:
                if reply.message.calls:
                    attempt.loops[choice] = replace(retried, action="halt", asks_for_report=False)
                continue
            if attempt.answer.continues:
                reply = replace(reply, message=attempt.answer.joined(reply))
            if loop := self._of_reply(reply, held=held):
                attempt.loops[choice] = loop

    async def ask_judge(self, attempt: Attempt) -> None:
        """Waits for the judge's word on a reply that would be stopped, and leaves the loop if it stands."""
        question, ruling = await self.judge.wait()
        if found := question.upheld(ruling):
            attempt.loops = {0: Decision(found, "block")}
        elif (lifted := question.detection).rule != JUDGE:
            lifted = replace(lifted, details={**lifted.details, "verdict": ruling.verdict})
            self._incidents.let_through(Decision(lifted, "observe"), attempt.reader.reply().message)

    def _of_reply(self, reply: Reply, *, held: bool) -> Decision | None:
        stop, message = None, reply.message
        must_pass = decide.must_pass(self._context.request, message, ended=True)
        for decision in self._review.of_reply(reply, held=held):
            if decision.action not in ("block", "halt"):
                self._incidents.let_through(decision, message)
            elif must_pass:
                self._incidents.let_through(replace(decision, action="observe"), message)
            elif not self._context.enforcing:
                self._interventions.rehearse(decision, reply, "", opaque=False, finished=True)
            elif not self.judge.lifts(decision, message):
                stop = decision
        can_block = bool(stop) or (bool(message.calls or held) and not reply.truncated)
        if can_block and not must_pass and (question := self.judge.ask_before_stop(stop, message)):
            return Decision(question.detection, "block")
        return stop
