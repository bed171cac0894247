"""The second half of an attempt: read each event, queue it, and release what the policy allows."""

from __future__ import annotations

from loopbreak.dialects import servers, wire
from loopbreak.dialects.base import StreamEvent, Unreadable
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.checks import Checks
from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import Amended, Answered, Broken, End, Looped, Misfit, Refused, Reported, Unread
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head
from loopbreak.exchange.interventions import Loop
from loopbreak.exchange.response import RebuiltResponse, WholeResponse
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.spending import Spending
from loopbreak.exchange.waits import Waits
from loopbreak.policy import rejections, release
from loopbreak.policy.fit import Flaw

_USAGE_WAIT, _LONG_USAGE_WAIT = 2.0, 20.0
"""We wait this many seconds for the usage that follows a finish reason, if our own ending depends on it."""
_LIMITED = {"event": "one event", "held": "what is held of one reply", "reply": "one reply"}


class Reading:
    """Reads one attempt's reply. Each step returns how the attempt ended, or None to read on."""

    def __init__(
        self,
        context: Context,
        attempt: Attempt,
        retries: Retries,
        checks: Checks,
        spending: Spending,
        loop: Loop | None,
    ) -> None:
        """`loop` is the one that this attempt is a retry for."""
        self._context, self._attempt, self._response = context, attempt, attempt.response
        self._retries, self._checks, self._spending = retries, checks, spending
        self._retried = loop.decision if loop else None
        self._wants_report = bool(loop and loop.decision.asks_for_report)
        self._hold = release.hold(
            enforcing=context.enforcing,
            streamed=attempt.response.streamed,
            answer=checks.holds_answer or attempt.answer.replaceable or self._wants_report,
        )
        self._frame_limit = "event" if attempt.response.streamed or attempt.response.rebuilt else "held"
        self._largest_frame: int = getattr(context.limits, self._frame_limit)
        self._longest_reply = context.limits.reply
        self._has_backstop = bool(context.budgets) or checks.judge.is_on
        self._began = self._finished_at = context.clock.monotonic()
        self._awaits_end_mark = self._lets_go = False
        self._flaw: Flaw | None = None
        self._next_fit = 1
        """At this length of a retry's text, we look again at how it fits."""

    async def read(self, waits: Waits) -> End:
        """Reads until it is clear how the attempt ends. Raises Stopped."""
        context, attempt, response, checks = self._context, self._attempt, self._response, self._checks
        self._spending.meter.reads(attempt)
        checks.begin_attempt()
        if isinstance(response, RebuiltResponse) and context.known(attempt.route).heartbeats:
            response.heartbeat(b"")
        try:
            end = await waits.read_body(self._take, self._tick, self._unfinished_event)
        except ProxyError as cause:
            end = self._broke(cause)
        end = end or await context.work.step(self._take_rest, attempt.size)
        attempt.is_open = False
        if isinstance(end, Looped) and checks.judge.waiting:
            with waits.ticking(response.keep_alive):
                await context.client.flush()
                await checks.ask_judge(attempt)
            return self._conclude()
        return end

    # Bytes, frames and events

    def _take(self, data: bytes) -> End | None:
        """Takes more of the body. This runs for every token."""
        attempt = self._attempt
        if not attempt.opening:
            if self._is_heartbeat(data):
                return None
            attempt.opening = data
        frames, framer = attempt.frames, attempt.framer
        frames += framer.feed(data)
        if self._lets_go:
            return Answered(attempt)
        while frames:
            if end := self._read_frame():
                return end
        if framer.pending:
            if framer.pending > self._largest_frame:
                return self._over_limit(self._frame_limit)
            if data.endswith(b"\n") and not self._response.spliced and framer.is_misframed():
                return self._cannot_read("unreadable_reply")
        return None

    def _read_frame(self) -> End | None:
        attempt = self._attempt
        frames, queue, watch = attempt.frames, attempt.queue, attempt.watch
        if len(frames[0]) > self._largest_frame:
            return self._over_limit(self._frame_limit)
        event = attempt.reader.read(frames[0])
        frames.popleft()
        attempt.queued += len(event.raw)
        queue.append(event)
        if attempt.finished and (event.ending or attempt.loops):
            return self._after_ending()
        if event.opaque:
            attempt.opaque = True
        if event.unread and not attempt.unread:
            attempt.unread = True
            if self._response.rebuilt:
                return self._cannot_read()
            self._context.count("uninspected", "unreadable_reply")
        if attempt.finished:
            self._go_on()
        else:
            watch.feed(event.pieces)
        event.answer_end = watch.answer
        if event.failed:
            return self._failed(event)
        if event.ending:
            return self._check_ending()
        if self._has_backstop:
            self._checks.judge.wrote(event.pieces, attempt)
            self._spending.wrote(event.pieces)
        if watch.found and (end := self._look_for_loops()):
            return end
        if not attempt.joined and (flaw := self._try_fit()):
            return Misfit(attempt, flaw)
        released = self._release(event)
        if queue:
            if released or len(queue) == 1:
                self._response.quiet_since = self._context.clock.monotonic()
            if attempt.queued > self._context.limits.held:
                return self._over_limit("held")
            if self._hold == "all" or not released:
                return None
        return self._over_limit("reply") if watch.length > self._longest_reply else None

    def _release(self, newest: StreamEvent) -> bool:
        """Sends what need not wait, and returns whether there was any."""
        attempt, released = self._attempt, False
        queue, suspect = attempt.queue, attempt.watch.suspect
        hold = self._hold if attempt.joined or self._hold == "all" else "answer"
        while queue and not release.waits(queue[0], hold, suspect, newest):
            if data := self._response.release(queue[0]):
                self._context.client.unsent.append(data)
            attempt.queued -= len(queue.popleft().raw)
            released = True
        return released

    def _try_fit(self) -> Flaw | None:
        """Lets a retry's text through as soon as it is clear how that goes with the draft."""
        attempt, length = self._attempt, self._attempt.watch.answer
        if self._hold != "calls" or length < self._next_fit:
            return None
        self._next_fit = length + length // 4 + 1
        flaw = attempt.answer.try_fit(attempt.reader.reply().message)
        attempt.join()
        return flaw

    def _look_for_loops(self) -> End | None:
        attempt = self._attempt
        if not self._checks.find_loops(attempt):
            return None
        if self._context.request.choices == 1:
            return Looped(attempt, attempt.loops.popitem()[1])
        if not self._checks.end_looping_choices(attempt):
            return None
        self._check_replies()
        return self._conclude()

    def _is_heartbeat(self, data: bytes) -> bool:
        """Passes on the white space that some upstreams send while a whole reply is written."""
        attempt, response = self._attempt, self._response
        if attempt.streamed or not isinstance(response, WholeResponse):
            return False
        if not data.isspace() or attempt.head.header(b"content-length"):
            return False
        self._context.known(attempt.route).heartbeats = True
        response.heartbeat(data)
        return True

    def _unfinished_event(self) -> int:
        return self._attempt.framer.pending if self._attempt.streamed else 0

    # The clock

    def _tick(self) -> End | None:
        attempt, response, now = self._attempt, self._response, self._context.clock.monotonic()
        if attempt.passed:
            if attempt.framer.pending and not self._context.budgets:  # An end mark may lack its blank line.
                response.write(attempt.unreleased())
                self._lets_go = True
            return None
        if attempt.finished:
            return self._stop_waiting(now - self._finished_at)
        self._spending.check_under_way()
        self._checks.judge.take_answers(attempt)
        attempt.watch.elapsed(now - self._began)
        if end := self._look_for_loops():
            attempt.interrupted = True
            return end
        if attempt.queue or response.spliced or response.rebuilt:
            response.keep_alive()
        return None

    def _stop_waiting(self, seconds: float) -> End | None:
        """Goes on without an upstream that is slow to send what follows its finish reason."""
        attempt, streamed = self._attempt, self._response.streamed
        is_ours = attempt.loops or self._checks.has_intervened or self._checks.has_edits_to_keep
        patient = not streamed or (is_ours and self._awaits_end_mark)
        if seconds <= (_LONG_USAGE_WAIT if patient else _USAGE_WAIT):
            return None
        if streamed and not is_ours:
            return self._pass_ending()
        attempt.body_ended = True  # A read that was interrupted cannot go on.
        return self._conclude()

    # The reply's ending

    def _check_ending(self) -> End | None:
        """Runs the checks that need a complete reply. Unless it is healthy, we then wait for its usage."""
        context, attempt, checks, rebuilt = self._context, self._attempt, self._checks, self._response.rebuilt
        checks.judge.take_answers(attempt)
        attempt.watch.finish(whole=not attempt.streamed)
        if not context.known(attempt.route).server.name:
            attempt.recognise_server()
        checks.find_loops(attempt, ended=True)
        if rebuilt and not attempt.loops and not self._makes_a_reply():
            return self._cannot_read()  # Only the whole reply can show whether it failed.
        attempt.finished, self._finished_at = True, context.clock.monotonic()
        if self._retried and not attempt.loops:
            reply = attempt.reader.reply()
            flaw = attempt.answer.settle(reply, complete=not (reply.truncated or reply.interrupted))
            # An image, or a provider's own call, is an answer too.
            is_answer = flaw == "no answer" and attempt.opaque and not attempt.answer.unfinished
            self._flaw = None if is_answer else flaw
        if not self._flaw:
            self._check_replies()
        if checks.has_ended_choices:
            return self._conclude()  # A choice that we ended may go on for ever upstream.
        if attempt.loops or checks.has_intervened or rebuilt:
            return None
        self._awaits_end_mark = attempt.reader.may_go_on
        if context.budgets:  # A budget must have the usage before the client can come back.
            return None
        reads_on = self._awaits_end_mark and not (attempt.body_ended or checks.has_edits_to_keep)
        return self._pass_ending() if reads_on else Answered(attempt)

    def _makes_a_reply(self) -> bool:
        """Tells whether a stream that has ended holds all that a whole reply needs."""
        reader = self._attempt.reader
        try:
            reader.body()
        except Unreadable:
            return False
        return reader.reply().server_stop != "silent"

    def _check_replies(self) -> None:
        held = self._hold in ("answer", "all") and not self._attempt.answer.draft.sent
        self._checks.of_replies(self._attempt, self._retried, held=held)

    def _pass_ending(self) -> End | None:
        """Lets the client have a healthy reply's ending, and reads on."""
        self._attempt.passed = True
        self._response.write(self._attempt.release_all())
        return None

    def _after_ending(self) -> End | None:
        attempt = self._attempt
        if attempt.passed:
            self._response.write(attempt.release_all())
        is_last = self._awaits_end_mark and not attempt.reader.may_go_on
        return self._conclude() if is_last or attempt.queued > self._context.limits.held else None

    def _go_on(self) -> None:
        """Takes back what looked like the reply's ending, since more has followed it."""
        attempt = self._attempt
        attempt.finished, attempt.passed, self._flaw = False, False, None
        for event in attempt.queue:
            event.ending = False
        attempt.watch.start_again()

    def _conclude(self) -> End:
        """Says how an attempt ends whose reply is complete."""
        attempt = self._attempt
        if attempt.loops and self._context.request.choices == 1:
            return Looped(attempt, attempt.loops.popitem()[1])
        if self._flaw:
            return Misfit(attempt, self._flaw)
        if self._wants_report:
            return Reported(attempt.answer.own_text(attempt.reader.reply()))
        self._checks.end_looping_choices(attempt)
        return Answered(attempt)

    def _take_rest(self) -> End:
        """Takes what is left at the end of the body, which for a whole reply is all of it."""
        attempt = self._attempt
        attempt.body_ended = True
        if self._lets_go:
            return Answered(attempt)
        whole, rest = not attempt.streamed, attempt.framer.rest()
        if whole and self._retries.has_edits and (end := self._unusable_body(rest)):
            return end
        if rest or whole:
            attempt.frames.append(rest)
            try:
                if end := self._read_frame():
                    return end
            except Unreadable:
                if not whole:
                    raise
                self._context.count("uninspected", "unreadable_reply")
                return Refused() if self._retried and self._response.spliced else self._cannot_read()
        if not attempt.finished and attempt.reader.ends_with_body():
            return self._check_ending() or self._conclude()
        if attempt.finished:
            return self._conclude()
        if end := self._server_gave_up(stated=False):
            return end
        if self._response.streamed:
            return Answered(attempt, complete=False)
        return _upstream_broken("the upstream's reply ended before it was complete")

    # Failures

    def _broke(self, cause: ProxyError) -> End:
        """Unless the response is our own work, the client sees the same break as it would without us."""
        attempt, response, is_silence = self._attempt, self._response, cause.status == 504
        if response.streamed or attempt.finished or (self._retried and self._retried.ran_out):
            self._context.count_failure(cause)
        if attempt.finished and (is_silence or not attempt.passed):
            attempt.body_ended = True
            return self._conclude()
        if response.streamed and not (is_silence or response.spliced):
            return Broken(cause, abrupt=True)
        if attempt.queue and attempt.joined and self._hold == "calls":
            attempt.watch.suspect = None
            self._release(attempt.queue[-1])
        return Broken(cause)

    def _failed(self, event: StreamEvent) -> End:
        """Says what follows an error inside the upstream's stream."""
        attempt, response = self._attempt, self._response
        if servers.reports_repetition(event.raw) and (end := self._server_gave_up(stated=True)):
            return end
        self._checks.find_loops(attempt)
        error = None
        if self._retries.has_edits or response.rebuilt:
            status, body = self._context.request.error_of(event.raw)
            if end := self._rejected(error := Head(status, error=wire.dumps(body))):
                return end
        if self._retried and self._retried.ran_out:
            return Refused()
        if error and isinstance(response, RebuiltResponse):
            return Unread(response.as_error(error), complete=True)
        return Answered(attempt, complete=False)

    def _unusable_body(self, body: bytes) -> End | None:
        """Looks at a whole reply to our edits, which may be an error under 200, or not be the stream."""
        if error := wire.error_in(body):
            status = wire.error_status(wire.as_object(error).get("code")) or 500
            if end := self._rejected(Head(status, error=body)):
                return end
        if not self._response.streamed:
            return None
        return Refused() if self._retried else _upstream_broken("the upstream sent no stream")

    def _rejected(self, error: Head) -> End | None:
        """Looks at an error under 200, to a request that we changed. None leaves it to the client."""
        attempt = self._attempt
        if attempt.watch.length or attempt.opaque:
            return None  # The request was taken, and the upstream failed later.
        self._spending.meter.refused()
        if self._retries.amend(error):
            attempt.leave(goes_on=True)
            return Amended()
        return Refused() if self._retried and rejections.is_about_the_request(error.status) else None

    def _server_gave_up(self, *, stated: bool) -> End | None:
        """Treats a stream that stops short as a loop, if its text or the server's error says so."""
        attempt = self._attempt
        if self._context.request.choices > 1:
            return None
        attempt.watch.abandoned(stated=stated)
        return (
            Looped(attempt, attempt.loops.popitem()[1])
            if self._checks.find_loops(attempt, ended=True)
            else None
        )

    def _over_limit(self, limit: str) -> End:
        context, response = self._context, self._response
        only_text = limit == "held" and not any(event.call for event in self._attempt.queue)
        if response.rebuilt or release.passes_unread(
            "text" if only_text else limit,
            enforcing=context.enforcing,
            streamed=response.streamed,
            spliced=response.spliced,
        ):
            return self._cannot_read(f"{limit}_limit")
        context.count("refused", f"{limit}_limit")
        size = getattr(context.limits, limit)
        message = f"loopbreak: the size of {_LIMITED[limit]} is over limits.{limit} ({size})."
        return Broken(ProxyError(502, "too_large", message))

    def _cannot_read(self, counted_as: str = "") -> End:
        """A stream that the client did not ask for cannot be passed on, so that attempt is made again."""
        if counted_as:
            self._context.count("uninspected", counted_as)
        if not self._response.rebuilt:
            return Unread()
        if self._attempt.opaque:
            return _upstream_broken(
                "the upstream's reply is unreadable, and a retry could repeat its actions"
            )
        self._retries.stop_streaming()
        return Amended("abandoned")


def _upstream_broken(problem: str) -> Broken:
    return Broken(ProxyError(502, "upstream_broken", f"loopbreak: {problem}."))
