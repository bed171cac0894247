"""Reads a stream of Chat Completions or legacy Completions chunks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, Reader, Reply, StreamEvent
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.pieces import thinking_blocks
from loopbreak.dialects.chat.streamed_calls import StreamedCalls
from loopbreak.dialects.think import ThinkSplitter
from loopbreak_detectors import Call, Message


class Choice(msgspec.Struct, gc=False):
    index: Any = 0
    delta: dict[str, Any] | None = None
    logprobs: Any = None
    text: Any = None
    finish_reason: Any = None
    usage: Any = None


class Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None
    object: Any = None


_CHUNK = msgspec.json.Decoder(Chunk)
_NO_DELTA: Json = {}
ChoiceStep = tuple[int, Choice, str, str]
"""`StreamEvent.data` has one for each choice: index, choice, raw content, and reasoning from a field."""


@dataclass(slots=True)
class FirstChunk:
    """The first chunk with a choice. Azure's very first chunk has an empty id and model."""

    frame: bytes = b""
    ends_early: bool = False
    """This upstream has gone on after a finish reason, so only the end of its stream ends a reply."""
    counted: bool = False
    """The latest stream had its usage and its end mark. Some servers give no other sign of a whole reply."""


class _ChoiceDraft:
    """One choice, assembled."""

    __slots__ = ("blocks", "calls", "details", "doubted", "finish", "native", "splitter", "text")

    def __init__(self) -> None:
        self.text = {"content": StringIO(newline=""), "reasoning": StringIO(newline="")}
        self.splitter = ThinkSplitter()
        self.native = chat.ChatNative()
        self.details: list[tuple[Json, StringIO]] = []
        self.blocks: list[Json] = []
        self.calls = StreamedCalls()
        self.finish: Any = None
        self.doubted: Any = None
        """A finish reason that holds only if nothing follows it."""

    def add_reasoning(self, delta: Json, thinking: str) -> str:
        """Returns the new reasoning. One chunk may carry the same text in two fields, so only one counts."""
        for name in chat.REASONING_FIELDS:
            if (carried := delta.get(name)) and type(carried) is str:
                thinking, self.native.reasoning_field = carried, self.native.reasoning_field or name
                break
        if details := delta.get("reasoning_details"):
            self._add_details(details)
            thinking = thinking or chat.details_text(details)
        if blocks := delta.get("thinking_blocks"):
            self.blocks += wire.objects(blocks)
        if opaque := delta.get("reasoning_opaque"):
            self.native.signed["reasoning_opaque"] = opaque
        self.text["reasoning"].write(thinking)
        return thinking

    def _add_details(self, details: Any) -> None:
        for entry in wire.objects(details):
            last = self.details[-1][0] if self.details else None
            if (
                not last
                or "data" in entry
                or any(last.get(key) != entry.get(key) for key in ("type", "index"))
            ):
                self.details.append(({}, StringIO(newline="")))
            merged, text = self.details[-1]
            merged.update({key: value for key, value in entry.items() if value or key not in merged})
            text.write(chat.details_text([entry]))

    def may_be_done(self) -> bool:
        """Tells whether there is a reply at all, with no call that is only begun."""
        calls = self.calls.all
        return (
            calls[-1].is_whole()
            if calls
            else bool(self.splitter.pending or any(map(StringIO.tell, self.text.values())))
        )


