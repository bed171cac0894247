"""Reads a stream of Chat Completions or legacy Completions chunks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Piece, StreamEvent, Unreadable, Usage
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.draft import ChatDraft
from loopbreak.dialects.chat.fragments import JoinedObject
from loopbreak.dialects.choices.draft import ChoiceStep
from loopbreak.dialects.choices.reader import ChoicesReader
from loopbreak.dialects.usage import of_chat


class _Choice(msgspec.Struct, gc=False):
    index: Any = 0
    delta: dict[str, Any] | None = None
    logprobs: Any = None
    text: Any = None
    finish_reason: Any = None
    usage: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = False
    """This is None only where the chunk has a null."""
    error: Any = None
    object: Any = None


class _Tiered(msgspec.Struct, gc=False):
    service_tier: Any = None


_CHUNK, _TIERED = msgspec.json.Decoder(_Chunk), msgspec.json.Decoder(_Tiered)
_NO_DELTA: Json = {}
_PADDING = ("obfuscation", "p")
"""Fields with random text that hides a chunk's length, from OpenAI and from Mistral."""
_NO_USAGE = re.compile(rb',\s*"usage"\s*:\s*null|(?<=\{)\s*"usage"\s*:\s*null\s*,\s*')


@dataclass(slots=True)
class ChatUpstream:
    """What the readers of one request have learned of its upstream, which the writer needs too."""

    first_frame: bytes = b""
    """The first chunk with a choice. Azure's very first chunk has an empty id and model."""
    ends_early: bool = False
    """This upstream has gone on after a finish reason, so only the end of its stream ends a reply."""
    counted: bool = False
    """The latest stream had its usage and its end mark. Some servers give no other sign of a whole reply."""


class ChatReader(ChoicesReader[ChatDraft]):
    """Gives each choice's deltas to its draft, and decides which finish reasons to believe."""

    may_go_on = True

    def __init__(self, choices: int, upstream: ChatUpstream, for_body: bool) -> None:
        super().__init__(ChatDraft, choices)
        self._single, self._upstream, self._for_body = choices == 1, upstream, for_body
        upstream.counted = self._legacy = False
        self._head = JoinedObject(appends=False)
        """The fields of the chunks beside their choices, which only a whole body needs."""
        self._identity: Json | None = None
        self._counts: tuple[Json, bytes] | None = None
        """This is the latest `usage` object, with the chunk that may name its tier."""

    @property
    def usage(self) -> Usage | None:
        """Reads the counts only when they are asked for, since some servers put them in every chunk."""
        if self._counts is None:
            return None
        usage, chunk = self._counts
        return of_chat({"usage": usage, "service_tier": _tier_in(chunk)})

    def read(self, frame: bytes) -> StreamEvent:
        data = wire.payload(frame)
        chunk = wire.load_typed(data, _CHUNK)
        if chunk is None:
            return self._read_other(frame)
        pieces: list[Piece] = []
        event = StreamEvent(frame, pieces, False, False, False, [])
        choices = chunk.choices or ()
        if chunk.error or (not choices and (chunk.object == "error" or frame.startswith(b"event: error"))):
            event.failed = True
        if chunk.usage:
            if isinstance(chunk.usage, dict):
                self._counts = chunk.usage, data
            is_ours = self.hides_usage and not (event.failed or any(map(_says_something, choices)))
            if not (choices or self._upstream.ends_early):
                self.ends_with_body()
            if is_ours:
                return StreamEvent(b"", ending=self._open <= 0)
        elif chunk.usage is None and self.hides_usage:
            event.raw = _NO_USAGE.sub(b"", frame)
        for choice in choices:
            # A client that asked for one choice takes the first of each chunk, whatever its index.
            is_alone = self._single and len(choices) == 1
            index = 0 if is_alone else min(wire.count(choice.index), self._last_index)
            draft, delta = self._drafts[index], choice.delta or _NO_DELTA
            content = delta.get("content") or choice.text or ""
            if type(content) is str and len(delta) == ("content" in delta) and not draft.parts:
                draft.content.write(content)  # Most chunks have nothing else.
                step = ChoiceStep(index, content)
            else:
                step = draft.add(index, content, delta)
                event.opaque = event.opaque or chat.is_opaque(delta)
            if choice.logprobs and wire.has_content(choice.logprobs):
                event.opaque = True
            if choice.usage and isinstance(choice.usage, dict):
                self._counts = choice.usage, b""
            if choice.finish_reason or draft.finished:
                self._read_finish(draft, step, choice.finish_reason)
                event.leads = event.leads or bool(draft.doubted and not self._upstream.ends_early)
            self._report(draft, step, event, pieces)
        if not self._upstream.first_frame and choices:
            self._upstream.first_frame = frame
        if self._for_body:
            self._add_other_fields(data, event)
        event.ending = self._open <= 0
        return event

    def ends_with_body(self) -> bool:
        for draft in self._drafts.values():
            if draft.doubted and not draft.finished:
                draft.finish_reason = draft.doubted
                self._finish(draft)
        return self._open <= 0

    def body(self) -> Json:
        if self._identity is None:
            raise Unreadable("no choices")
        choices = [draft.json(at, legacy=self._legacy) for at, draft in enumerate(self._in_their_places())]
        kind = "text_completion" if self._legacy else "chat.completion"
        return self._head.json() | self._identity | {"object": kind, "choices": choices}

    def _read_end_mark(self) -> None:
        self.ends_with_body()
        self._upstream.counted = bool((usage := self.usage) and usage.output)
        for draft in self._drafts.values():
            if self._upstream.counted and not draft.finished:
                draft.finish_reason = "stop"
        self._open, self.may_go_on = 0, False

    def _read_finish(self, draft: ChatDraft, step: ChoiceStep, reason: Any) -> None:
        """Gives the step its finish reason, unless that may be one of those that some gateways send early."""
        goes_on = step.text or step.reasoning or any(text for _, text in step.calls)
        if draft.finished and goes_on and self._single and self.may_go_on:
            draft.finished, draft.finish_reason, draft.doubted = False, None, draft.finish_reason
            self._upstream.ends_early = True
            self._open += 1
        if reason and not draft.finished:
            if self._single and (self._upstream.ends_early or (reason == "stop" and not draft.may_be_done())):
                draft.doubted = reason
                return
            draft.finish_reason = reason
        step.finish = reason

    def _add_other_fields(self, data: bytes, event: StreamEvent) -> None:
        try:
            chunk = wire.load_object(data)
        except Unreadable:  # A field that only a body needs is nested too deep.
            event.unread = True
            return
        choices = chunk.pop("choices", None) or ()
        if self._identity is None and choices:
            self._identity = {name: chunk[name] for name in ("id", "created", "model") if chunk.get(name)}
            self._legacy = all("text" in choice and not choice.get("delta") for choice in choices)
        for step, choice in zip(event.data, choices, strict=True):
            self._drafts[step.choice].add_other_fields(choice)
            if choice.get("usage"):
                chunk["usage"] = choice["usage"]
        for name in _PADDING:
            chunk.pop(name, None)
        self._head.add(chunk)


def _tier_in(data: bytes) -> Any:
    """Every chunk has the tier, so it is read only beside the usage."""
    found = wire.load_typed(data, _TIERED) if b"service_tier" in data else None
    return found.service_tier if found else None


def _says_something(choice: _Choice) -> bool:
    """Servers that put usage beside text or a finish reason do so unasked, and clients may rely on it."""
    return bool(choice.finish_reason or choice.text or wire.has_content(choice.delta))
