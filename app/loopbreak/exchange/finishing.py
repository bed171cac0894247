"""What follows an attempt: the end of the response, or another attempt."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Reply, StreamEvent
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Command, Consult, Hangup, Refer, Save
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.interventions import BY_OPERATOR, Interventions
from loopbreak.exchange.keeping import Keeping, keep_halt
from loopbreak.exchange.outlet import Outlet
from loopbreak.exchange.response import RebuiltResponse, Response, halt_error
from loopbreak.exchange.states import DONE, JUDGING, RELAYING, RETRYING, SAVING, SENDING, State
from loopbreak.journal.records import Ruling
from loopbreak.policy import rejections
from loopbreak.policy.endings import Stop
from loopbreak.policy.fit import Flaw
from loopbreak.policy.situation import SERVER_STOP, Loop
from loopbreak_detectors import Detection


class Finishing:
    """Each public method adds its commands and, unless it says otherwise, returns the state that follows."""

    def __init__(self, context: Context, outlet: Outlet, interventions: Interventions) -> None:
        self._context, self._commands, self._outlet = context, context.commands, outlet
        self._interventions, self._retries = interventions, interventions.retries
        self._meter = interventions.spending.meter
        self._looped: tuple[Attempt, Response] | None = None
        """The last attempt that looped, which a halt falls back on."""
        self._after_saving: tuple[list[Command], State] = ([], DONE)
        self._rests_on_an_edit = False
        """The reply that waits answers a request that the client's next one would not lead back to."""
        self._delivers: Reply | None = None
        """That reply, if it settles what came of the interventions before it."""

    # A reply gets through

    def let_go(self) -> State:
        """Release the whole queue as it came, and read no more."""
        outlet, attempt = self._outlet, self._outlet.attempt
        if not attempt.joined:
            self._interventions.answer.settle(attempt.reader.reply(), complete=False)
        last = attempt.body_ended or outlet.response.rebuilt
        released, unread = outlet.release_all(), attempt.unreleased()
        self._meter.passed(unread)
        commands = outlet.response.pass_on(released + unread, last=last)
        if outlet.response.rebuilt:
            self._commands.append(Hangup("complete"))
        then = self._save_then if self._interventions.keeps else outlet.issue
        return then(commands, DONE if last else RELAYING)

    def pass_unread(self) -> State:
        """A stream that the client did not ask for cannot be passed on, so that attempt is made again."""
        attempt, response = self._outlet.attempt, self._outlet.response
        if response.rebuilt and attempt.opaque:
            words = "loopbreak: the upstream's reply is unreadable, and a retry could repeat its actions."
            return self.fail(ProxyError(502, "upstream_broken", words))
        if response.rebuilt:
            self._retries.stop_streaming()
            self._commands += [Hangup("abandoned"), self._retries.send()]
            return SENDING
        last = attempt.body_ended
        return self._outlet.issue(
            response.pass_on(attempt.unreleased(), last=last), DONE if last else RELAYING
        )

    def conclude(self) -> State:
        """The attempt is complete, and the response's ending is ours to write."""
        outlet, attempt = self._outlet, self._outlet.attempt
        if referral := self._interventions.hearing.waiting:
            self._commands.append(Refer(referral))
            return JUDGING
        if attempt.loops and self._context.request.choices == 1:
            return self.intervene()
        if attempt.flaw:
            return self.misfit(attempt.flaw)
        if self._interventions.awaits_report:
            return self.give_up(self._interventions.answer.own_text(attempt.reader.reply()))
        self.end_choices()
        if not self._interventions.incidents.latest:
            return self.let_go()
        self._meter.end_attempt()
        self._delivers = next(iter(attempt.replies().values()))
        outlet.join()
        commands = outlet.response.close(attempt.queue, self._closing())
        self._commands.append(self._hangup("complete") if self._interventions.stops else Hangup("complete"))
        return self._save_then(commands, DONE)

    def judged(self, ruling: Ruling) -> State:
        attempt = self._outlet.attempt
        loop = self._interventions.judged(ruling, attempt.reader.reply())
        attempt.loops = {0: loop} if loop else {}
        return self.conclude()

    def saved(self, *, written: bool) -> State:
        if written or not self._rests_on_an_edit:
            if self._delivers:
                self._interventions.delivered(self._delivers)
            return self._outlet.issue(*self._after_saving)
        words = "loopbreak: a loop was mended, but the store failed before that was written. Try again."
        cause = ProxyError(503, "store_unavailable", words, headers=[(b"retry-after", b"1")])
        self._commands += [Hangup("failed"), *self._outlet.response.fail(cause, self._closing().info)]
        return DONE

    # A reply does not

    def intervene(self) -> State:
        attempt, response = self._outlet.attempt, self._outlet.response
        loop, reply = attempt.loops.popitem()[1], attempt.reader.reply()
        self._looped = attempt, response
        self._meter.end_attempt(cut_short=loop.detection.rule != SERVER_STOP and not attempt.has_arrived())
        self._commands.append(self._hangup())
        calls = self._interventions.whole_calls(loop, reply)
        calls = calls if not response.streamed or attempt.can_part(calls) else 0
        loop = replace(loop, opaque=self._is_opaque(), whole_calls=calls)
        if response.streamed and loop.cut and (calls or loop.opaque):
            self._release_before(loop, reply)
        stop = self._interventions.act(loop, reply, 0, response.sent())
        self._cut()
        if stop:
            return self._halt(stop)
        self._commands.append(Consult(loop.detection, for_retry=True))
        return RETRYING

    def end_choices(self) -> bool:
        """Hanging up would end every choice, so a looping one is only dropped. True if none is left open."""
        attempt, response, none_left = self._outlet.attempt, self._outlet.response, False
        for choice in sorted(attempt.loops):
            loop, reply = attempt.loops.pop(choice), attempt.reader.reply(choice)
            stop = self._interventions.act(loop, reply, choice, response.sent(choice))
            assert stop
            self._outlet.write(response.cut(choice) + response.end_choice(choice, stop))
            none_left = attempt.reader.drop(choice)
        return none_left

    def misfit(self, flaw: Flaw) -> State:
        """A retry did not loop, and did not mend the answer either."""
        self._meter.end_attempt()
        self._commands.append(self._hangup())
        stop = self._interventions.misfit(flaw, self._outlet.response.sent(), opaque=self._is_opaque())
        self._cut()
        if stop:
            return self._halt(stop)
        self._commands.append(self._retries.send())
        return SENDING

    def give_up(self, report: str | None = None) -> State:
        """A retry has no reply that we can use, or only the `report` that it was asked for."""
        response = self._outlet.response
        self._meter.end_attempt()
        self._commands.append(Hangup("refused" if report is None else "complete"))
        stop = self._interventions.give_up(response.sent(), report or "")
        self._outlet.write(response.cut())
        return self._halt(stop)

    def upstream_error(self, event: StreamEvent) -> State:
        """An error inside the upstream's stream."""
        response = self._outlet.response
        if self._retries.has_edits or response.rebuilt:
            status, error = self._context.request.error_of(event.raw)
            if state := self.refused(Opened(status, error=wire.dumps(error))):
                return state
        if self._interventions.can_do_without_retry:
            return self.give_up()
        if not isinstance(response, RebuiltResponse):
            return self.let_go()
        self._commands += [Hangup("failed"), *response.error(event)]
        return DONE

    def refused(self, refusal: Opened) -> State | None:
        """An error inside a 200, to a request that we changed. None if the client is to have it."""
        if self._outlet.attempt.watch.length or self._outlet.attempt.opaque:
            return None  # The request was taken, and the upstream failed later.
        self._meter.refused()
        if self._retries.amend(refusal):
            self._commands.append(Hangup("refused"))
            self._cut()
            self._commands.append(self._retries.send())
            return SENDING
        return (
            self.give_up()
            if self._retries.count and rejections.is_about_the_request(refusal.status)
            else None
        )

    def fail(self, cause: ProxyError) -> State:
        """End with an error. Calls in the queue are incomplete, and are dropped."""
        if self._interventions.can_do_without_retry and cause.code != "internal_error":
            return self.give_up()
        info = self._closing().info | {"code": cause.code} if self._interventions.incidents.latest else None
        self._commands += [Hangup("failed"), *self._outlet.response.fail(cause, info)]
        return DONE

    def stop(self, found: Detection) -> State:
        """The operator or a budget ends a reply that is under way."""
        outlet, response, attempt = self._outlet, self._outlet.response, self._outlet.attempt
        self._meter.end_attempt()
        self._commands.append(self._hangup())
        choices = [each for each in attempt.watch.choices if each not in self._interventions.stops] or [0]
        # What a budget has paid for is delivered, even if it was still held.
        paid = found is not BY_OPERATOR and not self._retries.count
        written = {each: attempt.reader.reply(each).message for each in choices}
        given = written if paid else {each: response.so_far(each) for each in choices}
        *others, (last, stop) = self._interventions.stopped(found, given, written[choices[0]]).items()
        for choice, other in others:
            outlet.write(response.cut(choice) + response.end_choice(choice, other))
        if stop.error and response.so_far(last).calls:  # Closing half a call could make an agent run it.
            commands = response.fail(cause := halt_error(stop, self._closing().info), cause.info)
        else:
            outlet.write(response.cut(last))
            commands = response.end(stop, self._closing(), last)
        self._keep_halt(stop)
        return outlet.issue(commands, DONE) if found is BY_OPERATOR else self._save_then(commands, DONE)

    def recognise(self) -> None:
        """Notes which server this is, if the attempt shows it."""
        known = self._context.known(self._retries.route)
        known.server = self._outlet.attempt.server() or known.server

    def _hangup(self, how: str = "cut") -> Hangup:
        self.recognise()
        return Hangup(how, self._context.server(self._retries.route))

    def _cut(self) -> None:
        """A client that has part of the answer gets the rest of its good text, which a retry is shown."""
        outlet, answer = self._outlet, self._interventions.answer
        outlet.write(outlet.response.cut(continued=answer.draft.sent and answer.unfinished))
        if answer.draft.sent and not self._interventions.stops:
            outlet.write(outlet.response.extend(answer.draft.text))
        outlet.quiet_since = self._context.clock()

    def _halt(self, stop: Stop) -> State:
        assert self._looped
        self._outlet.attempt, self._outlet.response = self._looped
        self._keep_halt(stop)
        return self._save_then(self._outlet.response.end(stop, self._closing()), DONE)

    def _keep_halt(self, stop: Stop) -> None:
        assert self._interventions.incidents.latest
        keep_halt(self._context, stop, self._interventions.incidents.latest)

    def _is_opaque(self) -> bool:
        """A call that the client already has cannot be taken back either."""
        attempt = self._outlet.attempt
        return attempt.opaque or attempt.unread or bool(self._outlet.response.so_far().calls)

    def _release_before(self, loop: Loop, reply: Reply) -> None:
        """No retry follows, so the client gets what was held from before the loop, as it came."""
        outlet, attempt = self._outlet, self._outlet.attempt
        if not attempt.joined:
            self._interventions.answer.settle(reply, complete=False)
        attempt.drop_loop(len(loop.trim(reply.message).text), loop.whole_calls)
        outlet.write(outlet.release_all())

    def _save_then(self, commands: list[Command], state: State) -> State:
        """The client may come back with this reply at once, so its edits are written first."""
        keeping = Keeping(self._context, self._interventions, self._outlet.attempt, self._outlet.response)
        self._after_saving = commands, state
        self._commands.append(save := self._context.guarded("journal", keeping.save, Save()))
        mended = bool(self._retries.count) and not self._interventions.stops
        self._rests_on_an_edit = mended and (bool(save.chain) or any(each.edits for _, each in save.entries))
        return SAVING

    def _closing(self) -> Closing:
        incidents = self._interventions.incidents
        assert incidents.latest
        return self._meter.closing(incidents.latest, self._retries.changed() | incidents.figures)
