"""One client request, from the verdict on its history to the end of its response, retries included."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from loopbreak.dialects.base import Closing, Json, Usage
from loopbreak.dialects.framer import WholeFramer
from loopbreak.dialects.whole_reader import WholeReader
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import (
    Claim,
    Command,
    Consult,
    Count,
    Faulted,
    Finish,
    Hangup,
    Refuse,
    Respond,
    Send,
    Write,
)
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError, final_error
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.inputs import (
    Advised,
    Begin,
    Claimed,
    Closed,
    Ended,
    Failed,
    Input,
    Judged,
    JudgedMeanwhile,
    Opened,
    Received,
    Saved,
    Stopped,
    Tick,
)
from loopbreak.exchange.interventions import BY_OPERATOR, Interventions
from loopbreak.exchange.keeping import keep_halt
from loopbreak.exchange.reading import Reading
from loopbreak.exchange.response import (
    RebuiltResponse,
    StreamedResponse,
    WholeResponse,
    halt_error,
    own_reply,
    whole_body,
)
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.review import Review
from loopbreak.exchange.states import (
    ADVISING,
    CLOSING,
    DONE,
    MOVES,
    NEW,
    NOTING,
    READING,
    RELAYING,
    SENDING,
    IllegalMove,
    State,
)
from loopbreak.policy import rejections, release
from loopbreak.policy.endings import ERRORS, ErrorCode
from loopbreak.policy.history import Verdict
from loopbreak_detectors import Detection, Message

_STATES = {"loop_detected": "halted", "budget_exceeded": "budget_spent", "stopped_by_operator": "stopped"}


class Exchange:
    """Does no I/O: `handle` takes what happened and returns what is to be done. See `states.MOVES`."""

    def __init__(self, context: Context) -> None:
        self.state = NEW
        self._context, self._commands = context, context.commands
        self._watched = context.makes_reply
        self._review, self._retries, self._incidents = (
            Review(context),
            Retries(context, may_stream=self._watched),
            Incidents(context),
        )
        self._interventions = Interventions(context, self._review, self._retries, self._incidents)
        self._spending, self._hearing = self._interventions.spending, self._interventions.hearing
        self._meter = self._spending.meter
        self._verdicts: Sequence[Verdict] = ()
        self._claim: Claim | None = None
        self._holds_answer = False
        self._reading: Reading | None = None
        """None until a reply is read, and for a response that is relayed from its start."""

    def length(self) -> int:
        """Characters that the model has produced so far."""
        return self._reading.length if self._reading else 0

    def written(self) -> Message:
        """The current attempt's reply so far."""
        attempt = self._reading.attempt if self._reading else None
        if not (attempt and attempt.watch.length):
            return Message("assistant")
        return attempt.reader.reply(attempt.watch.choices[0]).message

    def unfinished_event(self) -> int:
        """Bytes of a stream that wait for the end of their frame."""
        reading = self._reading
        return reading.attempt.framer.pending if reading and reading.attempt.streamed else 0

    def unread(self) -> int:
        """Bytes that wait for the end of their frame, which for a whole reply is all of them."""
        reading = self._reading
        if reading is None:
            return 0
        return reading.attempt.framer.pending + (reading.attempt.queued if reading.response.rebuilt else 0)

    def handle(self, happened: Input) -> list[Command]:
        kind = type(happened)
        allowed = MOVES[self.state].get(kind)
        if allowed is not None:
            try:
                state = self._HANDLERS[kind](self, happened)
            except Exception as error:
                state = self._fail_open(error)
            else:
                if state not in allowed:
                    fault = IllegalMove(f"{kind.__name__} led from {self.state} to {state}")
                    self._commands.insert(0, Faulted("request", fault))
            if (state is not self.state or state is SENDING) and self._watched:
                self._spending.moved_to(state, self._retries.body, self._delivered)
            self.state = state
        elif kind is Closed:
            self._context.guarded("budget", self._meter.close, None)
            self._incidents.resolve("unknown")
            self.state = DONE
        elif kind not in (Tick, Stopped, JudgedMeanwhile):
            raise IllegalMove(f"{kind.__name__} came in the state {self.state}")
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def _delivered(self) -> Sequence[Message]:
        return self._reading.replies() if self._reading else ()

    # Before the first attempt

    def _begin(self, _: Begin) -> State:
        if not self._watched:
            return self._send()
        if spent := self._spending.halt(under_way=False):
            return self._halt_for_budget(spent)
        if halt := self._review.standing_halt():
            info = {"rule": halt.rule, "action": "halt", "event_id": halt.event}
            return self._refuse_again(halt.code, halt.reason, info)
        if self._review.takes_a_note:
            self._verdicts = [
                *self._review.of_history(),
                *filter(None, [self._hearing.note(), self._spending.note()]),
            ]
        advice = next((each for each in self._verdicts if each.action == "advise"), None)
        if advice and self._context.enforcing:
            self._commands.append(Consult(advice.detection))
            return ADVISING
        return self._note(()) if self._verdicts else self._send_first()

    def _advised(self, advice: Advised) -> State:
        if self.state is ADVISING:
            return self._note(advice.paragraphs)
        if not advice.can_edit:
            assert self._reading
            self._interventions.forgo_retry()
            return self._reading.finishing.give_up()
        self._interventions.retry(advice.paragraphs)
        return self._send()

    def _note(self, advice: Sequence[str]) -> State:
        self._claim = self._interventions.claim(self._verdicts, advice)
        self._commands.append(self._claim)
        return NOTING

    def _claimed(self, claimed: Claimed) -> State:
        assert self._claim
        if claimed.entry is None:
            self._context.can_edit = False
        else:
            self._interventions.adopt(claimed.entry, self._claim)
        return self._send_first()

    def _send_first(self) -> State:
        context = self._context
        # Other requests may have spent the rest while this one waited.
        if self.state is NOTING and (spent := self._spending.halt(under_way=False)):
            return self._halt_for_budget(spent)
        self._retries.route = context.history.route(context.clock()) if context.enforcing else None
        self._holds_answer = (
            self._review.judges_text(self._verdicts)
            or self._hearing.judges_text()
            or release.holds_answer(context.profile.behaviour, context.history, context.clock())
        )
        self._hearing.refer_turns()
        return self._send()

    def _send(self) -> State:
        self._commands.append(self._retries.send())
        return SENDING

    # The upstream's response

    def _opened(self, opened: Opened) -> State:
        status, retries = opened.status, self._retries
        if status >= 300:
            self._meter.refused()
        if status >= 400 and retries.amend(opened):
            return self._send()
        if status >= 400 and (own := retries.masked_error(opened)):
            self._commands += [Hangup("refused"), *whole_body(own.status, own.headers, own.error)]
            return DONE
        if status < 400 and (retraction := retries.accepted()):
            warning = "the upstream refused a request with our edits, and took it without them"
            self._commands += [Count("retractions", warning=warning), retraction]
        if self._watched and status == 200 and not opened.header(b"content-encoding"):
            return self._read(opened)
        streaming = self._streaming()
        if self._reading and retries.count:
            # One that we cannot read cannot be passed on as part of a response.
            part = status < 400 and (bool(streaming) or retries.ask.method in ("continue", "prefill"))
            if part or rejections.is_about_the_request(status) or self._interventions.can_do_without_retry:
                return self._reading.finishing.give_up()
        if streaming:
            message = f"loopbreak: a loop was cut, and the upstream answered the retry with status {status}."
            return self._failed(Failed(ProxyError(status, "retry_failed", message)), may_resend=False)
        if self._watched and status == 200:
            self._commands.append(Count("uninspected", "unreadable_reply"))
        self._reading = None
        self._commands += [Respond(status, opened.headers), Write(opened.error)]
        return RELAYING

    def _read(self, opened: Opened) -> State:
        context, request, earlier = self._context, self._context.request, self._reading
        reading = earlier or Reading(context, self._interventions, holds_answer=self._holds_answer)
        suspects = release.holds_suspects(context.profile.behaviour, request)
        kind = opened.header(b"content-type") if opened.true_type is None else opened.true_type
        framer = request.framer(kind, asked=request.stream or self._retries.streams)
        if earlier and earlier.response.streamed:
            attempt = Attempt(context, framer or WholeFramer(), request.reader(), opened, suspects=suspects)
            reading.start(attempt, earlier.response)
        elif framer and self._retries.streams:
            attempt = Attempt(context, framer, request.reader(), opened)
            reading.start(attempt, RebuiltResponse(opened, attempt, request))
        elif framer and not earlier:
            attempt = Attempt(context, framer, request.reader(), opened, suspects=suspects)
            reading.start(attempt, StreamedResponse(request.writer()))
            self._commands.append(StreamedResponse.head(opened))
        else:
            attempt = Attempt(context, WholeFramer(), WholeReader(request), opened)
            reading.start(attempt, WholeResponse(opened, attempt))
        self._reading = reading
        return READING

    def _received(self, received: Received) -> State:
        if self.state is RELAYING or self._reading is None:
            self._meter.passed(received.data)
            self._commands.append(Write(received.data))
            return RELAYING
        return self._reading.received(received.data)

    def _ended(self, _: Ended) -> State:
        if self.state is RELAYING or self._reading is None:
            self._commands.append(Finish())
            return DONE
        return self._reading.ended()

    def _failed(self, failed: Failed, *, may_resend: bool = True) -> State:
        cause, streaming = failed.cause, self._streaming()
        if self.state is SENDING and may_resend and cause.status != 504:
            self._meter.refused()
        if self.state is SENDING and may_resend and self._retries.resends_after(cause):
            return self._send()
        reading = self._reading
        spared = self.state is CLOSING or self._interventions.can_do_without_retry
        if not streaming and self.state is not RELAYING and not spared:
            return self._refuse(cause)
        self._commands.append(Count("upstream_errors", cause.code, cause.reason))
        if self.state is RELAYING:
            return self._break_off(cause, explain=cause.status == 504)
        assert reading
        return reading.finishing.fail(cause) if self.state is SENDING else reading.broken(cause)

    def _saved(self, saved: Saved) -> State:
        assert self._reading
        return self._reading.finishing.saved(written=saved.written)

    def _judged(self, judged: Judged) -> State:
        assert self._reading
        return self._reading.finishing.judged(judged.ruling)

    # Interruptions

    def _judged_meanwhile(self, judged: JudgedMeanwhile) -> State:
        """The cut comes with the next event or tick."""
        assert self._reading
        self._hearing.heard_meanwhile(judged.referral, judged.ruling, self._reading.attempt)
        return READING

    def _halt_for_budget(self, spent: Detection) -> State:
        reading = self._reading
        if reading and (
            reading.response.streamed
            or (self.state is READING and reading.response.rebuilt and reading.attempt.watch.length)
        ):
            return reading.finishing.stop(spent)
        if self._spending.reported:
            return self._stop_before_reply(spent)
        reason = self._context.profile.templates.fill(spent.message, spent.values)
        info = {"rule": spent.rule, "action": "halt", "budget": dict(spent.details)}
        return self._refuse_again("budget_exceeded", reason, info)

    def _stop_before_reply(self, found: Detection) -> State:
        """A budget or the operator ends a request whose client has had nothing yet."""
        context, request, nothing = self._context, self._context.request, Message("assistant")
        stop = self._interventions.stopped(found, {0: nothing}, self.written())[0]
        latest = self._incidents.latest
        assert latest
        closing = self._meter.closing(latest, self._incidents.figures)
        # The upstream would not know the id of a normal reply of ours, if a later request named it.
        if not stop.error and (
            found is BY_OPERATOR or not stop.text or request.linkable or request.choices > 1
        ):
            code: ErrorCode = "stopped_by_operator" if found is BY_OPERATOR else "budget_exceeded"
            return self._refuse(halt_error(self._interventions.refusing(code, stop.text), closing.info))
        self._commands.append(Hangup("abandoned"))
        keep_halt(context, stop, latest)
        self._commands += own_reply(request, stop, closing)
        return DONE

    def _refuse_again(self, code: ErrorCode, reason: str, info: Json) -> State:
        """After an HTTP error, Claude Code tries again with features off, and Codex shows raw JSON."""
        context, stop = self._context, self._interventions.refusing(code, reason)
        context.info.state = _STATES[code]
        if (
            not (context.request.stream and context.request.refuses_in_stream)
            or context.profile.behaviour.halt == "stop"
        ):
            return self._refuse(halt_error(stop, info))
        ending = own_reply(context.request, stop, Closing(info, Usage()))
        self._commands += [Hangup("abandoned"), Count("refused", code), *ending]
        return DONE

    def _tick(self, _: Tick) -> State:
        if self._context.budgets and self.state in (SENDING, READING):
            self._meter.post()
            if spent := self._spending.halt(under_way=True):
                return self._halt_for_budget(spent)
        if self._reading:
            if self.state in (READING, CLOSING):
                return self._reading.tick()
            self._reading.outlet.keep_alive()
        return self.state

    def _stopped(self, _: Stopped) -> State:
        cause = final_error("stopped_by_operator", ERRORS["stopped_by_operator"])
        streaming = self._streaming()
        if streaming and (
            streaming.attempt.passed or (self.state is RELAYING and streaming.attempt.finished)
        ):
            return self._break_off(cause, explain=True)  # The client has its reply, so nothing is stopped.
        if self.state is not RELAYING:
            return (
                streaming.finishing.stop(BY_OPERATOR) if streaming else self._stop_before_reply(BY_OPERATOR)
            )
        self._interventions.report_stop(BY_OPERATOR, self.written())
        return self._break_off(cause, explain=True)

    def _break_off(self, cause: ProxyError, *, explain: bool) -> State:
        """End a response that passes unread: with an error event where we know it for a stream of events."""
        streaming = self._streaming()
        if not streaming or not (explain or streaming.response.spliced):
            self._commands += [Hangup("failed"), Finish(whole=False)]
        elif streaming.attempt.finished:
            self._commands += [Hangup("complete"), Finish()]
        else:
            self._commands.append(
                Write(streaming.response.frame_end)
            )  # The bytes may have stopped inside one.
            return streaming.finishing.fail(cause)
        return DONE

    def _refuse(self, refusal: ProxyError) -> State:
        self._commands += [Hangup("abandoned"), Refuse(refusal)]
        return DONE

    def _streaming(self) -> Reading | None:
        """The reading of a response whose head the client has."""
        return self._reading if self._reading and self._reading.response.streamed else None

    def _fail_open(self, error: Exception) -> State:
        """Our own code raised, and the traffic still flows."""
        reading = self._reading
        if reading is None and (self.state is RELAYING or not self._watched):
            raise error
        self._commands.append(
            Faulted("request" if not reading else "stream" if self._streaming() else "reply", error)
        )
        if reading is None:
            self._watched, self._retries = False, Retries(self._context, may_stream=False)
            self._commands.append(Send(None))
            return SENDING
        if reading.response.spliced:
            return reading.finishing.fail(
                ProxyError(502, "internal_error", "loopbreak failed while it continued this response.")
            )
        return reading.finishing.pass_unread()

    _HANDLERS: ClassVar[Mapping[type[Input], Callable[[Exchange, Any], State]]] = {
        Begin: _begin,
        Advised: _advised,
        Claimed: _claimed,
        Opened: _opened,
        Received: _received,
        Ended: _ended,
        Failed: _failed,
        Saved: _saved,
        Judged: _judged,
        JudgedMeanwhile: _judged_meanwhile,
        Tick: _tick,
        Stopped: _stopped,
    }
