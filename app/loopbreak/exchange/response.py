"""The client's response, which is streamed or whole. That is all that the two kinds of reply differ in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects.base import Closing, Json, StreamEvent, Writer
from loopbreak.dialects.whole_reader import WholeReader
from loopbreak.exchange.commands import Command, Finish, Refuse, Respond, Write
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.refusal import Headers, Refusal, final_refusal
from loopbreak.policy.decide import Stop
from loopbreak_detectors import Message


class Response(ABC):
    streamed: bool
    """The client has had its head, and gets events as they are released."""
    spliced = False
    """It is no longer the upstream's own, so the upstream's bytes cannot simply follow."""

    @property
    @abstractmethod
    def id(self) -> str:
        """The id that the client is given."""

    @abstractmethod
    def release(self, event: StreamEvent) -> bytes:
        """The event, as the client is to get it."""

    @abstractmethod
    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        """Released or unread bytes, after which the upstream's own follow unless they are the `last`."""

    @abstractmethod
    def cut(self, unsent: str, choice: int = 0) -> bytes:
        """Leave a choice where it is, after the good text that the client does not have yet."""

    @abstractmethod
    def end_choice(self, choice: int, stop: Stop) -> bytes:
        """End one of several choices, after `cut`."""

    @abstractmethod
    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        """End after an intervention, with the queue of an attempt that gets through."""

    @abstractmethod
    def end(self, stop: Stop, closing: Closing) -> list[Command]:
        """End the only choice ourselves, after `cut`."""

    @abstractmethod
    def fail(self, cause: Refusal, info: Json | None) -> list[Command]:
        """End with an error."""

    @abstractmethod
    def delivered(self, choice: int) -> Message:
        """The message that the client has, once the response has ended."""


class StreamedResponse(Response):
    """One stream across all attempts. What was sent is final."""

    streamed = True

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    @staticmethod
    def head(opened: Opened) -> Respond:
        return Respond(200, _without_length(opened.headers))

    @property
    def id(self) -> str:
        return self.writer.id

    def release(self, event: StreamEvent) -> bytes:
        return self.writer.relay(event)

    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        return [Finish(data) if last else Write(data)]

    def cut(self, unsent: str, choice: int = 0) -> bytes:
        self.spliced = True
        return self.writer.cut(choice) + self._say(unsent, choice)

    def end_choice(self, choice: int, stop: Stop) -> bytes:
        return self._say(stop.text, choice) + self.writer.end_choice(choice, stop.ending)

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        held = b"".join(self.release(event) for event in events if not event.ending)
        return [Finish(held + self.writer.close([event for event in events if event.ending], closing))]

    def end(self, stop: Stop, closing: Closing) -> list[Command]:
        if stop.error:
            return [Finish(self.writer.fail("loop_detected", stop.text, closing.info))]
        if stop.said.calls:
            return self.close((), closing)
        return [Finish(self._say(stop.text) + self.writer.end(stop.ending, closing))]

    def fail(self, cause: Refusal, info: Json | None) -> list[Command]:
        return [Finish(self.writer.fail(cause.code, cause.message, info))]

    def delivered(self, choice: int) -> Message:
        return self.writer.delivered(choice)

    def _say(self, text: str, choice: int = 0) -> bytes:
        return self.writer.say(text, choice) if text.strip() else b""


class WholeResponse(Response):
    """One attempt's body. Nothing is sent before the end, so the client sees only the last attempt."""

    streamed = False

    def __init__(self, opened: Opened, reader: WholeReader, prefill: str) -> None:
        self._headers, self._reader, self._prefill = _without_length(opened.headers), reader, prefill
        self._said: dict[int, Message] = {}

    @property
    def id(self) -> str:
        return self._reader.id

    def release(self, event: StreamEvent) -> bytes:
        return event.raw

    def pass_on(self, data: bytes, *, last: bool) -> list[Command]:
        if not last:
            return [Respond(200, self._headers), Write(data)]
        return [Respond(200, [*self._headers, (b"content-length", b"%d" % len(data))]), Finish(data)]

    def cut(self, unsent: str, choice: int = 0) -> bytes:
        return b""

    def end_choice(self, choice: int, stop: Stop) -> bytes:
        self._said[choice] = stop.said
        self._reader.whole.replace(choice, stop.said, stop.ending)
        return b""

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> list[Command]:
        if self._prefill and not self._said:
            message = self._reader.reply().message
            self._said[0] = replace(message, text=self._prefill + message.text)
            self._reader.whole.replace(0, self._said[0], None)
        return self.pass_on(self._reader.whole.render(closing), last=True)

    def end(self, stop: Stop, closing: Closing) -> list[Command]:
        self.end_choice(0, stop)
        if stop.error:
            return [Refuse(final_refusal("loop_detected", stop.text, closing.info))]
        return self.close((), closing)

    def fail(self, cause: Refusal, info: Json | None) -> list[Command]:
        return [Refuse(cause)]

    def delivered(self, choice: int) -> Message:
        return self._said.get(choice) or self._reader.reply(choice).message


def _without_length(headers: Headers) -> Headers:
    return [pair for pair in headers if pair[0] != b"content-length"]
