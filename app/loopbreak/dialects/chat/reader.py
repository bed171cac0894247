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
from loopbreak.dialects.think import ThinkSplitter
from loopbreak_detectors import Call, Message


class ChatDelta(msgspec.Struct, gc=False):
    role: Any = None
    content: Any = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    reasoning_opaque: Any = None
    thinking_blocks: Any = None
    tool_calls: Any = None
    function_call: Any = None


class Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: ChatDelta | None = None
    text: Any = None
    finish_reason: Any = None
    usage: Any = None


class Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(Chunk)
_NO_DELTA = ChatDelta()
ChoiceStep = tuple[int, Choice, str, str]
"""`StreamEvent.data` has one for each choice: index, choice, raw content, and reasoning from a field."""


@dataclass(slots=True)
class FirstChunk:
    """The first chunk with a choice. Azure's very first chunk has an empty id and model."""

    frame: bytes = b""


class _CallDraft:
    __slots__ = ("arguments", "first", "name")

    def __init__(self) -> None:
        self.first: Json = {}
        self.name = ""
        self.arguments = StringIO(newline="")

    def native(self) -> Json:
        if "custom" in self.first:
            return self.first | {"custom": {"name": self.name, "input": self.arguments.getvalue()}}
        return self.first | {"function": {"name": self.name, "arguments": self.arguments.getvalue()}}


class _ChoiceDraft:
    """One choice, assembled."""

    __slots__ = ("blocks", "calls", "details", "finish", "native", "places", "splitter", "text")

    def __init__(self) -> None:
        self.text = {"content": StringIO(newline=""), "reasoning": StringIO(newline="")}
        self.splitter = ThinkSplitter()
        self.native = chat.ChatNative()
        self.details: list[tuple[Json, StringIO]] = []
        self.blocks: list[Json] = []
        self.calls: list[_CallDraft] = []
        self.places: dict[int | str, int] = {}
        self.finish: Any = None

    def add_details(self, details: Any) -> None:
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

    def add_call(self, delta: Json) -> tuple[int, str]:
        """A new id starts a call. Otherwise go by index, otherwise it is the latest call."""
        part, index = chat.call_of(delta), delta.get("index")
        indexed = self.places.get(index) if isinstance(index, int) else len(self.calls) - 1
        position = -1 if indexed is None else indexed
        if position < 0 or (part.id and self.calls[position].first.get("id", part.id) != part.id):
            position = len(self.calls)
            self.calls.append(_CallDraft())
        if isinstance(index, int):
            self.places[index] = position
        call = self.calls[position]
        call.first.update({key: value for key, value in delta.items() if value and key not in call.first})
        if part.name != call.name:
            call.name += part.name
        call.arguments.write(part.arguments)
        return position, part.arguments


class ChatReader(Reader):
    def __init__(self, choices: int, identity: FirstChunk) -> None:
        self._open = choices
        self._identity = identity
        self._replies: dict[int, _ChoiceDraft] = {}

    def read(self, frame: bytes) -> StreamEvent:
        data = wire.payload(frame)
        chunk = wire.load_typed(data, _CHUNK)
        if chunk is None:
            if data.strip() == b"[DONE]":
                self._open = 0
            return StreamEvent(frame, ending=self._open <= 0)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, False, False, [])
        if chunk.error:
            event.failed = True
        if chunk.usage:
            self.usage = chat.usage_of(chunk.usage)
        for choice in chunk.choices or ():
            self._read_choice(choice, event, pieces)
        event.ending = self._open <= 0
        return event

    def _read_choice(self, choice: Choice, event: StreamEvent, pieces: list[Piece]) -> None:
        index, delta = choice.index or 0, choice.delta or _NO_DELTA
        reply = self._replies.get(index)
        if reply is None:
            reply = self._replies[index] = _ChoiceDraft()
            self._identity.frame = self._identity.frame or event.raw
        content, reasoning = delta.content or choice.text or "", ""
        if type(content) is not str:
            content, reasoning = chat.content_of(content)
        # One chunk may carry the same text in two fields, so only the first counts.
        carried = delta.reasoning_content or delta.reasoning or delta.reasoning_text
        if type(carried) is str:
            reasoning = carried
            if not reply.native.reasoning_field:
                reply.native.reasoning_field = next(n for n in chat.REASONING_FIELDS if getattr(delta, n))
        if delta.reasoning_details:
            reply.add_details(delta.reasoning_details)
            reasoning = reasoning or chat.details_text(delta.reasoning_details)
        if delta.thinking_blocks:
            reply.blocks += wire.objects(delta.thinking_blocks)
        if delta.reasoning_opaque:
            reply.native.signed["reasoning_opaque"] = delta.reasoning_opaque
        if reasoning:
            reply.text["reasoning"].write(reasoning)
            pieces.append((index, "reasoning", reasoning, 0))
        if (content or choice.finish_reason) and not reply.splitter.plain:
            pieces += self._split(index, content, bool(choice.finish_reason))
            event.leads = event.leads or bool(reply.splitter.pending)
        elif content:
            reply.text["content"].write(content)
            pieces.append((index, "content", content, 0))
        if delta.tool_calls or delta.function_call:
            for call in chat.calls_of({"tool_calls": delta.tool_calls, "function_call": delta.function_call}):
                position, arguments = reply.add_call(call)
                pieces.append((index, "tool_arguments", arguments, position))
                event.call = True
        if choice.finish_reason and not reply.finish:
            reply.finish = choice.finish_reason
            self._open -= 1
        if choice.usage:
            self.usage = chat.usage_of(choice.usage)
        event.data.append((index, choice, content, reasoning))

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
        return chat.call_of(self._replies[choice].calls[position].native())

    def reply(self, choice: int = 0) -> Reply:
        reply = self._replies.get(choice) or _ChoiceDraft()
        native = reply.native
        native.opener = reply.splitter.opener
        native.calls = [call.native() for call in reply.calls]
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
        return Reply(message, native, reply.finish == "length", chat.server_stop(reply.finish))
