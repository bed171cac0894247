"""A streamed response, across all of its attempts: upstream bytes in, commands out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopbreak.dialects.base import Reply, StreamEvent
from loopbreak.dialects.framer import Framer
from loopbreak.events.record import OPERATOR
from loopbreak.exchange.commands import Command, Done, Hangup, Journal, Retry
from loopbreak.exchange.course import Course
from loopbreak.exchange.failures import report_failure
from loopbreak.exchange.watch import Hit, Watch
from loopbreak.exchange.words import Loop, Stop
from loopbreak.policy.retry import complete_value
from loopbreak.settings.model import Limits
from loopbreak_detectors import Detection, Message

_USAGE_WAIT = 2.0
"""Seconds to wait for the usage that follows a finish reason, where our own ending depends on it."""
_UNREAD_TEXT = 64
"""About this many characters of plain text are sent before they are read, since a batch is far cheaper."""
_OPERATOR = Detection(OPERATOR, "halt", "the operator stopped the reply")


class StreamExchange:
    """Text goes out as it comes. From the first tool call on, events are held until the reply is judged."""

    def __init__(self, course: Course, limits: Limits, keepalive: float) -> None:
        self._course, self._limits, self._keepalive = course, limits, keepalive
        self._writer = course.request.writer()
        self._ended: dict[int, Reply] = {}
        self._spliced = False
        self._earlier_length = 0
        self._start()

    def _start(self) -> None:
        course = self._course
        self._framer, self._reader = Framer(), course.request.reader()
        self._watch = Watch(course, self._reader)
        self._held: list[StreamEvent] = []
        self._held_bytes = 0
        self._endings: list[StreamEvent] = []
        self._refused: list[Hit] | None = None
        self._holds_text = course.holds_text and course.enforcing
        self._began = self._quiet_since = course.clock()
        self._passing = self._over = False
        self._unread: list[bytes] = []
        self._unread_text = 0
        self._envelope = 0  # A frame's bytes beyond its text, by which the unread text is judged.
        self._sends_first = not (self._spliced or self._holds_text)

    @property
    def length(self) -> int:
        return self._earlier_length + self._watch.length

    def next_attempt(self) -> None:
        self._earlier_length = self.length
        self._start()

    def feed(self, data: bytes) -> list[Command]:
        if self._passing:
            return [data]
        out: list[Command] = []
        frames = self._framer.feed(data)
        for position, frame in enumerate(frames):
            if self._sends_first and len(frame) <= self._limits.event and self._reader.is_text(frame):
                out.append(frame)
                self._unread.append(frame)
                self._unread_text += max(len(frame) - self._envelope, 4)
                if self._unread_text < _UNREAD_TEXT:
                    continue
                frame = b""
            self._step(frame, out)
            if self._passing:
                return [*out, *frames[position + 1 :], self._framer.rest()]
            if self._over:
                return out
        if self._framer.pending > self._limits.event:
            self._step(self._framer.rest(), out)
        return out

    def eof(self) -> list[Command]:
        """The upstream ended its body."""
        out: list[Command] = []
        if not self._passing:
            self._step(self._framer.rest(), out, then=self._conclude_or_let_go)
        return out if self._over else [*out, Done()]

    def tick(self) -> list[Command]:
        """Called about once a second while the upstream is awaited."""
        out: list[Command] = []
        if not (self._passing or self._over):
            self._step(b"", out, then=self._watch_the_clock)
            if self._passing:
                out.append(self._framer.rest())
        return out

    def keepalive(self) -> bytes:
        return self._writer.keepalive()

    def broken(self, code: str, message: str) -> list[Command]:
        """The upstream connection broke. Unless the response is our work, the client sees the same break."""
        if self._endings and not self._passing:
            return self.eof()
        if self._spliced:
            return self.fail(code, message)
        return [Hangup("failed"), *self._unsent(), self._framer.rest(), Done(whole=False)]

    def fail(self, code: str, message: str) -> list[Command]:
        """End with an error event. Held calls are incomplete, and are dropped."""
        if self._passing and self._endings:
            return [Hangup("complete"), Done()]
        self._course.guarded("stream", self._read_unread, None)
        info = self._course.ledger.closing().info if self._course.intervened else None
        self._over = True
        # Bytes that passed unread may have stopped inside a frame.
        return [Hangup("failed"), b"\n\n" * self._passing + self._writer.fail(code, message, info), Done()]

    def give_up(self) -> list[Command]:
        """The upstream refuses the retry."""
        out: list[Command] = []
        stop, reply = self._course.give_up()
        self._end(stop, {0: reply}, out)
        return out

    def stop(self) -> list[Command]:
        """The operator stops the reply."""
        course, writer = self._course, self._writer
        text = course.profile.templates.fill("MSG_STOPPED")
        if self._passing:
            return self.fail("stopped_by_operator", text)
        self._read_unread()
        course.ledger.resolve("unknown")
        course.ledger.report(_OPERATOR, course.ledger.record(_OPERATOR, "halt"), reply=Message("assistant"))
        course.ledger.resolve("halted")
        self._charge()
        json_mode, out = course.request.json_mode, []
        for choice in set(self._watch.choices) - set(self._ended):
            out += [writer.cut(choice), b"" if json_mode else writer.say(text, choice)]
        return [
            Hangup(),
            *out,
            writer.end("length" if json_mode else "stop", course.ledger.closing()),
            Done(),
        ]

    def _step(
        self, frame: bytes, out: list[Command], then: Callable[[list[Command]], None] | None = None
    ) -> None:
        """Read what was sent unread, then the frame if there is one. This is the fail-open boundary."""
        written = len(out)
        try:
            if self._unread:
                self._catch_up(out)
            if self._passing:
                out.append(frame)
            elif len(frame) > self._limits.event and not self._over:
                self._too_large("event", "one event", out, frame)
            elif frame and not self._over:
                self._frame(frame, out)
            if then and not (self._passing or self._over):
                then(out)
        except Exception as error:
            del out[written:]
            self._fail_open(error, out, frame)

    def _catch_up(self, out: list[Command]) -> None:
        size, count, before = sum(map(len, self._unread)), len(self._unread), self._watch.length
        hits = self._watch.feed([piece for event in self._read_unread() for piece in event.pieces])
        self._envelope = (size - (self._watch.length - before)) // count
        if hits:
            self._intervene(hits, out)
        elif self._watch.length > self._limits.reply:
            self._too_large("reply", "one reply", out, b"")

    def _read_unread(self) -> Sequence[StreamEvent]:
        frames, self._unread, self._unread_text = self._unread, [], 0
        events = self._reader.read_text(frames) if frames else ()
        for event in events:
            self._writer.relay(event)
        return events

    def _watch_the_clock(self, out: list[Command]) -> None:
        now = self._course.clock()
        if self._endings:
            if now - self._quiet_since > _USAGE_WAIT:
                self._conclude(out)
        elif hits := self._watch.elapsed(now - self._began):
            self._intervene(hits, out)
        elif self._held and now - self._quiet_since >= self._keepalive:
            self._quiet_since = now
            out.append(self._writer.keepalive())

    def _conclude_or_let_go(self, out: list[Command]) -> None:
        self._conclude(out) if self._endings else self._let_go(out)

    def _frame(self, frame: bytes, out: list[Command]) -> None:
        event = self._reader.read(frame)
        if self._endings:
            self._endings.append(event)
            self._held_bytes += len(frame)
            if self._held_bytes > self._limits.held:
                self._conclude(out)
            return
        hits = self._watch.feed(event.pieces) if event.pieces else ()
        if event.failed:
            self._held.append(event)
            self._let_go(out)
            return
        if event.ending:
            self._on_ending(event, hits, out)
            return
        if self._held or ((event.call or self._holds_text) and self._must_hold(event)):
            self._held.append(event)
            self._held_bytes += len(frame)
        else:
            out.append(self._writer.relay(event))
        if hits:
            self._intervene(hits, out)
        elif self._held_bytes > self._limits.held:
            self._too_large("held", "the tool calls of one reply", out, b"")
        elif self._watch.length > self._limits.reply and not self._held:
            self._too_large("reply", "one reply", out, b"")

    def _must_hold(self, event: StreamEvent) -> bool:
        if not self._course.enforcing or not (
            event.call or any(piece[1] == "content" for piece in event.pieces)
        ):
            return False
        self._quiet_since, self._sends_first = self._course.clock(), False
        return True

    def _on_ending(self, event: StreamEvent, hits: Sequence[Hit], out: list[Command]) -> None:
        course = self._course
        self._endings.append(event)
        self._quiet_since, self._sends_first = course.clock(), False
        hits = [*hits, *self._watch.finish()]
        if course.request.json_mode:  # The value is all out, so a cut could only add harm.
            hits = [hit for hit in hits if not self._reader.reply(hit[0]).message.text.strip()]
        self._refused = hits or self._judge()
        if self._ended:
            self._conclude(out)  # A choice that we ended may go on for ever upstream.
        elif not (self._refused or course.intervened):
            self._let_go(out)

    def _judge(self) -> list[Hit]:
        course = self._course
        replies = {choice: reply for choice, reply in self._replies().items() if choice not in self._ended}
        loops = ((choice, course.judge(reply, held=course.holds_text)) for choice, reply in replies.items())
        return [(choice, loop) for choice, loop in loops if loop]

    def _conclude(self, out: list[Command]) -> None:
        """The attempt is complete, and the ending is ours to write."""
        if self._refused:
            self._intervene(self._refused, out)
            if self._over:
                return
        self._charge()
        course, writer, replies = self._course, self._writer, self._replies()
        course.delivered(next(iter(replies.values())).message)
        last = b"".join(map(writer.relay, self._held)) + writer.close(self._endings, course.ledger.closing())
        out += [Hangup("complete"), self._journal(replies), last, Done()]
        self._over = True

    def _let_go(self, out: list[Command]) -> None:
        """Release all that is held as it came, and read no more."""
        last = b"".join(map(self._writer.relay, (*self._held, *self._endings)))
        if self._course.keeps:
            out.append(self._journal(self._replies()))
        out.append(last)
        self._held = []
        self._passing = True

    def _intervene(self, hits: Sequence[Hit], out: list[Command]) -> None:
        course, writer = self._course, self._writer
        if course.request.choices > 1:
            self._end_choices(hits, out)
            return
        loop, reply = hits[0][1], self._reader.reply()
        self._charge()
        keeps_calls = self._forced_call_is_complete(loop, reply)
        released = b"".join(map(writer.relay, self._held)) if keeps_calls else b""
        stop = course.act(loop, reply, sent=not self._holds_text, keeps_calls=keeps_calls)
        unsent = "" if keeps_calls else self._unsent_text(loop, reply)
        self._spliced = self._over = True
        out.append(Hangup())
        if stop is None:
            out += [writer.cut() + self._say(unsent), Retry(loop.detection)]
        elif keeps_calls:
            last = released + writer.cut() + writer.close((), course.ledger.closing())
            out += [self._journal({0: reply}), last, Done()]
        else:
            out.append(writer.cut() + self._say(unsent))
            self._end(stop, {0: reply}, out)

    def _end_choices(self, hits: Sequence[Hit], out: list[Command]) -> None:
        """Closing the upstream would end every choice, so a looping one is only dropped from the stream."""
        writer, last_one = self._writer, False
        self._spliced, self._sends_first = True, False
        for choice, loop in hits:
            reply = self._ended[choice] = self._reader.reply(choice)
            stop = self._course.act(loop, reply, choice, sent=True)
            assert stop
            out += [writer.cut(choice), self._say(stop.text, choice), writer.end_choice(choice, stop.ending)]
            last_one = self._reader.drop(choice)
        if last_one and not self._endings:
            self._refused = self._judge()
            self._endings.append(StreamEvent(b""))
            self._conclude(out)

    def _end(self, stop: Stop, replies: dict[int, Reply], out: list[Command]) -> None:
        writer, closing = self._writer, self._course.ledger.closing()
        if stop.error:
            last = writer.fail("loop_detected", stop.text, closing.info)
        else:
            last = self._say(stop.text) + writer.end(stop.ending, closing)
        out += [self._journal(replies), last, Done()]

    def _say(self, text: str, choice: int = 0) -> bytes:
        return self._writer.say(text, choice) if text.strip() else b""

    def _forced_call_is_complete(self, loop: Loop, reply: Reply) -> bool:
        """The client forced a tool, the call is whole, and only the text after it loops."""
        span, calls = loop.detection.span, reply.message.calls
        if not (self._course.request.forced_tool and calls and span and span.channel != "tool_arguments"):
            return False
        return not self._endings and all(complete_value(call.arguments) for call in calls)

    def _unsent_text(self, loop: Loop, reply: Reply) -> str:
        """Answer text before the loop that came in a dropped event. The retry is told that it was said."""
        span = loop.detection.span
        if not span or span.channel != "content" or self._course.request.json_mode:
            return ""
        pieces = (piece for event in (*self._held, *self._endings) for piece in event.pieces)
        dropped = sum(len(text) for _, channel, text, _ in pieces if channel == "content")
        return reply.message.text[len(reply.message.text) - dropped : span.keep]

    def _replies(self) -> dict[int, Reply]:
        return {choice: self._reader.reply(choice) for choice in self._watch.choices} | self._ended

    def _charge(self) -> None:
        replies = [self._reader.reply(choice) for choice in self._watch.choices]
        self._course.ledger.charge(self._reader.usage, replies, self._course.attempts.body)

    def _journal(self, replies: dict[int, Reply]) -> Command:
        course, ids = self._course, (self._writer.id, self._reader.id)
        return course.guarded(
            "journal", lambda: course.conclude(replies, self._writer.delivered, ids), Journal()
        )

    def _unsent(self) -> list[bytes]:
        return [] if self._passing else [event.raw for event in (*self._held, *self._endings)]

    def _too_large(self, limit: str, what: str, out: list[Command], frame: bytes) -> None:
        course = self._course
        if not self._spliced and (limit == "reply" or not course.enforcing):
            course.hub.count("uninspected", f"{limit}_limit")
            out += [*self._unsent(), frame]
            self._passing = True
        else:
            course.hub.count("refused", f"{limit}_limit")
            size = getattr(self._limits, limit)
            out += self.fail("too_large", f"loopbreak: the size of {what} is over limits.{limit} ({size}).")

    def _fail_open(self, error: Exception, out: list[Command], frame: bytes) -> None:
        report_failure(self._course.hub, "stream", error)
        if self._spliced:
            out += self.fail("internal_error", "loopbreak failed while it continued this response.")
            return
        unsent = self._unsent()
        out += unsent if unsent and unsent[-1] is frame else [*unsent, frame]
        self._passing = True
