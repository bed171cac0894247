"""The client's response, which is streamed or whole. That is all that the two kinds of reply differ in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Json, Reader, StreamEvent, Whole
from loopbreak.dialects.whole_reader import WholeReader
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import Headers, ProxyError, final_error, without
from loopbreak.exchange.interfaces import Client, Head
from loopbreak.policy.decision import Stop
from loopbreak.policy.endings import ERRORS
from loopbreak.policy.fit import Fit
from loopbreak_detectors import Message

_JSON = b"content-type", b"application/json"


class Response(ABC):
    """`pass_on`, `close`, `end` and `fail` only set the ending, so that edits can be saved before `send`."""

    streamed: bool
    """The client has had its head, and gets events as they are released."""
    rebuilt = False
    """It is whole, and the upstream's is a stream."""
    spliced = False
    """It is no longer the upstream's own, so the upstream's bytes cannot simply follow."""
    quiet_since = 0.0
    """The client last got something at this time, which is noted only once it is kept waiting."""
    release: Callable[[StreamEvent], bytes] = attrgetter("raw")
    """This returns an event as the client is to get it."""

    def __init__(self, context: Context) -> None:
        self._context, self._client = context, context.client

    @property
    @abstractmethod
    def id(self) -> str:
        """Returns the id that the client is given."""

    @property
    @abstractmethod
    def last_bytes(self) -> bytes:
        """Returns the ending that is set and not yet sent, or nothing for an HTTP error."""

    @property
    def joined(self) -> bool:
        """Tells whether the last attempt's parts did not reach the client as they were: `Writer.joined`."""
        return False

    def write(self, data: bytes) -> None:
        if data:
            self._client.unsent.append(data)

    def so_far(self, choice: int = 0) -> Message:
        """Returns what can no longer be taken back."""
        return self.delivered(choice) if self.streamed else Message("assistant")

    def cut(self, choice: int = 0, *, continued: bool = False) -> None:  # noqa: B027
        """Leaves a choice where it is."""

    def extend(self, text: str, choice: int = 0) -> None:  # noqa: B027
        """Sends what the client lacks of this answer text, after `cut`."""

    @abstractmethod
    def keep_alive(self) -> None:
        """Shows a client that is kept waiting that the response goes on."""

    @abstractmethod
    def join(self, draft: str, fit: Fit) -> None:
        """Makes one answer of the draft and this attempt's text, none of which is released yet."""

    @abstractmethod
    def end_choice(self, choice: int, stop: Stop) -> None:
        """Ends one of several choices, after `cut`."""

    @abstractmethod
    def pass_on(self, data: bytes) -> None:
        """Ends with released or unread bytes."""

    @abstractmethod
    def close(self, events: Sequence[StreamEvent], closing: Closing) -> None:
        """Ends after an intervention, with the queue of an attempt that gets through."""

    @abstractmethod
    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> None:
        """Ends the last open choice ourselves, after `cut`."""

    @abstractmethod
    def fail(self, cause: ProxyError, info: Json | None) -> None:
        """Ends with an error, in place of any ending that was set."""

    @abstractmethod
    async def send(self, *, last: bool = True) -> None:
        """Sends the ending. Unless it is the `last`, the upstream's own bytes follow. Raises ProxyError."""

    @abstractmethod
    def delivered(self, choice: int) -> Message:
        """Returns the message that the client has, once the response has ended."""


class StreamedResponse(Response):
    """Carries one stream across all attempts. What was sent is final."""

    streamed = True

    def __init__(self, context: Context, headers: Headers | None) -> None:
        """Starts the response with these headers of the upstream's, if it has one behind it."""
        super().__init__(context)
        self.writer = context.request.writer()
        self.release = self.writer.relay
        self.ending = self._error = b""
        if headers is not None:
            self._client.start(200, without(headers, b"content-length"))

    @property
    def id(self) -> str:
        return self.writer.id

    @property
    def last_bytes(self) -> bytes:
        return self._error or self.ending

    @property
    def joined(self) -> bool:
        return self.writer.joined

    def keep_alive(self) -> None:
        now = self._context.clock.monotonic()
        if now - self.quiet_since >= self._context.timeouts.keepalive:
            self.quiet_since = now
            self.write(self.writer.keepalive())

    def cut(self, choice: int = 0, *, continued: bool = False) -> None:
        self.spliced, self.quiet_since = True, self._context.clock.monotonic()
        self.write(self.writer.cut(choice, continued=continued))

    def extend(self, text: str, choice: int = 0) -> None:
        self.write(self._rest_of(text, choice))

    def join(self, draft: str, fit: Fit) -> None:
        self.writer.fit(fit.skip, fit.lead)
        if fit.joins:
            self.extend(draft)

    def end_choice(self, choice: int, stop: Stop) -> None:
        self.write(self._rest_of(stop.text, choice) + self.writer.end_choice(choice, stop.ending))

    def pass_on(self, data: bytes) -> None:
        self.ending += data

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> None:
        held = b"".join(self.release(event) for event in events if not event.ending)
        self.ending = held + self.writer.close([event for event in events if event.ending], closing)

    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> None:
        text = self._rest_of(stop.text, choice)
        if stop.error is None:
            self.ending = text + self.writer.end(stop.ending, closing)
            return
        reason = {} if stop.reason in stop.text else {"reason": stop.reason}
        info = closing.info | {"code": stop.error} | reason
        self.ending = text + self.writer.complete()
        self._error = self.writer.fail(stop.error, ERRORS[stop.error], info)

    def fail(self, cause: ProxyError, info: Json | None) -> None:
        self.ending, self._error = b"", self.writer.fail(cause.code, cause.message, info)

    async def send(self, *, last: bool = True) -> None:
        self.write(self.ending)
        if self._error and self.writer.error_pause:
            await self._client.flush()
            await self._context.clock.sleep(self.writer.error_pause)
        self.write(self._error)
        self.ending = self._error = b""
        if last:
            await self._client.finish()

    def delivered(self, choice: int) -> Message:
        return self.writer.delivered(choice)

    def _rest_of(self, text: str, choice: int) -> bytes:
        sent = self.so_far(choice).text
        rest = text.removeprefix(sent) if text.startswith(sent) or not sent.strip() else ""
        return self.writer.say(rest, choice) if rest and text.strip() else b""


