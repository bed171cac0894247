"""The client's response, which is streamed or whole. That is all that the two kinds of reply differ in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Json, Request, StreamEvent, Whole, Writer
from loopbreak.dialects.whole_reader import WholeReader
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Command, Finish, Heartbeat, Refuse, Respond, Write
from loopbreak.exchange.errors import Headers, ProxyError, final_error
from loopbreak.exchange.inputs import Opened
from loopbreak.policy.endings import ERRORS, Stop
from loopbreak.policy.fit import Fit
from loopbreak_detectors import Message

_ACTION = b"x-loopbreak-action"


class Response(ABC):
    streamed: bool
    """The client has had its head, and gets events as they are released."""
    rebuilt = False
    """It is whole, and the upstream's is a stream."""
    spliced = False
    """It is no longer the upstream's own, so the upstream's bytes cannot simply follow."""
    frame_end = b""

    @property
    @abstractmethod
    def id(self) -> str:
        """The id that the client is given."""

    @property
    def joined(self) -> bool:
        """See `Writer.joined`."""
        return False

    def so_far(self, choice: int = 0) -> Message:
        """What can no longer be taken back."""
        return self.delivered(choice) if self.streamed else Message("assistant")

    def sent(self, choice: int = 0) -> str:
        """The answer text of that."""
        return self.so_far(choice).text

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        """Leave a choice where it is."""
        return b""

    def extend(self, text: str, choice: int = 0) -> bytes:
        """After `cut`, send what the client lacks of this answer text."""
        return b""

    @abstractmethod
    def join(self, draft: str, fit: Fit) -> bytes:
        """Make one answer of the draft and this attempt's text, none of which is released yet."""

    @abstractmethod
    def release(self, event: StreamEvent) -> bytes:
        """The event, as the client is to get it."""

    @abstractmethod
    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        """Released or unread bytes, after which the upstream's own follow unless they are the `last`."""

    @abstractmethod
    def end_choice(self, choice: int, stop: Stop) -> bytes:
        """End one of several choices, after `cut`."""

    @abstractmethod
    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        """End after an intervention, with the queue of an attempt that gets through."""

    @abstractmethod
    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> list[Command]:
        """End the last open choice ourselves, after `cut`."""

    @abstractmethod
    def fail(self, cause: ProxyError, info: Json | None) -> list[Command]:
        """End with an error."""

    @abstractmethod
    def delivered(self, choice: int) -> Message:
        """The message that the client has, once the response has ended."""


class StreamedResponse(Response):
    """One stream across all attempts. What was sent is final."""

    streamed = True

    def __init__(self, writer: Writer) -> None:
        self.writer, self.frame_end = writer, writer.frame_end

    @staticmethod
    def head(opened: Opened) -> Respond:
        return Respond(200, _without(opened.headers, b"content-length"))

    @property
    def id(self) -> str:
        return self.writer.id

    @property
    def joined(self) -> bool:
        return self.writer.joined

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self.spliced = True
        return self.writer.cut(choice, continued=continued)

    def extend(self, text: str, choice: int = 0) -> bytes:
        sent = self.sent(choice)
        rest = text.removeprefix(sent) if text.startswith(sent) or not sent.strip() else ""
        return self.writer.say(rest, choice) if rest and text.strip() else b""

    def join(self, draft: str, fit: Fit) -> bytes:
        self.writer.fit(fit.skip, fit.lead)
        return self.extend(draft) if fit.joins else b""

    def release(self, event: StreamEvent) -> bytes:
        return self.writer.relay(event)

    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        return [Finish(data) if last else Write(data)]

    def end_choice(self, choice: int, stop: Stop) -> bytes:
        return self.extend(stop.text, choice) + self.writer.end_choice(choice, stop.ending)

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        held = b"".join(self.release(event) for event in events if not event.ending)
        return [Finish(held + self.writer.close([event for event in events if event.ending], closing))]

    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> list[Command]:
        text = self.extend(stop.text, choice)
        if stop.error is None:
            return [Finish(text + self.writer.end(stop.ending, closing))]
        info = (
            closing.info
            | {"code": stop.error}
            | ({} if stop.reason in stop.text else {"reason": stop.reason})
        )
        text += self.writer.complete()
        return self._then_error(text, self.writer.fail(stop.error, ERRORS[stop.error], info))

    def fail(self, cause: ProxyError, info: Json | None) -> list[Command]:
        return self._then_error(b"", self.writer.fail(cause.code, cause.message, info))

    def _then_error(self, text: bytes, error: bytes) -> list[Command]:
        pause = self.writer.error_pause
        return [Write(text), Finish(error, pause=pause)] if pause else [Finish(text + error)]

    def delivered(self, choice: int) -> Message:
        return self.writer.delivered(choice)


