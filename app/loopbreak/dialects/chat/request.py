"""A view of a Chat Completions request, and its patched forms."""

from __future__ import annotations

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.address import deployment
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
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.reader import ChatReader, ChatUpstream
from loopbreak.dialects.chat.whole import ChatWhole
from loopbreak.dialects.chat.writer import ChatWriter
from loopbreak.dialects.errors import http_error
from loopbreak.dialects.think import NO_REASONING, join_think
from loopbreak.dialects.turns import edited_turns
from loopbreak_detectors import Message

_CONTEXT = ("tools", "functions", "documents", "user", "safety_identifier")
_LESS_THINKING = {"reasoning_effort": "low", "thinking": {"type": "disabled"}, "enable_thinking": False}
_WITH_USAGE = {"stream_options": {"include_usage": True}}
_WHOLE_ONLY = (
    "audio",
    "background",
    "deferred",
    "echo",
    "return_hidden_states",
    "return_meta_info",
    "return_routed_experts",
    "use_beam_search",
)
"""Request fields that ask for something that chunks do not carry."""


class ChoicesRequest(Request):
    """What Chat Completions and legacy Completions have in common."""

    legacy = False
    schema_paths = (
        "response_format.json_schema.schema",
        "response_format.schema",
        "guided_json",
        "json_schema",
        "structured_outputs.json",
    )

    def __init__(self, body: bytes, address: str) -> None:
        self.body = body
        self._fields = fields = wire.raw_fields(body)
        self.model = wire.field(fields, "model", str) or deployment(address)
        self.stream = bool(wire.field(fields, "stream", bool))
        self.choices = max(1, wire.field(fields, "n", int) or 1)
        self.token_limit = wire.field(fields, "max_completion_tokens", int) or wire.field(
            fields, "max_tokens", int
        )
        self.session = wire.field(fields, "prompt_cache_key", str) or ""
        shape = (wire.field(fields, "response_format", dict) or {}).get("type")
        self.json_mode = shape in ("json_object", "json_schema") or any(
            wire.field(fields, name, dict) for name in ("guided_json", "json_schema", "structured_outputs")
        )
        self._upstream = ChatUpstream()

    def reader(self, for_body: bool = False) -> Reader:
        return ChatReader(self.choices, self._upstream, for_body)

    def writer(self) -> Writer:
        options = wire.field(self._fields, "stream_options", dict) or {}
        return ChatWriter(self._upstream, self.model, bool(options.get("include_usage")), self.legacy)

    def whole(self, body: bytes) -> Whole:
        return ChatWhole(body)

    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        names = [name for name in ("max_completion_tokens", "max_tokens") if name in self._fields]
        changed: Json = dict.fromkeys(names or ["max_tokens"], tokens)
        if no_thinking is None:
            return changed
        # A field that the client itself sent shows that this server takes it.
        changed |= {name: value for name, value in _LESS_THINKING.items() if name in self._fields}
        return changed | wire.merged(self._fields, no_thinking)

    def stream_fields(self) -> Json | None:
        if (
            any(map(self.field, _WHOLE_ONLY))
            or self.field("best_of") not in (None, 1)
            or self.field("prompt_logprobs") is not None  # 0 asks for the prompt's own tokens.
            or any(kind != "text" for kind in wire.field(self._fields, "modalities", list) or ())
        ):
            return None
        return {"stream": True, **wire.merged(self._fields, _WITH_USAGE)}

    def usage_fields(self) -> Json:
        ways = ("stream_options", "include_usage"), ("usage", "include")  # The second is OpenRouter's.
        is_asked = any(wire.as_object(self.field(name)).get(key) for name, key in ways)
        return wire.merged(self._fields, _WITH_USAGE) if self.stream and not is_asked else {}

    def error_of(self, frame: bytes) -> tuple[int, Json]:
        return http_error(wire.load_event(frame))

    def _with(self, changes: Changes, history: Json) -> bytes:
        changed = history | self.sampling(changes) | dict(changes.fields)
        return wire.dumps({**self._fields, **changed}) if changed else self.body


