"""What follows an attempt: the end of the response, or another attempt."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, StreamEvent
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Command, Consult, Hangup, Refer, Save
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.interventions import BY_OPERATOR, Interventions
from loopbreak.exchange.keeping import Keeping
from loopbreak.exchange.outlet import Outlet
from loopbreak.exchange.refusal import Refusal
from loopbreak.exchange.response import RebuiltResponse, Response
from loopbreak.exchange.setup import Setup
from loopbreak.exchange.states import DONE, JUDGING, RELAYING, RETRYING, SAVING, SENDING, State
from loopbreak.journal.records import Ruling
from loopbreak.policy import rejections
from loopbreak.policy.endings import Stop
from loopbreak.policy.fit import Flaw
from loopbreak.policy.situation import SERVER_STOP
from loopbreak_detectors import Detection


class Finishing:
    """Each public method adds its commands and, unless it says otherwise, returns the state that follows."""

    def __init__(self, setup: Setup, outlet: Outlet, interventions: Interventions) -> None:
        self._setup, self._commands, self._outlet = setup, setup.commands, outlet
        self._interventions, self._retries = interventions, interventions.retries
        self._meter = interventions.spending.meter
        self._looped: tuple[Attempt, Response] | None = None
        """The last attempt that looped, which a halt falls back on."""
        self._after_saving: tuple[list[Command], State] = ([], DONE)
        self._rests_on_an_edit = False
        """The reply that waits answers a request that the client's next one would not lead back to."""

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
        if attempt.loops and self._setup.request.choices == 1:
            return self.intervene()
        if attempt.flaw:
            return self.misfit(attempt.flaw)
        self.end_choices()
        if not self._interventions.incidents.latest:
            return self.let_go()
        self._meter.end_attempt()
        self._interventions.delivered(next(iter(attempt.replies().values())))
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
            return self._outlet.issue(*self._after_saving)
        words = "loopbreak: a loop was mended, but the store failed before that was written. Try again."
        cause = Refusal(503, "store_unavailable", words, headers=[(b"retry-after", b"1")])
        self._commands += [Hangup("failed"), *self._outlet.response.fail(cause, self._closing().info)]
        return DONE

    # A reply does not

    def intervene(self) -> State:
        outlet, attempt, response = self._outlet, self._outlet.attempt, self._outlet.response
        loop = attempt.loops.popitem()[1]
        self._looped = attempt, response
        self._meter.end_attempt(cut_short=loop.detection.rule != SERVER_STOP and not attempt.has_arrived())
        hangup = self._hangup()
        stop = self._interventions.act(
            loop, attempt.reader.reply(), 0, response.sent(), finished=attempt.finished
        )
        if stop and stop.said.calls:
            outlet.write(outlet.release_all())
        self._commands.append(hangup)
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
            stop = self._interventions.act(
                loop, reply, choice, response.sent(choice), finished=attempt.finished
            )
            assert stop
            self._outlet.write(response.cut(choice) + response.end_choice(choice, stop))
            none_left = attempt.reader.drop(choice)
        return none_left

    def misfit(self, flaw: Flaw) -> State:
        """A retry did not loop, and did not mend the answer either."""
        self._meter.end_attempt()
        self._commands.append(self._hangup())
        stop = self._interventions.misfit(flaw, self._outlet.response.sent())
        self._cut()
        if stop:
            return self._halt(stop)
        self._commands.append(self._retries.send())
        return SENDING

    def give_up(self) -> State:
        """A retry has no reply that we can use."""
        response = self._outlet.response
        self._meter.end_attempt()
        self._commands.append(Hangup("refused"))
        stop = self._interventions.give_up(response.sent())
        self._outlet.write(response.cut())
        return self._halt(stop)

    def upstream_error(self, event: StreamEvent) -> State:
        """An error inside the upstream's stream."""
        response = self._outlet.response
        if self._retries.has_edits or response.rebuilt:
            status, error = self._setup.request.error_of(event.raw)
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
        if self._outlet.attempt.watch.length:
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

    def fail(self, cause: Refusal) -> State:
        """End with an error. Calls in the queue are incomplete, and are dropped."""
        if self._interventions.can_do_without_retry and cause.code != "internal_error":
            return self.give_up()
        info = self._closing().info if self._interventions.incidents.latest else None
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
        outlet.write(response.cut(last))
        commands = response.end(stop, self._closing(), last)
        return outlet.issue(commands, DONE) if found is BY_OPERATOR else self._save_then(commands, DONE)

    def recognise(self) -> None:
        """Notes which server this is, if the attempt shows it."""
        known = self._setup.known(self._retries.route)
        known.server = self._outlet.attempt.server() or known.server

    def _hangup(self, how: str = "cut") -> Hangup:
        self.recognise()
        return Hangup(how, self._setup.server(self._retries.route))

    def _cut(self) -> None:
        """A client that has part of the answer gets the rest of its good text, which a retry is shown."""
        outlet, answer = self._outlet, self._interventions.answer
        outlet.write(outlet.response.cut(continued=answer.draft.sent and answer.unfinished))
        if answer.draft.sent and not self._interventions.stops:
            outlet.write(outlet.response.extend(answer.draft.text))
        outlet.quiet_since = self._setup.clock()

    def _halt(self, stop: Stop) -> State:
        assert self._looped
        self._outlet.attempt, self._outlet.response = self._looped
        return self._save_then(self._outlet.response.end(stop, self._closing()), DONE)

    def _save_then(self, commands: list[Command], state: State) -> State:
        """The client may come back with this reply at once, so its edits are written first."""
        keeping = Keeping(self._setup, self._interventions, self._outlet.attempt, self._outlet.response)
        self._after_saving = commands, state
        self._commands.append(save := self._setup.guarded("journal", keeping.save, Save()))
        mended = bool(self._retries.count) and not self._interventions.stops
        self._rests_on_an_edit = mended and (bool(save.chain) or any(each.edits for _, each in save.entries))
        return SAVING

    def _closing(self) -> Closing:
        incidents = self._interventions.incidents
        assert incidents.latest
        return self._meter.closing(incidents.latest, self._retries.changed() | incidents.figures)