class ChatReader(Reader):
    may_go_on = True

    def __init__(self, choices: int, identity: FirstChunk) -> None:
        self._open, self._single = choices, choices == 1
        self._identity, self._counted = identity, False
        identity.counted = False
        self._replies: dict[int, _ChoiceDraft] = {}

    def read(self, frame: bytes) -> StreamEvent:
        data = wire.payload(frame)
        chunk = wire.load_typed(data, _CHUNK)
        if chunk is None:
            if data.strip() != b"[DONE]":
                return StreamEvent(frame, ending=self._open <= 0, unread=not wire.says_nothing(frame))
            self.ends_with_body()
            self._identity.counted = self._counted = bool(self.usage and self.usage.output)
            self._open, self.may_go_on = 0, False
            return StreamEvent(frame, ending=True)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, False, False, [])
        choices = chunk.choices or ()
        if chunk.error or (not choices and (chunk.object == "error" or frame.startswith(b"event: error"))):
            event.failed = True
        if chunk.usage:
            self.usage = chat.usage_of(chunk.usage)
            if not (choices or self._identity.ends_early):
                self.ends_with_body()
        for choice in choices:
            # A client that asked for one choice takes the first of each chunk, whatever its index.
            index = 0 if self._single and len(choices) == 1 else wire.count(choice.index)
            self._read_choice(index, choice, event, pieces)
        event.ending = self._open <= 0
        return event

    def ends_with_body(self) -> bool:
        for reply in self._replies.values():
            if reply.doubted and not reply.finish:
                reply.finish = reply.doubted
                self._open -= 1
        return self._open <= 0

    def _read_choice(self, index: int, choice: Choice, event: StreamEvent, pieces: list[Piece]) -> None:
        delta, reply = choice.delta or _NO_DELTA, self._replies.get(index)
        if reply is None:
            reply = self._replies[index] = _ChoiceDraft()
            self._identity.frame = self._identity.frame or event.raw
        content, reasoning = delta.get("content") or choice.text or "", ""
        is_usual = type(content) is str and len(delta) == ("content" in delta)
        if not is_usual:
            event.opaque = event.opaque or chat.is_opaque(delta)
            content, thinking = chat.content_of(content)
            if reasoning := reply.add_reasoning(delta, thinking):
                pieces.append((index, "reasoning", reasoning, 0))
        if choice.logprobs and wire.has_content(choice.logprobs):
            event.opaque = True
        if content and reply.splitter.plain:
            reply.text["content"].write(content)
            pieces.append((index, "content", content, 0))
        elif content:
            pieces += self._split(index, content, False)
            event.leads = event.leads or bool(reply.splitter.pending)
        for call in () if is_usual else chat.calls_of(delta):
            position, arguments = reply.calls.add(call)
            pieces.append((index, "tool_arguments", arguments, position))
            event.call = True
        if reply.finish or choice.finish_reason:
            self._read_finish(reply, choice, goes_on=any(each[0] == index and each[2] for each in pieces))
            pieces += self._split(index, "", True) if reply.finish else ()
            event.leads = event.leads or bool(reply.doubted and not self._identity.ends_early)
        if choice.usage:
            self.usage = chat.usage_of(choice.usage)
        event.data.append((index, choice, content, reasoning))

    def _read_finish(self, reply: _ChoiceDraft, choice: Choice, *, goes_on: bool) -> None:
        if reply.finish and goes_on and self._single and self.may_go_on:
            reply.finish, reply.doubted, self._identity.ends_early = None, reply.finish, True
            self._open += 1
        if reply.finish or not (reason := choice.finish_reason):
            return
        early = self._identity.ends_early or (reason == "stop" and not reply.may_be_done())
        if early and self._single:
            reply.doubted, choice.finish_reason = reason, None
        else:
            reply.finish = reason
            self._open -= 1

    def _split(self, index: int, content: str, last: bool) -> list[Piece]:
        reply = self._replies[index]
        found = reply.splitter.feed(content) + (reply.splitter.flush() if last else [])
        for channel, text in found:
            reply.text[channel].write(text)
        return [(index, channel, text, 0) for channel, text in found]

    def drop(self, choice: int) -> bool:
        reply = self._replies[choice]
        if not reply.finish:
            reply.finish = "dropped"
            self._open -= 1
        return self._open <= 0

    def flush(self) -> Sequence[Piece]:
        return [piece for index in self._replies for piece in self._split(index, "", True)]

    def call(self, choice: int, position: int) -> Call:
        return chat.call_of(self._replies[choice].calls.all[position].native())

    def reply(self, choice: int = 0) -> Reply:
        reply = self._replies.get(choice) or _ChoiceDraft()
        native = reply.native
        native.opener = reply.splitter.opener
        native.calls = [call.native() for call in reply.calls.all]
        if reply.details:
            native.signed["reasoning_details"] = [
                entry | {key: text.getvalue() for key in ("text", "summary") if entry.get(key)}
                for entry, text in reply.details
            ]
        if blocks := thinking_blocks(reply.blocks, finished=bool(reply.finish)):
            native.signed["thinking_blocks"] = blocks
        calls: tuple[Call, ...] = tuple(map(chat.call_of, native.calls))
        message = Message(
            "assistant", reply.text["content"].getvalue(), reply.text["reasoning"].getvalue(), calls
        )
        finish = reply.finish or ("stop" if self._counted else None)
        return Reply(
            message, native, finish == "length", chat.server_stop(finish), chat.is_interruption(finish)
        )
