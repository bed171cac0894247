"""The ways in which a response ends. Edits and spend are always written before the client has its ending."""

from __future__ import annotations

from loopbreak.dialects.base import Closing, Json, Usage
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import Stopped
from loopbreak.exchange.errors import ProxyError, final_error, without
from loopbreak.exchange.incidents import BY_OPERATOR, Incidents
from loopbreak.exchange.interfaces import Head
from loopbreak.exchange.interventions import Interventions, Loop
from loopbreak.exchange.reply_edits import reply_edits
from loopbreak.exchange.response import StreamedResponse, halt_error, send_own_reply, send_whole
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.spending import Spending
from loopbreak.exchange.waits import Waits
from loopbreak.journal.records import Halt
from loopbreak.journal.storage import ReplyEdits
from loopbreak.policy import endings, resends
from loopbreak.policy.decision import ErrorCode, Stop
from loopbreak_detectors import Detection, Message

_STATES = {"loop_detected": "halted", "budget_exceeded": "budget_spent", "stopped_by_operator": "stopped"}
_NOTHING = Message("assistant")


class Finish:
    """Each public method ends the response, or raises the ProxyError that is to be the whole response."""

    def __init__(
        self,
        context: Context,
        waits: Waits,
        retries: Retries,
        incidents: Incidents,
        interventions: Interventions,
        spending: Spending,
    ) -> None:
        self._context, self._waits, self._retries = context, waits, retries
        self._incidents, self._interventions = incidents, interventions
        self._spending, self._meter = spending, spending.meter
        self.is_sending = False
        """The ending is on its way, so no other can take its place."""

    # A reply gets through

    async def deliver(self, attempt: Attempt, *, complete: bool) -> None:
        """Gives the client this attempt's reply. After an intervention, its ending says what we did."""
        context, incidents = self._context, self._incidents
        context.info.ending = "complete" if complete else "failed"
        if not (incidents.latest and complete):
            return await self._deliver_as_it_came(attempt)
        server = attempt.recognise_server() if incidents.stops else None
        self._meter.end_attempt()
        attempt.join()
        await context.work.step(lambda: attempt.response.close(attempt.queue, self._closing()), attempt.size)
        attempt.queue.clear()
        await context.upstream.hang_up("complete", server)
        if await self._save(attempt):
            await context.work.step(lambda: self._interventions.delivered(attempt))
        return await self._send(attempt)

    async def pass_unread(
        self, attempt: Attempt | None, head: Head | None, *, complete: bool = False
    ) -> None:
        """Passes on the upstream's response from this `head`, or else from where the attempt was in it."""
        client = self._context.client
        if head is None:
            assert attempt
            self._meter.passed(unread := attempt.unreleased())
            attempt.response.pass_on(unread)
            return await self._send(attempt, last=attempt.body_ended)
        if head.status >= 400:
            await self._count_refusal(f"the upstream has refused it with status {head.status}")
        self.is_sending = True
        if complete:
            await self._context.upstream.hang_up("refused")
            await self._spending.settle(last=True)
            return await send_whole(client, head.status, head.headers, head.error)
        await self._spending.settle(last=False)
        # With a length, the client could come back before the usage at the body's end is charged.
        is_charged = self._context.budgets and head.status == 200
        client.start(head.status, without(head.headers, b"content-length") if is_charged else head.headers)
        client.unsent.append(head.error)
        return await self._relay(None)

    async def _deliver_as_it_came(self, attempt: Attempt) -> None:
        context, response, size = self._context, attempt.response, attempt.size
        released, unread = attempt.release_unfinished(), attempt.unreleased()
        self._meter.passed(unread)
        await context.work.step(lambda: response.pass_on(released + unread), size)
        if response.rebuilt:
            await context.upstream.hang_up("complete")
        saved = not self._incidents.has_edits_to_keep or await self._save(attempt)
        await self._send(attempt, last=attempt.body_ended or response.rebuilt or not saved)

    # No reply gets through

    async def halt(self, loop: Loop) -> None:
        """Ends with what there was before a loop that no retry has mended."""
        attempt, stop = loop.attempt, loop.decision.stop
        assert stop
        await self._context.work.step(lambda: attempt.response.end(stop, self._closing()), attempt.size)
        await self._keep_halt(stop)
        await self._save(attempt)
        await self._send(attempt)

    async def fail(self, attempt: Attempt | None, cause: ProxyError, *, abrupt: bool = False) -> None:
        """Ends with an error, and drops any calls in the queue. If `abrupt`, the connection breaks."""
        if attempt is None:
            await self._context.upstream.hang_up("abandoned")
            await self._spending.settle(last=True)
            raise cause
        if abrupt:
            attempt.response.write(attempt.unreleased())
            return await self._break_off(attempt)
        info = self._closing().info | {"code": cause.code} if self._incidents.latest else None
        attempt.response.fail(cause, info)
        await self._context.upstream.hang_up("failed")
        return await self._send(attempt)

    async def stop(self, attempt: Attempt | None, found: Detection) -> None:
        """Ends the request for the operator or for a spent budget."""
        response = attempt.response if attempt else None
        if attempt and response and response.streamed:
            if found is BY_OPERATOR and attempt.passed:  # The client has its reply, so nothing is stopped.
                return await self._cut_off_relay(attempt, _operators_error(), explain=True)
            return await self._stop_reply(attempt, found)
        if found is BY_OPERATOR:
            return await self._stop_before_reply(attempt, found)
        if attempt and response and response.rebuilt and attempt.is_open and attempt.watch.length:
            return await self._stop_reply(attempt, found)
        if self._spending.is_first_to_halt:
            return await self._stop_before_reply(attempt, found)
        reason = self._context.profile.templates.fill(found.message, found.values)
        info = {"rule": found.rule, "action": "halt", "budget": dict(found.details)}
        return await self._refuse("budget_exceeded", reason, info)

    async def refuse_resend(self, halt: Halt) -> None:
        """Refuses a request that was halted a moment ago, with no call to the upstream."""
        await self._refuse(
            halt.code, halt.reason, {"rule": halt.rule, "action": "halt", "event_id": halt.event}
        )

    async def _stop_reply(self, attempt: Attempt, found: Detection) -> None:
        response, server = attempt.response, attempt.recognise_server()
        self._meter.end_attempt()
        choices = [each for each in attempt.watch.choices if each not in self._incidents.stops] or [0]
        # What a budget has paid for is delivered, even if it was still held.
        paid = found is not BY_OPERATOR and not self._retries.count
        written = {each: attempt.reader.reply(each).message for each in choices}
        given = written if paid else {each: response.so_far(each) for each in choices}
        *others, (last, stop) = self._stops(found, given, written[choices[0]]).items()
        for choice, other in others:
            response.cut(choice)
            response.end_choice(choice, other)
        if stop.error and response.so_far(last).calls:  # Closing half a call could make an agent run it.
            response.fail(cause := halt_error(stop, self._closing().info), cause.info)
        else:
            response.cut(last)
            response.end(stop, self._closing(), last)
        await self._context.upstream.hang_up("cut", server)
        await self._keep_halt(stop)
        if found is not BY_OPERATOR:
            await self._save(attempt)
        await self._send(attempt)

    async def _stop_before_reply(self, attempt: Attempt | None, found: Detection) -> None:
        context, request, by_operator = self._context, self._context.request, found is BY_OPERATOR
        stop = self._stops(found, {0: _NOTHING}, attempt.written() if attempt else _NOTHING)[0]
        closing = self._incidents.closing({})
        await context.upstream.hang_up("abandoned")
        await self._keep_halt(stop)
        await self._spending.settle(last=True)
        # The upstream would not know the id of a normal reply of ours, if a later request named it.
        has_no_form = request.linkable or request.choices > 1 or not context.makes_reply
        if not stop.error and (by_operator or not stop.text or has_no_form):
            code: ErrorCode = "stopped_by_operator" if by_operator else "budget_exceeded"
            raise halt_error(self._error_ending(code, stop.text), closing.info)
        await send_own_reply(context, stop, closing)

    async def _refuse(self, code: ErrorCode, reason: str, info: Json) -> None:
        """After an HTTP error, Claude Code tries again with features off, and Codex shows raw JSON."""
        context, request, stop = self._context, self._context.request, self._error_ending(code, reason)
        context.info.state = _STATES[code]
        await self._count_refusal(f"the proxy has refused it with {code}")
        await context.upstream.hang_up("abandoned")
        await self._spending.settle(last=True)
        if not (request.stream and request.refuses_in_stream) or context.profile.behaviour.halt == "stop":
            raise halt_error(stop, info)
        context.count("refused", code)
        await send_own_reply(context, stop, Closing(info, Usage()))

    async def _count_refusal(self, reason: str) -> None:
        """Reports a client that keeps sending a refused request. No model runs, so no rule sees that loop."""
        context = self._context
        key = next(iter(context.history.halt_keys()), "") if context.profile.inspects else ""
        if key and await context.store.count_refusal(key) == resends.REPORTED_REFUSALS:
            found = resends.flood(reason)
            self._incidents.report(found, self._incidents.record(found, "observe"))

    def _stops(self, found: Detection, given: dict[int, Message], written: Message) -> dict[int, Stop]:
        """Reports a stop, and returns the ending for each choice, whose client gets what is `given`."""
        at = self._interventions.situation(agent=True)
        self._incidents.report_stop(found, written)
        if found is BY_OPERATOR:
            return {choice: endings.by_operator(each, at) for choice, each in given.items()}
        words = at.profile.templates.fill(found.message, found.values)
        self._retries.finish(keep=False)
        stops = {choice: endings.by_budget(each, words, at) for choice, each in given.items()}
        self._incidents.stops |= stops
        return stops

    def _error_ending(self, code: ErrorCode, reason: str) -> Stop:
        return endings.failure(code, _NOTHING, "", reason, self._interventions.situation())

    def _closing(self) -> Closing:
        return self._incidents.closing(self._retries.changed())

    # Writing, and then sending

    async def _keep_halt(self, stop: Stop) -> None:
        """Writes an error ending, so that a resend is refused. A spent budget refuses one by itself."""
        context, record = self._context, self._incidents.latest
        if not record or stop.error is None or stop.error == "budget_exceeded":
            return
        if key := next(iter(context.history.halt_keys()), ""):
            halt = Halt(stop.error, context.clock.date(), record.rule, record.event, stop.reason)
            await context.store.keep_halt(key, halt)

    async def _save(self, attempt: Attempt) -> bool:
        """Writes the reply's edits, since the client may come back at once. False if it gets an error."""
        context, retries, incidents = self._context, self._retries, self._incidents

        def edits_of_reply() -> ReplyEdits:
            return context.guarded(
                "journal", lambda: reply_edits(context, attempt, retries, incidents), ReplyEdits()
            )

        edits = await context.work.step(edits_of_reply, attempt.size)
        # A mended reply answers a request that the client's next one would not lead back to.
        mended = bool(retries.count) and not incidents.stops
        rests_on_an_edit = mended and (bool(edits.chain) or any(each.edits for _, each in edits.entries))
        if await context.store.save(edits) or not rests_on_an_edit:
            return True
        words = "loopbreak: a loop was mended, but the store failed before that was written. Try again."
        cause = ProxyError(503, "store_unavailable", words, headers=[(b"retry-after", b"1")])
        attempt.response.fail(cause, self._closing().info)
        await context.upstream.hang_up("failed")
        return False

    async def _send(self, attempt: Attempt, *, last: bool = True) -> None:
        """Sends the ending that the response holds and, unless it is the `last`, the rest of the body."""
        self.is_sending = True
        await self._settle(attempt, last=last)
        await attempt.response.send(last=last)
        if not last:
            await self._relay(attempt)

    async def _settle(self, attempt: Attempt | None, *, last: bool) -> None:
        def delivered() -> list[Message]:
            if not attempt:
                return []
            response = attempt.response
            readable = (
                attempt.finished or response.streamed or (attempt.watch.length and self._incidents.stops)
            )
            return [response.delivered(choice) for choice in attempt.watch.choices] if readable else []

        await self._spending.settle(delivered, last=last)

    # The rest of a body, unread

    async def _relay(self, attempt: Attempt | None) -> None:
        context, unsent = self._context, self._context.client.unsent

        def take(data: bytes) -> None:
            self._meter.passed(data)
            unsent.append(data)

        try:
            await self._waits.read_body(take)
        except ProxyError as cause:
            context.count_failure(cause)
            return await self._cut_off_relay(attempt, cause, explain=cause.status == 504)
        except Stopped:
            if not (attempt and attempt.response.streamed and attempt.finished):
                self._incidents.report_stop(BY_OPERATOR, attempt.written() if attempt else _NOTHING)
            return await self._cut_off_relay(attempt, _operators_error(), explain=True)
        await self._settle(attempt, last=True)
        return await context.client.finish()

    async def _cut_off_relay(self, attempt: Attempt | None, cause: ProxyError, *, explain: bool) -> None:
        """Ends a response that passes unread: with an error event, if we know it for a stream of events."""
        response = attempt.response if attempt else None
        if not (attempt and isinstance(response, StreamedResponse) and (explain or response.spliced)):
            return await self._break_off(attempt)
        if attempt.finished:
            await self._context.upstream.hang_up("complete")
            return await self._send(attempt)
        response.write(response.writer.frame_end)  # The bytes may have stopped inside a frame.
        return await self.fail(attempt, cause)

    async def _break_off(self, attempt: Attempt | None) -> None:
        """Leaves the response unfinished, so that the client sees its connection break."""
        self.is_sending = True
        await self._context.upstream.hang_up("failed")
        await self._settle(attempt, last=True)
        await self._context.client.flush()


def _operators_error() -> ProxyError:
    return final_error("stopped_by_operator", endings.ERRORS["stopped_by_operator"])
