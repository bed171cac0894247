"""A view of a Messages request, and its patched forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import (
    NO_RESULTS,
    Changes,
    Edit,
    Json,
    Reader,
    Reply,
    Request,
    Results,
    Unreadable,
    Whole,
    Writer,
)
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.messages import errors, wire_message
from loopbreak.dialects.messages.reader import MessagesReader, MessageStart
from loopbreak.dialects.messages.whole import MessagesWhole
from loopbreak.dialects.messages.writer import MessagesWriter
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_CONTEXT = ("tools", "thread")
_RIVALS = {"temperature": "top_p", "top_p": "temperature", "top_k": ""}
"""The API's sampling fields, each with the one that it may not be sent with."""


class MessagesRequest(Request):
    """A Messages request, in which one entry of the history may hold several messages."""

    refuses_in_stream = True
    schema_paths = "output_config.format.schema", "output_format.schema"

    def __init__(self, body: bytes, cache: MessageCache, model: str = "") -> None:
        """`model` is the one that the address names, if any."""
        self.body = body
        self._fields = fields = wire.raw_fields(body)
        if "messages" not in fields:
            raise Unreadable("no messages")
        self._entries = cache.parse(wire.raw_items(fields["messages"]), wire_message.parse)
        messages = cache.parse([fields["system"]], wire_message.parse_system) if "system" in fields else []
        self._starts = []
        """For each entry, the index of its first message, and at the end their number."""
        user_id = string(self._object("metadata").get("user_id"))
        self.own_session = _session(user_id)
        self.session = self.own_session or user_id
        context = {0: cache.digest(fields[name] for name in _CONTEXT if name in fields) + user_id}
        for each in self._entries:
            self._starts.append(len(messages))
            if each.unread:
                context[len(messages)] = context.get(len(messages), "") + each.unread
            if not (each.aside and messages and messages[-1].role in ("user", "tool")):
                messages += each.messages
        self._starts.append(len(messages))
        self.messages, self.context = messages, context
        self.model = model or wire.field(fields, "model", str) or ""
        self.stream = bool(wire.field(fields, "stream", bool))
        self.token_limit = wire.field(fields, "max_tokens", int)
        self.json_mode = bool(self._object("output_config").get("format") or self._object("output_format"))
        self.forced_tool = self._object("tool_choice").get("type") in ("any", "tool")
        self.can_retry = not self._object("thread")
        mode = self._object("thinking").get("type")
        # Newer models think unless told not to, which shows only in their earlier turns.
        self._thinks = mode != "disabled" if mode else any(each.signed for each in self._entries)
        self.can_prefill = self.can_retry and not (self._thinks or self.json_mode or self.forced_tool)
        self._head = MessageStart()

    def reader(self, for_body: bool = False) -> Reader:
        return MessagesReader(self._head)

    def writer(self) -> Writer:
        return MessagesWriter(self._head, self.model, self.json_mode)

    def whole(self, body: bytes) -> Whole:
        return MessagesWhole(body)

    def render(self, changes: Changes) -> bytes:
        changed: Json = {}
        if changes.edits or changes.tail or changes.prefill or any(each.cut for each in self._entries):
            changed["messages"] = self._continued(self._edited(changes.edits), changes)
        changed |= self.sampling(changes) | dict(changes.fields)
        return wire.dumps({**self._fields, **changed}) if changed else self.body

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        blocks = content.saying(reply.native, said)
        note = note if note.strip() else content.FILLER
        calls = enumerate(block for block in blocks if block.get("type") == "tool_use")
        answer = [content.refusing(call, results.get(at, note)) for at, call in calls] or [
            content.text_block(note)
        ]
        return [{"role": "assistant", "content": blocks}, {"role": "user", "content": answer}]

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return {"content": wire_message.stored(content.saying(reply.native, said), has_thinking=not joined)}

    def no_calls(self) -> Json:
        return {"tool_choice": {"type": "none"}}

    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        less = {} if no_thinking is None else {"thinking": {"type": "disabled"}, **no_thinking}
        return {"max_tokens": tokens, **less}

    def stream_fields(self) -> Json | None:
        # Under `resumption`, a stream takes back blocks that it has begun.
        return {"stream": True} if self._object("resumption").get("type", "disabled") == "disabled" else None

    def error_of(self, frame: bytes) -> tuple[int, Json]:
        return errors.error_of(wire.load_event(frame))

    def rescue(self, body: bytes, error: bytes) -> tuple[bytes, dict[str, str]] | None:
        return errors.rescue(body, error)

    def _object(self, name: str) -> Json:
        return wire.field(self._fields, name, dict) or {}

    def _edited(self, edits: Mapping[int, Edit]) -> list[Any]:
        entries: list[Any] = []
        for at, raw in enumerate(wire.raw_items(self._fields["messages"])):
            start, end = self._starts[at], self._starts[at + 1]
            own = {index - start: edits[index] for index in range(start, end) if index in edits}
            if any(edit.drop for edit in own.values()):
                continue
            if not (own or self._entries[at].cut):
                entries.append(raw)
                continue
            patched = wire.load_object(raw)
            if patched["role"] == "assistant":
                edit = own.get(0, Edit())
                entries += edit.before
                wire_message.edit_turn(patched, edit)
            else:
                for part, edit in own.items():
                    if edit.note:
                        wire_message.add_note(patched, part, edit.note)
            entries.append(patched)
        return entries

    def _continued(self, entries: list[Any], changes: Changes) -> list[Any]:
        # A client's own prefill is the start of the reply, so it stays last. A paused turn stays in place.
        own = [entries.pop()] if self._entries and self._entries[-1].only_text else []
        if prefill := (changes.prefill or "").rstrip():  # The API refuses white space at the end.
            start = wire.load_object(wire.dumps(own[0])) if own else {"role": "assistant"}
            wire_message.append_text(start, prefill)
            own = [start | dict(changes.prefill_message_fields)]
        return [*entries, *changes.tail, *own]

    def _possible_sampling(self, changes: Changes) -> Json:
        hidden = (block for turn in changes.tail for block in content.blocks_of(turn.get("content")))
        fixed = self._thinks or any(map(content.is_signed, hidden))
        allowed: Json = {}
        for name, value in changes.sampling.items():
            if name in changes.server_takes or (name in self._fields and name not in _RIVALS):
                allowed[name] = value
            elif not fixed and name in _RIVALS and _RIVALS[name] not in (*self._fields, *allowed):
                too_high = name == "temperature" and isinstance(value, int | float) and value > 1
                allowed[name] = 1 if too_high else value
        return allowed


def _session(user_id: str) -> str:
    """Returns the session id that Claude Code packs into `metadata.user_id`, as JSON or after `_session_`."""
    if not user_id.startswith("{"):
        return user_id.rpartition("_session_")[2] if "_session_" in user_id else ""
    try:
        return string(wire.load_object(user_id.encode(errors="replace")).get("session_id"))
    except Unreadable:
        return ""
