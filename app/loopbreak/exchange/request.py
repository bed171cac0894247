"""One client request, from the check of its history to the end of its response, retries included."""

from __future__ import annotations

import asyncio

from loopbreak.exchange.answer import Answer
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.checks import Checks
from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import (
    Amended,
    Answered,
    Broken,
    End,
    Looped,
    Misfit,
    Refused,
    Reported,
    Stopped,
    Unread,
)
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.finish import Finish
from loopbreak.exchange.incidents import BY_OPERATOR, Incidents
from loopbreak.exchange.interfaces import Head, UpstreamRequest
from loopbreak.exchange.interventions import Interventions, Loop
from loopbreak.exchange.judging import Judging
from loopbreak.exchange.meter import Meter
from loopbreak.exchange.reading import Reading
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.review import Review
from loopbreak.exchange.sending import send
from loopbreak.exchange.spending import Spending
from loopbreak.exchange.waits import Waits
from loopbreak.policy import release
from loopbreak_detectors import Message


class Exchange:
    """Serves one request. `run` holds all of its control flow, and `serve` is the safety net around that."""

    def __init__(self, context: Context) -> None:
        """Make it in the task that will call `serve`."""
        self._context, self._waits = context, (waits := Waits(context))
        self._meter = meter = Meter(context)
        self._retries = retries = Retries(context)
        self._answer = Answer(context.request, context.profile.behaviour)
        self._incidents = incidents = Incidents(context, meter)
        self._spending = spending = Spending(context, meter, incidents)
        self._review = review = Review(context, incidents.records)
        self._interventions = interventions = Interventions(context, review, retries, incidents, spending)
        self._checks = Checks(context, review, Judging(context, review), incidents, interventions)
        self._finish = Finish(context, waits, retries, incidents, interventions, spending)
        self._attempt: Attempt | None = None
        """This is the latest attempt whose reply was read. Its release queue outlives a fault in `run`."""

    async def run(self) -> None:
        """Prepares the request, makes attempts until one ends it, and finishes the response."""
        finish, interventions = self._finish, self._interventions

        self._spending.check()
        if halt := self._review.standing_halt():
            return await finish.refuse_resend(halt)
        await self._check_history()

        loop: Loop | None = None  # The latest one, which the retries try to mend.
        while not (loop and loop.decision.stop):
            match await self._make_attempt(loop):
                case Answered(attempt, complete):
                    await self._remember(attempt)
                    return await finish.deliver(attempt, complete=complete)
                case Unread(head, complete):
                    return await finish.pass_unread(self._attempt, head, complete=complete)
                case Broken(cause, abrupt) if not (loop and loop.decision.ran_out):
                    return await finish.fail(self._attempt, cause, abrupt=abrupt)
                case Amended(how):
                    await self._context.upstream.hang_up(how)
                case Looped(attempt, decision):
                    loop = await interventions.cut(attempt, decision)
                    if not loop.decision.stop:
                        await self._set_up_retry(loop)
                case Misfit(attempt, flaw):
                    assert loop
                    await interventions.drop_misfit(loop, attempt, flaw)
                case Reported(text):
                    assert loop
                    await interventions.give_up(loop, report=text)
                case Refused() | Broken():
                    assert loop
                    await interventions.give_up(loop)
        return await finish.halt(loop)

    async def serve(self) -> None:
        """Runs the request, whatever stops it or fails. Raises ProxyError for an HTTP error of our own."""
        context, began = self._context, self._context.clock.monotonic()
        try:
            try:
                await self.run()
            except (ProxyError, Stopped):
                raise
            except Exception as error:
                await self._fail_open(error)
        except Stopped as stopped:
            await self._finish.stop(self._attempt, stopped.found)
        except (asyncio.CancelledError, ProxyError) as error:
            if not isinstance(error, ProxyError) or error.status == 504:
                self._note_timeout(began)
            raise
        finally:
            self._waits.close()
            context.guarded("budget", self._meter.close, None)
            self._incidents.resolve("unknown")
            await context.upstream.hang_up("complete" if context.client.finished else "abandoned")
            await self._spending.keep_background()

    def stop(self) -> None:
        """Ends the response validly, for the operator."""
        self._waits.interrupt(Stopped(BY_OPERATOR))

    def length(self) -> int:
        """Counts the characters that the model has produced so far."""
        return self._meter.length

    def written(self) -> Message:
        """Returns the latest attempt's reply so far."""
        return self._attempt.written() if self._attempt else Message("assistant")

    async def _check_history(self) -> None:
        """Runs the history rules. Their note is written to the journal before it is sent."""
        context, checks = self._context, self._checks
        if not context.makes_reply:
            return
        decisions = await context.work.run(lambda: checks.of_history(self._spending.note))
        if decisions:
            with self._waits.ticking():
                await self._interventions.note(decisions)
        self._retries.route = context.history.route(context.clock.date()) if context.enforcing else None
        await context.work.run(lambda: checks.before_reply(decisions))

    async def _make_attempt(self, loop: Loop | None) -> End:
        context, retries, earlier = self._context, self._retries, self._attempt
        head = await send(context, self._waits, retries, self._spending, earlier, loop)
        if not isinstance(head, Head):
            return head
        attempt = self._attempt = Attempt(context, head, retries, self._answer, earlier)
        return await Reading(context, attempt, retries, self._checks, self._spending, loop).read(self._waits)

    async def _set_up_retry(self, loop: Loop) -> None:
        """A retry is made only if the store takes writes, since later requests must get the same edit."""
        context = self._context
        with self._waits.ticking(loop.attempt.response.keep_alive):
            await context.client.flush()
            context.can_edit = await context.store.can_write()
            await self._interventions.find_help(loop)
        await self._interventions.retry(loop)

    async def _remember(self, attempt: Attempt) -> None:
        """Writes the session's memory before the client has its ending, since it may come back at once."""
        context = self._context
        if not (context.history.session and context.makes_reply and attempt.finished):
            return
        reply, *others = attempt.replies().values()
        if others or attempt.opaque or attempt.unread:
            return
        if memory := await context.work.step(lambda: self._review.memory_after(reply), attempt.size):
            await context.store.keep_memory(context.history.memory_key(), memory)

    def _note_timeout(self, began: float) -> None:
        """Has this model's next replies streamed, if a whole one that nobody waits for may have no end."""
        context, attempt, now = self._context, self._attempt, self._context.clock.monotonic()
        is_whole = context.makes_reply and not context.request.stream
        if is_whole and now - began >= release.LEAST_TIMEOUT and not (attempt and attempt.finished):
            context.known(self._retries.route).timed_out = now

    async def _fail_open(self, error: Exception) -> None:
        """Lets the traffic flow although our own code has raised."""
        context, attempt, finish = self._context, self._attempt, self._finish
        if finish.is_sending:
            raise error
        streamed = bool(attempt and attempt.response.streamed)
        context.report_fault("stream" if streamed else "reply" if attempt else "request", error)
        if attempt and not attempt.can_pass_unread:
            if streamed or attempt.response.spliced or attempt.opaque:
                words = "loopbreak failed while it continued this response."
                return await finish.fail(attempt, ProxyError(502, "internal_error", words))
            attempt = None  # The client has had nothing, so its own request can still go.
        head = None
        if attempt is None:
            if context.is_billed:
                context.guarded("budget", lambda: self._meter.sent(context.request.body, None), None)
            with self._waits.ticking():
                head = await context.upstream.send(UpstreamRequest())
        return await finish.pass_unread(attempt, head)