class WholeResponse(Response):
    """Holds one attempt's body. Nothing is sent before the end, so any attempt can still take its place."""

    streamed = False

    def __init__(self, context: Context, head: Head, reader: Reader) -> None:
        super().__init__(context)
        self._headers, self._reader = without(head.headers, b"content-length"), reader
        self._said: dict[int, Message] = {}
        self._fitted: tuple[str, Fit] | None = None
        self._ending: bytes | ProxyError = b""

    @cached_property
    def _whole(self) -> Whole:
        assert isinstance(self._reader, WholeReader)
        return self._reader.whole

    @property
    def id(self) -> str:
        return self._reader.id

    @property
    def last_bytes(self) -> bytes:
        return b"" if isinstance(self._ending, ProxyError) else self._ending

    def heartbeat(self, data: bytes) -> None:
        self._client.heartbeat(self._headers, data)

    def keep_alive(self) -> None:
        """A client that has had heartbeats gets ours between the upstream's."""
        if self._client.only_blank:
            self.write(b"\n")

    def join(self, draft: str, fit: Fit) -> None:
        self._fitted = draft, fit

    def end_choice(self, choice: int, stop: Stop) -> None:
        self._said[choice] = stop.said
        self._whole.replace(choice, stop.said, stop.ending)

    def pass_on(self, data: bytes) -> None:
        self._ending = data or self._ending

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> None:
        if self._fitted and not self._said:
            (draft, fit), message = self._fitted, self._whole.replies[0].message
            if (text := fit.applied(draft, message.text)) != message.text:
                self._said[0] = replace(message, text=text)
                self._whole.replace(0, self._said[0], None)
        self._ending = self._whole.render(closing)
        self._headers = [*self._headers, *_action(closing.info)]

    def end(self, stop: Stop, closing: Closing, choice: int = 0) -> None:
        self.end_choice(choice, stop)
        if stop.error:
            self._ending = halt_error(stop, closing.info)
        else:
            self.close((), closing)

    def fail(self, cause: ProxyError, info: Json | None) -> None:
        cause.headers += _action(info) if info else []
        self._ending = cause

    async def send(self, *, last: bool = True) -> None:
        if isinstance(self._ending, ProxyError):
            raise self._ending
        if last:
            return await send_whole(self._client, 200, self._headers, self._ending)
        self._client.start(200, self._headers)
        return self.write(self._ending)

    def delivered(self, choice: int) -> Message:
        return self._said.get(choice) or self._whole.replies[choice].message


class RebuiltResponse(WholeResponse):
    """Gives a whole reply for an attempt that we streamed on the client's behalf."""

    rebuilt = True

    def __init__(self, context: Context, head: Head, reader: Reader) -> None:
        super().__init__(context, head, reader)
        of_a_stream = b"content-type", b"cache-control", b"x-accel-buffering"
        self._headers = [*without(self._headers, *of_a_stream), _JSON]

    @cached_property
    def _body(self) -> bytes:
        return wire.dumps(self._reader.body())

    @cached_property
    def _whole(self) -> Whole:
        return self._context.request.whole(self._body)

    def as_error(self, error: Head) -> Head:
        """Returns the HTTP error that stands for one inside the stream."""
        return Head(error.status, self._headers, error.error)

    def pass_on(self, data: bytes) -> None:
        self._ending = self._body


async def send_own_reply(context: Context, stop: Stop, closing: Closing) -> None:
    """Sends a response that has only our words, with no attempt behind it. Raises ProxyError."""
    request, client = context.request, context.client
    if stop.error and not request.stream:
        raise halt_error(stop, closing.info)
    framer = request.framer(request.stream_type, asked=True)  # It also settles the form that is written.
    response = StreamedResponse(context, None)
    response.writer.cut()
    response.end(stop, closing)
    if request.stream:
        client.start(200, [(b"content-type", request.stream_type)], own=True)
        return await response.send()
    assert framer
    body = request.whole(wire.dumps(request.rebuild(framer.feed(response.ending)))).render(closing)
    return await send_whole(client, 200, [_JSON, *_action(closing.info)], body, own=True)


async def send_whole(
    client: Client, status: int, headers: Headers, body: bytes, *, own: bool = False
) -> None:
    length = (b"content-length", b"%d" % len(body))
    client.start(status, [*without(headers, length[0]), length], own=own)
    client.unsent.append(body)
    await client.finish()


def halt_error(stop: Stop, info: Json) -> ProxyError:
    """Returns an error ending as an HTTP error, which has no text to put the reason in."""
    assert stop.error
    text = stop.text.partition(stop.reason)[0].rstrip() if stop.reason else stop.text
    words = {"code": stop.error, "reason": stop.reason, "report": stop.report, "text": text}
    error = final_error(
        stop.error, ERRORS[stop.error], info | {name: each for name, each in words.items() if each}
    )
    error.headers += _action(info)
    return error


def _action(info: Json) -> Headers:
    return [(b"x-loopbreak-action", info["action"].encode())]