class WholeResponse(Response):
    """One attempt's body. Nothing is sent before the end, so any attempt can still take its place."""

    streamed = False

    def __init__(self, opened: Opened, attempt: Attempt) -> None:
        self._headers, self._attempt = _without(opened.headers, b"content-length"), attempt
        self._said: dict[int, Message] = {}
        self._fitted: tuple[str, Fit] | None = None

    @cached_property
    def _whole(self) -> Whole:
        assert isinstance(self._attempt.reader, WholeReader)
        return self._attempt.reader.whole

    @property
    def id(self) -> str:
        return self._attempt.reader.id

    def heartbeat(self, data: bytes) -> Command:
        return Heartbeat(self._headers, data)

    def join(self, draft: str, fit: Fit) -> bytes:
        self._fitted = draft, fit
        return b""

    def release(self, event: StreamEvent) -> bytes:
        return event.raw

    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        return self._respond(200, data) if last else [Respond(200, self._headers), Write(data)]

    def end_choice(self, choice: int, stop: Stop) -> bytes:
        self._said[choice] = stop.said
        self._whole.replace(choice, stop.said, stop.ending)
        return b""

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        if self._fitted and not self._said:
            (draft, fit), message = self._fitted, self._whole.replies[0].message
            if (text := fit.applied(draft, message.text)) != message.text:
                self._said[0] = replace(message, text=text)
                self._whole.replace(0, self._said[0], None)
        return self._respond(200, self._whole.render(closing), _action(closing.info))

    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> list[Command]:
        self.end_choice(choice, stop)
        return [Refuse(halt_error(stop, closing.info))] if stop.error else self.close((), closing)

    def fail(self, cause: ProxyError, info: Json | None) -> list[Command]:
        cause.headers += _action(info) if info else []
        return [Refuse(cause)]

    def delivered(self, choice: int) -> Message:
        return self._said.get(choice) or self._whole.replies[choice].message

    def _respond(
        self, status: int, body: bytes, headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> list[Command]:
        return whole_body(status, [*self._headers, *headers], body)


class RebuiltResponse(WholeResponse):
    """Built from an attempt that we streamed on the client's behalf, whose events all wait in the queue."""

    rebuilt = True

    def __init__(self, opened: Opened, attempt: Attempt, request: Request) -> None:
        super().__init__(opened, attempt)
        headers = _without(self._headers, b"content-type", b"cache-control", b"x-accel-buffering")
        self._headers = [*headers, (b"content-type", b"application/json")]
        self._request = request
        self._released: list[bytes] = []

    @cached_property
    def _body(self) -> bytes:
        frames = [*self._released, *(event.raw for event in self._attempt.queue)]
        return wire.dumps(self._request.rebuild(frames))

    @cached_property
    def _whole(self) -> Whole:
        return self._request.whole(self._body)

    def release(self, event: StreamEvent) -> bytes:
        self._released.append(event.raw)
        return b""

    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        return self._respond(200, self._body)

    def error(self, event: StreamEvent) -> list[Command]:
        status, body = self._request.error_of(event.raw)
        return self._respond(status, wire.dumps(body))


def halt_error(stop: Stop, info: Json) -> ProxyError:
    """Returns an error ending as an HTTP error, which has no text to put the reason in."""
    assert stop.error
    text = stop.text.partition(stop.reason)[0].rstrip() if stop.reason else stop.text
    words = {"code": stop.error, "reason": stop.reason, "report": stop.report, "text": text}
    refusal = final_error(
        stop.error, ERRORS[stop.error], info | {name: each for name, each in words.items() if each}
    )
    refusal.headers += _action(info)
    return refusal


def own_reply(request: Request, stop: Stop, closing: Closing) -> list[Command]:
    """A whole response that has only our words, with no attempt behind it."""
    if stop.error and not request.stream:
        return [Refuse(halt_error(stop, closing.info))]
    framer, response = request.framer(request.stream_type, asked=True), StreamedResponse(request.writer())
    response.cut()
    commands = response.end(stop, closing)
    if request.stream:
        return [Respond(200, [(b"content-type", request.stream_type)], own=True), *commands]
    [finish] = commands
    assert framer and isinstance(finish, Finish)
    body = request.whole(wire.dumps(request.rebuild(framer.feed(finish.data)))).render(closing)
    return whole_body(200, [(b"content-type", b"application/json"), *_action(closing.info)], body, own=True)


def whole_body(status: int, headers: Headers, body: bytes, *, own: bool = False) -> list[Command]:
    length = (b"content-length", b"%d" % len(body))
    return [Respond(status, [*_without(headers, length[0]), length], own), Finish(body)]


def _action(info: Json) -> Headers:
    return [(_ACTION, info["action"].encode())]


def _without(headers: Headers, *names: bytes) -> Headers:
    return [pair for pair in headers if pair[0] not in names]
