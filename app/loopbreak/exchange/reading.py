"""The way of a reply: read each event, queue it, and release what the policy allows."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects import servers, wire
from loopbreak.dialects.base import StreamEvent, Unreadable
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Count, Finish, Hangup
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.finishing import Finishing
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.interventions import Interventions
from loopbreak.exchange.outlet import Outlet
from loopbreak.exchange.rehearsal import would_have_sent
from loopbreak.exchange.response import Response, WholeResponse
from loopbreak.exchange.states import CLOSING, DONE, READING, State
from loopbreak.policy import release
from loopbreak_detectors import Detection, Message

_USAGE_WAIT, _LONG_USAGE_WAIT = 2.0, 20.0
"""Seconds to wait for the usage that follows a finish reason, where our own ending depends on it."""
_LIMITED = {"event": "one event", "held": "what is held of one reply", "reply": "one reply"}


class Reading:
    """Each public method takes one input's work, adds its commands, and returns the state that follows."""

    attempt: Attempt
    response: Response

    def __init__(self, context: Context, interventions: Interventions, *, holds_answer: bool) -> None:
        self._context, self._interventions, self._answer = context, interventions, interventions.answer
        self._commands, self._limits = context.commands, context.limits
        self._holds_answer, self._longest_reply = holds_answer, context.limits.reply
        self.outlet = Outlet(context, self._answer)
        self.finishing = Finishing(context, self.outlet, interventions)
        self._earlier_length = 0
        self._spending, self._hearing = interventions.spending, interventions.hearing
        self._has_backstop = bool(context.budgets) or self._hearing.is_on

    def start(self, attempt: Attempt, response: Response) -> None:
        answer, retry = self._answer, bool(self._interventions.retries.count)
        if retry:
            self._earlier_length = self.length
            answer.begin(self._interventions.retries.ask)
            attempt.joined = False
            response.spliced = response.streamed or answer.continues
        self.attempt, self.response = self.outlet.attempt, self.outlet.response = attempt, response
        self._spending.meter.reads(attempt)
        self._hearing.begin()
        self._frame_limit = "event" if response.streamed or response.rebuilt else "held"
        self._largest_frame: int = getattr(self._limits, self._frame_limit)
        self._hold = release.hold(
            enforcing=self._context.enforcing,
            streamed=response.streamed,
            answer=self._holds_answer or answer.replaceable or self._interventions.awaits_report,
        )
        self._awaits_end_mark = False
        self._next_fit = 1
        """The length of a retry's text at which to look again at how it fits."""
        if response.rebuilt and self._context.known(self._interventions.retries.route).heartbeats:
            self._beat(b"")

    @property
    def length(self) -> int:
        """Characters that the model has produced in all attempts."""
        return self._earlier_length + self.attempt.watch.length

    def replies(self) -> list[Message]:
        """What the client has got, once the response has ended."""
        attempt, response = self.outlet.attempt, self.outlet.response
        readable = (
            attempt.finished or response.streamed or (attempt.watch.length and self._interventions.stops)
        )
        return [response.delivered(choice) for choice in attempt.watch.choices] if readable else []

    def received(self, data: bytes) -> State:
        """This runs for every token."""
        attempt = self.attempt
        if not attempt.opening:
            if data.isspace() and attempt.is_chunked and not (attempt.streamed or self.response.streamed):
                self._context.known(self._interventions.retries.route).heartbeats = True
                return self._beat(data)
            attempt.opening = data
        frames = attempt.frames
        frames += attempt.framer.feed(data)
        while frames:
            state = self._read_frame(attempt)
            if state is not READING and state is not CLOSING:
                return state
        if attempt.framer.pending:
            if attempt.framer.pending > self._largest_frame:
                return self._over_limit(self._frame_limit)
            if data.endswith(b"\n") and not self.response.spliced and attempt.framer.is_misframed():
                self._commands.append(Count("uninspected", "unreadable_reply"))
                return self.finishing.pass_unread()
        return CLOSING if attempt.finished else READING

    def ended(self) -> State:
        attempt, response = self.attempt, self.response
        attempt.body_ended = True
        whole, rest = not attempt.streamed, attempt.framer.rest()
        if whole and self._interventions.retries.has_edits and (state := self._unusable_retry(rest)):
            return state
        if rest or whole:
            attempt.frames.append(rest)
            try:
                if (state := self._read_frame(attempt)) not in (READING, CLOSING):
                    return state
            except Unreadable:
                if not whole:
                    raise
                self._commands.append(Count("uninspected", "unreadable_reply"))
                return self.finishing.give_up() if response.spliced else self.finishing.pass_unread()
        if not attempt.finished and attempt.reader.ends_with_body():
            state = self._judge_ending()
            return self.finishing.conclude() if state is CLOSING else state
        if attempt.finished:
            return self.finishing.conclude()
        if self._server_gave_up(stated=False):
            return self.finishing.intervene()
        if response.streamed:
            return self.finishing.let_go()
        cause = ProxyError(
            502, "upstream_broken", "loopbreak: the upstream's reply ended before it was complete."
        )
        return self.finishing.fail(cause)

    def tick(self) -> State:
        attempt, now = self.attempt, self._context.clock()
        if attempt.passed:
            return (
                self.finishing.let_go() if attempt.framer.pending and not self._context.budgets else CLOSING
            )
        if attempt.finished:
            return self._stop_waiting(now - attempt.finished_at)
        attempt.watch.elapsed(now - attempt.began)
        if self._find_loops():
            return self._intervene()
        if attempt.queue or self.response.spliced or self.response.rebuilt:
            self.outlet.keep_alive()
        return READING

    def broken(self, cause: ProxyError) -> State:
        """Unless the response is our own work, the client sees the same break as it would without us."""
        attempt = self.attempt
        if attempt.finished and (cause.status == 504 or not attempt.passed):
            attempt.body_ended = True
            return self.finishing.conclude()
        if cause.status == 504 or self.response.spliced or not self.response.streamed:
            if attempt.queue and attempt.joined and self._hold == "calls":
                attempt.watch.suspect = None
                self._release(attempt, attempt.queue[-1])
            return self.finishing.fail(cause)
        self._commands += [Hangup("failed"), Finish(attempt.unreleased(), whole=False)]
        return DONE

    def _beat(self, data: bytes) -> State:
        assert isinstance(self.response, WholeResponse)
        self.outlet.beats = True
        self._commands.append(self.response.heartbeat(data))
        return READING

    # One event

    def _read_frame(self, attempt: Attempt) -> State:
        if len(attempt.frames[0]) > self._largest_frame:
            return self._over_limit(self._frame_limit)
        event, queue, watch = attempt.reader.read(attempt.frames[0]), attempt.queue, attempt.watch
        attempt.queued += len(attempt.frames.popleft())
        queue.append(event)
        if attempt.finished and (event.ending or attempt.loops):
            return self._after_ending()
        if event.opaque:
            attempt.opaque = True
        if event.unread and not attempt.unread:
            attempt.unread = True
            if self.response.rebuilt:
                return self.finishing.pass_unread()
            self._commands.append(Count("uninspected", "unreadable_reply"))
        if attempt.finished:
            self._go_on()
        else:
            watch.feed(event.pieces)
        event.answer_end = watch.answer
        if event.failed:
            if servers.reports_repetition(event.raw) and self._server_gave_up(stated=True):
                return self.finishing.intervene()
            self._find_loops()
            return self.finishing.upstream_error(event)
        if event.ending:
            return self._judge_ending()
        if self._has_backstop and (spent := self._backstops(event)):
            return self.finishing.stop(spent)
        if watch.found and self._find_loops() and (state := self._intervene()) is not READING:
            return state
        if not attempt.joined and self._hold == "calls" and watch.answer >= self._next_fit:
            self._next_fit = watch.answer + watch.answer // 4 + 1
            if flaw := self._answer.try_fit(attempt.reader.reply().message):
                return self.finishing.misfit(flaw)
            self.outlet.join()
        released = self._release(attempt, event)
        if queue:
            if released or len(queue) == 1:
                self.outlet.quiet_since = self._context.clock()
            if attempt.queued > self._limits.held:
                return self._over_limit("held")
            if self._hold == "all" or not released:
                return READING
        return self._over_limit("reply") if watch.length > self._longest_reply else READING

    def _after_ending(self) -> State:
        attempt = self.attempt
        if attempt.passed:
            self.outlet.write(self.outlet.release_all())
        is_last = self._awaits_end_mark and not attempt.reader.may_go_on
        return self.finishing.conclude() if is_last or attempt.queued > self._limits.held else CLOSING

    def _stop_waiting(self, seconds: float) -> State:
        """For an upstream that is slow to send what follows its finish reason."""
        attempt, interventions = self.attempt, self._interventions
        is_ours = attempt.loops or interventions.incidents.latest or interventions.keeps
        patient = not self.response.streamed or (is_ours and self._awaits_end_mark)
        if seconds <= (_LONG_USAGE_WAIT if patient else _USAGE_WAIT):
            return CLOSING
        if self.response.streamed and not is_ours:
            return self._pass_ending()
        attempt.body_ended = True  # A read that was interrupted cannot go on.
        return self.finishing.conclude()

    def _pass_ending(self) -> State:
        """Lets the client have a healthy reply's ending, and reads on."""
        self.attempt.passed = True
        self.outlet.write(self.outlet.release_all())
        return CLOSING

    def _go_on(self) -> None:
        """What looked like the reply's ending was none."""
        attempt = self.attempt
        attempt.finished, attempt.passed, attempt.flaw = False, False, None
        for event in attempt.queue:
            event.ending = False
        attempt.watch.start_again()

    def _backstops(self, event: StreamEvent) -> Detection | None:
        """Tells the judge and the budgets of an event. Returns a budget that it has spent."""
        if self._hearing.is_on:
            self._hearing.wrote(event.pieces, self.attempt)
        charged = self._context.budgets and self._spending.meter.wrote(event.pieces)
        return self._spending.halt(under_way=True) if charged else None

    def _release(self, attempt: Attempt, newest: StreamEvent) -> bool:
        queue, suspect, released = attempt.queue, attempt.watch.suspect, False
        hold = self._hold if attempt.joined or self._hold == "all" else "answer"
        while queue and not release.waits(queue[0], hold, suspect, newest):
            self.outlet.write(self.response.release(queue[0]))
            attempt.queued -= len(queue.popleft().raw)
            released = True
        return released

    def _find_loops(self, *, ended: bool = False) -> bool:
        attempt, interventions, context = self.attempt, self._interventions, self._context
        while attempt.watch.found:
            choice = min(attempt.watch.found)
            found, reply = attempt.watch.found.pop(choice), attempt.reader.reply(choice)
            if not (loop := interventions.in_stream(found, reply)):
                continue
            loop = replace(loop, opaque=attempt.opaque or attempt.unread)
            attempt.watch.drop(choice)
            sent = self.response.sent(choice)
            sent = sent if context.enforcing else would_have_sent(loop, sent, context.profile.behaviour.hold)
            if ended and interventions.is_too_late(loop, reply, sent):
                continue
            if context.enforcing:
                attempt.loops[choice] = loop
            else:
                self.finishing.recognise()
                interventions.only_watch(loop, reply, sent, finished=ended or not attempt.streamed)
        return bool(attempt.loops)

    def _intervene(self) -> State:
        if self._context.request.choices == 1:
            return self.finishing.intervene()
        if not self.finishing.end_choices():
            return READING
        self._judge_replies()
        return self.finishing.conclude()

    def _over_limit(self, limit: str) -> State:
        attempt, response = self.attempt, self.response
        only_text = limit == "held" and not any(event.call for event in attempt.queue)
        if response.rebuilt or release.passes_unread(
            "text" if only_text else limit,
            enforcing=self._context.enforcing,
            streamed=response.streamed,
            spliced=response.spliced,
        ):
            self._commands.append(Count("uninspected", f"{limit}_limit"))
            return self.finishing.pass_unread()
        self._commands.append(Count("refused", f"{limit}_limit"))
        size = getattr(self._limits, limit)
        message = f"loopbreak: the size of {_LIMITED[limit]} is over limits.{limit} ({size})."
        return self.finishing.fail(ProxyError(502, "too_large", message))

    # The end of an attempt

    def _judge_ending(self) -> State:
        attempt, interventions = self.attempt, self._interventions
        attempt.watch.finish(whole=not attempt.streamed)
        if not self._context.known(interventions.retries.route).server.name:
            self.finishing.recognise()
        self._find_loops(ended=True)
        if self.response.rebuilt and not attempt.loops and attempt.reader.reply().server_stop == "silent":
            return self.finishing.pass_unread()  # Only the whole reply can show whether it failed.
        attempt.finished, attempt.finished_at = True, self._context.clock()
        if interventions.retries.count and not attempt.loops:
            reply = attempt.reader.reply()
            flaw = self._answer.settle(reply, complete=not (reply.truncated or reply.interrupted))
            # An image, or a provider's own call, is an answer too.
            is_answer = flaw == "no answer" and attempt.opaque and not self._answer.unfinished
            attempt.flaw = None if is_answer else flaw
        if not attempt.flaw:
            self._judge_replies()
        if interventions.stops:
            return self.finishing.conclude()  # A choice that we ended may go on for ever upstream.
        if attempt.loops or interventions.incidents.latest or self.response.rebuilt:
            return CLOSING
        self._awaits_end_mark = attempt.reader.may_go_on
        if self._context.budgets:  # A budget must have the usage before the client can come back.
            return CLOSING
        reads_on = self._awaits_end_mark and not (attempt.body_ended or interventions.keeps)
        return self._pass_ending() if reads_on else self.finishing.let_go()

    def _server_gave_up(self, *, stated: bool) -> bool:
        """Whether to act on a stream that stops short as on a loop."""
        if self._context.request.choices > 1:
            return False
        self.attempt.watch.abandoned(stated=stated)
        return self._find_loops(ended=True)

    def _unusable_retry(self, body: bytes) -> State | None:
        """For a whole reply to our edits that is an error in spite of its status, or is not the stream."""
        if error := wire.error_in(body):
            status = wire.error_status(wire.as_object(error).get("code")) or 500
            if state := self.finishing.refused(Opened(status, error=body)):
                return state
        if not self.response.streamed:
            return None
        if self._interventions.retries.count:
            return self.finishing.give_up()
        return self.finishing.fail(
            ProxyError(502, "upstream_broken", "loopbreak: the upstream sent no stream.")
        )

    def _judge_replies(self) -> None:
        attempt, held = self.attempt, self._hold in ("answer", "all") and not self._answer.draft.sent
        for choice, reply in attempt.replies().items():
            undecided = choice not in attempt.loops and choice not in self._interventions.stops
            if undecided and (loop := self._interventions.in_reply(reply, held=held)):
                attempt.loops[choice] = loop
