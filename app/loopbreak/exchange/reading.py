"""The way of a reply: read each event, queue it, release what the policy allows, and end the response."""

from __future__ import annotations

from loopbreak.dialects.base import Closing, Unreadable
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Command, Consult, Count, Finish, Hangup, Save, Write
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.interventions import Interventions
from loopbreak.exchange.refusal import Refusal
from loopbreak.exchange.response import Response, StreamedResponse
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.setup import Setup
from loopbreak.exchange.states import CLOSING, DONE, READING, RELAYING, RETRYING, SAVING, State
from loopbreak.exchange.usage import Costs
from loopbreak.policy import decide, release
from loopbreak.policy.decide import Stop
from loopbreak_detectors import Message

_USAGE_WAIT = 2.0
"""Seconds to wait for the usage that follows a finish reason, where our own ending depends on it."""
_LIMITED = {"event": "one event", "held": "the tool calls of one reply", "reply": "one reply"}


class Reading:
    """Each public method takes one input's work, adds its commands, and returns the state that follows."""

    attempt: Attempt
    response: Response

    def __init__(
        self,
        setup: Setup,
        interventions: Interventions,
        retries: Retries,
        incidents: Incidents,
        *,
        judges_text: bool,
    ) -> None:
        self._setup, self._interventions, self._retries, self._incidents = (
            setup,
            interventions,
            retries,
            incidents,
        )
        self._commands, self._limits = setup.commands, setup.limits
        self._judges_text, self._longest_reply = judges_text, setup.limits.reply
        self._hold = release.hold(enforcing=setup.enforcing, judges_text=judges_text)
        self._costs = Costs(setup.history.messages)
        self._earlier_length = 0
        self._quiet_since = 0.0
        """When the client last got something, noted only once it is kept waiting."""
        self._after_saving: tuple[list[Command], State] = ([], DONE)

    def start(self, attempt: Attempt, response: Response) -> None:
        if self._retries.count:
            self._earlier_length = self.length
        self.attempt, self.response = attempt, response
        self._frame_limit = "event" if response.streamed else "held"
        self._largest_frame: int = getattr(self._limits, self._frame_limit)

    @property
    def length(self) -> int:
        """Characters that the model has produced in all attempts."""
        return self._earlier_length + self.attempt.watch.length

    def received(self, data: bytes) -> State:
        """This runs for every token."""
        attempt = self.attempt
        frames = attempt.frames
        frames += attempt.framer.feed(data)
        while frames:
            state = self._read_frame(attempt)
            if state is not READING and state is not CLOSING:
                return state
        if attempt.framer.pending > self._largest_frame:
            return self._over_limit(self._frame_limit)
        return CLOSING if attempt.finished else READING

    def ended(self) -> State:
        attempt = self.attempt
        attempt.body_ended = True
        if (rest := attempt.framer.rest()) or not self.response.streamed:
            attempt.frames.append(rest)
            try:
                if (state := self._read_frame(attempt)) not in (READING, CLOSING):
                    return state
            except Unreadable:
                if self.response.streamed:
                    raise
                self._commands.append(Count("uninspected", "unreadable_reply"))
                return self.pass_unread()
        return self._conclude() if attempt.finished else self._let_go()

    def tick(self) -> State:
        attempt, now = self.attempt, self._setup.clock()
        if attempt.finished:
            return self._conclude() if now - self._quiet_since > _USAGE_WAIT else CLOSING
        attempt.watch.elapsed(now - attempt.began)
        if self._find_loops():
            return self._intervene()
        if attempt.queue:
            self.keep_alive()
        return READING

    def keep_alive(self) -> None:
        now = self._setup.clock()
        if isinstance(self.response, StreamedResponse) and now - self._quiet_since >= self._setup.keepalive:
            self._quiet_since = now
            self._write(self.response.writer.keepalive())

    def broken(self, cause: Refusal) -> State:
        """Unless the response is our own work, the client sees the same break as it would without us."""
        if self.attempt.finished:
            return self._conclude()
        if cause.status == 504 or self.response.spliced or not self.response.streamed:
            return self.fail(cause)
        self._commands += [Hangup("failed"), Finish(self.attempt.unreleased(), whole=False)]
        return DONE

    def fail(self, cause: Refusal) -> State:
        """End with an error. Calls in the queue are incomplete, and are dropped."""
        info = self._closing().info if self._incidents.latest else None
        self._commands += [Hangup("failed"), *self.response.fail(cause, info)]
        return DONE

    def give_up(self) -> State:
        self._commands.append(Hangup("refused"))
        return self._save_then(self.response.end(self._interventions.give_up(), self._closing()), DONE)

    def stop(self, text: str, *, generating: bool) -> State:
        """The operator's stop of a streamed response."""
        self._interventions.stopped_by_operator()
        if generating:
            self._charge()
        json_mode, response = self._setup.request.json_mode, self.response
        self._commands.append(Hangup())
        for choice in self.attempt.watch.choices:
            if choice not in self._interventions.stops:
                self._write(response.cut("" if json_mode else text, choice))
        stop = Stop(Message("assistant"), ending="length" if json_mode else "stop")
        self._commands += response.end(stop, self._closing())
        return DONE

    def saved(self) -> State:
        return self._issue(*self._after_saving)

    def pass_unread(self) -> State:
        last = self.attempt.body_ended
        return self._issue(
            self.response.pass_on(self.attempt.unreleased(), last=last), DONE if last else RELAYING
        )

    # One event

    def _read_frame(self, attempt: Attempt) -> State:
        if len(attempt.frames[0]) > self._largest_frame:
            return self._over_limit(self._frame_limit)
        event, queue, watch = attempt.reader.read(attempt.frames[0]), attempt.queue, attempt.watch
        attempt.queued += len(attempt.frames.popleft())
        queue.append(event)
        if attempt.finished:
            return self._conclude() if attempt.queued > self._limits.held else CLOSING
        watch.feed(event.pieces)
        if event.failed:
            self._find_loops()
            return self._let_go()
        if event.ending:
            return self._judge_ending()
        while queue and not release.waits(queue[0], self._hold):
            self._write(self.response.release(queue[0]))
            attempt.queued -= len(queue.popleft().raw)
        if watch.found and self._find_loops():
            return self._intervene()
        if queue:
            if len(queue) == 1:
                self._quiet_since = self._setup.clock()
            return self._over_limit("held") if attempt.queued > self._limits.held else READING
        return self._over_limit("reply") if watch.length > self._longest_reply else READING

    def _release_all(self) -> bytes:
        released = b"".join(map(self.response.release, self.attempt.queue))
        self.attempt.clear_queue()
        return released

    def _write(self, data: bytes) -> None:
        """Events that came together go out together."""
        commands = self._commands
        if commands and type(last := commands[-1]) is Write:
            commands[-1] = Write(last.data + data)
        elif data:
            commands.append(Write(data))

    def _issue(self, commands: list[Command], state: State) -> State:
        for command in commands:
            self._write(command.data) if type(command) is Write else self._commands.append(command)
        return state

    def _find_loops(self) -> bool:
        attempt = self.attempt
        while attempt.watch.found:
            choice = min(attempt.watch.found)
            if loop := self._interventions.in_stream(
                attempt.watch.found.pop(choice), attempt.reader.reply(choice)
            ):
                attempt.loops[choice] = loop
                attempt.watch.drop(choice)
        return bool(attempt.loops)

    def _over_limit(self, limit: str) -> State:
        response = self.response
        if release.passes_unread(
            limit, enforcing=self._setup.enforcing, streamed=response.streamed, spliced=response.spliced
        ):
            self._commands.append(Count("uninspected", f"{limit}_limit"))
            return self.pass_unread()
        self._commands.append(Count("refused", f"{limit}_limit"))
        size = getattr(self._limits, limit)
        message = f"loopbreak: the size of {_LIMITED[limit]} is over limits.{limit} ({size})."
        return self.fail(Refusal(502, "too_large", message))

    # The end of an attempt

    def _judge_ending(self) -> State:
        attempt = self.attempt
        attempt.watch.finish()
        if self._find_loops() and self.response.streamed:
            for choice, reply in attempt.replies().items():
                if decide.is_too_late(self._setup.request, reply.message):
                    attempt.loops.pop(choice, None)
        attempt.finished, self._quiet_since = True, self._setup.clock()
        self._judge_replies()
        if self._interventions.stops:
            return self._conclude()  # A choice that we ended may go on for ever upstream.
        return CLOSING if attempt.loops or self._incidents.latest else self._let_go()

    def _judge_replies(self) -> None:
        attempt = self.attempt
        for choice, reply in attempt.replies().items():
            undecided = choice not in attempt.loops and choice not in self._interventions.stops
            if undecided and (loop := self._interventions.in_reply(reply, held=self._text_is_held)):
                attempt.loops[choice] = loop

    def _let_go(self) -> State:
        """Release the whole queue as it came, and read no more."""
        attempt, last = self.attempt, self.attempt.body_ended
        commands = self.response.pass_on(self._release_all() + attempt.unreleased(), last=last)
        then = self._save_then if self._interventions.keeps else self._issue
        return then(commands, DONE if last else RELAYING)

    def _conclude(self) -> State:
        """The attempt is complete, and the response's ending is ours to write."""
        attempt = self.attempt
        if attempt.loops and self._setup.request.choices == 1:
            return self._intervene()
        self._end_choices()
        self._charge()
        self._interventions.delivered(next(iter(attempt.replies().values())).message)
        commands = self.response.close(attempt.queue, self._closing())
        self._commands.append(Hangup("complete"))
        return self._save_then(commands, DONE)

    def _intervene(self) -> State:
        attempt, response = self.attempt, self.response
        if self._setup.request.choices > 1:
            if not self._end_choices():
                return READING
            self._judge_replies()
            return self._conclude()
        loop = attempt.loops.popitem()[1]
        self._charge()
        stop = self._act(loop, 0)
        if stop and stop.said.calls:
            self._write(self._release_all())
        cut = response.cut(attempt.unsent_text(decide.good_text(loop, stop, self._setup.request)))
        self._commands.append(Hangup())
        self._write(cut)
        if stop:
            return self._save_then(response.end(stop, self._closing()), DONE)
        self._quiet_since = self._setup.clock()
        self._commands.append(Consult(loop.detection))
        return RETRYING

    def _end_choices(self) -> bool:
        """Hanging up would end every choice, so a looping one is only dropped. True if none is left open."""
        attempt, response, none_left = self.attempt, self.response, False
        for choice in sorted(attempt.loops):
            stop = self._act(attempt.loops.pop(choice), choice)
            assert stop
            self._write(response.cut("", choice) + response.end_choice(choice, stop))
            none_left = attempt.reader.drop(choice)
        return none_left

    def _act(self, loop: decide.Loop, choice: int) -> Stop | None:
        reply, finished = self.attempt.reader.reply(choice), self.attempt.finished
        return self._interventions.act(
            loop, reply, choice, text_sent=not self._text_is_held, finished=finished
        )

    def _save_then(self, commands: list[Command], state: State) -> State:
        """The client may come back with this reply at once, so its edits are written first."""

        def save() -> Save:
            replies = self.attempt.replies()
            delivered = {choice: self.response.delivered(choice) for choice in replies}
            return self._interventions.save(replies, delivered, (self.response.id, self.attempt.reader.id))

        self._after_saving = commands, state
        self._commands.append(self._setup.guarded("journal", save, Save()))
        return SAVING

    @property
    def _text_is_held(self) -> bool:
        return self._judges_text or not self.response.streamed

    def _charge(self) -> None:
        self._costs.charge(
            self.attempt.reader.usage, list(self.attempt.replies().values()), self._retries.body
        )

    def _closing(self) -> Closing:
        assert self._incidents.latest
        return self._costs.closing(self._incidents.latest)