class ChatRequest(ChoicesRequest):
    """A Chat Completions request, whose history has one entry for each message."""

    can_prefill = True

    def __init__(self, body: bytes, cache: MessageCache, address: str = "") -> None:
        super().__init__(body, address)
        if "messages" not in self._fields:
            raise Unreadable("no messages")
        self.messages = cache.parse(wire.raw_items(self._fields["messages"]), chat.parse)
        self.context = {0: cache.digest(self._fields[name] for name in _CONTEXT if name in self._fields)}
        choice = wire.field(self._fields, "tool_choice", object)
        named = isinstance(choice, dict) and choice.get("type") != "allowed_tools"
        self.forced_tool = named or choice in ("required", "any")

    def no_format(self) -> Json | None:
        names = dict.fromkeys(path.partition(".")[0] for path in self.schema_paths)
        return {name: None for name in names if name in self._fields}

    def render(self, changes: Changes) -> bytes:
        if not (changes.edits or changes.tail or changes.prefill is not None):
            return self._with(changes, {})
        raws = wire.raw_items(self._fields["messages"])
        messages = edited_turns(raws, self.messages, changes, _edited, lambda each: chat.content_of(each)[0])
        return self._with(changes, {"messages": messages})

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        native: chat.ChatNative = reply.native
        turn: Json = {
            "role": "assistant",
            "content": join_think(said.reasoning, said.text, native.opener) or None,
        }
        if name := native.reasoning_field or self._reasoning_field():
            turn[name] = said.reasoning or NO_REASONING
        if not said.calls:
            return [turn, {"role": "user", "content": note}]
        calls = [_sendable(call, position) for position, call in enumerate(native.calls)]
        answers = [
            {"role": "tool", "tool_call_id": call["id"], "content": results.get(at, note)}
            for at, call in enumerate(calls)
        ]
        return [turn | native.signed | {"tool_calls": calls}, *answers]

    def reasoning_fields(self, reply: Reply, reasoning: str) -> Json:
        name = reply.native.reasoning_field
        return {name: reasoning} if name and reasoning else {}

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        signed = reply.native.signed if said.reasoning == reply.message.reasoning else {}
        return {"text": said.text, "reasoning": said.reasoning, "signed": {"thinking_blocks": []} | signed}

    def _reasoning_field(self) -> str:
        """Returns the field in which the client sends reasoning back, if it does."""
        for index in reversed(range(len(self.messages))):
            if self.messages[index].reasoning:
                message = wire.load_object(wire.raw_items(self._fields["messages"])[index])
                return next((name for name in chat.REASONING_FIELDS if message.get(name)), "")
        return ""


def _edited(raw: msgspec.Raw, edit: Edit) -> Json:
    message = wire.load_object(raw)
    if edit.rewrite is not None:
        chat.set_text(message, edit.rewrite["text"], edit.rewrite["reasoning"])
        # A stored rewrite that does not name `thinking_blocks` leaves the client's.
        signed = {"thinking_blocks": message.get("thinking_blocks")} | edit.rewrite["signed"]
        for name in chat.SIGNED_FIELDS:
            if name in message and signed.get(name):
                message[name] = signed[name]
            else:
                message.pop(name, None)
    if edit.reasoning is not None:
        chat.trim_reasoning(message, edit.reasoning)
    if edit.note:
        chat.add_note(message, edit.note)
    return message


def _sendable(call: Json, position: int) -> Json:
    """Returns a blocked call as history. Upstreams refuse one with no id, or whose arguments are not JSON."""
    call = {key: value for key, value in call.items() if value and key != "index"}
    call["id"] = call.get("id") or wire.digest([call, position])[:9]  # Mistral wants nine alphanumerics.
    if "custom" not in call:
        read = chat.call_of(call)
        arguments = read.arguments if wire.is_object(read.arguments) else "{}"
        call |= {"type": "function", "function": {"name": read.name, "arguments": arguments}}
    return call
