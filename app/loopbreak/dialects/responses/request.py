"""A view of a Responses request, and its patched forms."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from msgspec import Raw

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
from loopbreak.dialects.errors import http_error
from loopbreak.dialects.framer import SseFramer
from loopbreak.dialects.responses import edits, items
from loopbreak.dialects.responses.input import InputItems
from loopbreak.dialects.responses.reader import Opening, ResponsesReader
from loopbreak.dialects.responses.whole import ResponsesWhole
from loopbreak.dialects.responses.writer import ResponsesWriter
from loopbreak.dialects.wire import objects
from loopbreak_detectors import Message

_CLIENT_TOOLS = ("function", "custom", "shell", "local_shell", "apply_patch")
_CONTEXT = ("tools", "prompt", "conversation", "user", "safety_identifier")
_OUTCOME = (
    "created_at",
    "previous_response_id",
    "status",
    "incomplete_details",
    "error",
    "usage",
    "loopbreak",
)
_REFUSES_SAMPLING = re.compile(r"(?:openai/)?(?:o\d|gpt-[5-9]|codex)")
"""OpenAI's reasoning models, which take no sampling field unless their reasoning is off."""


class ResponsesRequest(Request):
    """A Responses request, whose history may be held upstream."""

    refuses_in_stream = True
    schema_paths = ("text.format.schema",)
    standard_prefill = False

    def __init__(self, body: bytes, cache: MessageCache) -> None:
        self.body = body
        self._fields = fields = wire.raw_fields(body)
        self.model = wire.field(fields, "model", str) or ""
        self.stream = bool(wire.field(fields, "stream", bool))
        self.token_limit = wire.field(fields, "max_output_tokens", int)
        self.session = wire.field(fields, "prompt_cache_key", str) or ""
        self.previous = wire.field(fields, "previous_response_id", str) or ""
        shape = (wire.field(fields, "text", dict) or {}).get("format")
        self.json_mode = isinstance(shape, dict) and shape.get("type") in ("json_object", "json_schema")
        self.forced_tool = _forces_call(wire.field(fields, "tool_choice", object))
        self._history = history = InputItems(fields.get("input"), cache)
        # In a chain, the instructions would come between a call and its result.
        has_lead = not self.previous and bytes(fields.get("instructions", b"null")) not in (b"null", b'""')
        lead = cache.parse([fields["instructions"]], items.parse_instructions) if has_lead else []
        self.messages, self._lead = lead + history.messages, len(lead)
        self.context = {self._lead + index: each for index, each in history.unread.items()}
        named = cache.digest(fields[name] for name in _CONTEXT if name in fields)
        self.context[0] = named + self.context.get(0, "")
        self.in_conversation = in_conversation = bool(wire.field(fields, "conversation", object))
        self.background = bool(wire.field(fields, "background", bool))
        self.can_retry = not (in_conversation or self.background)
        self.can_prefill = self.can_retry and not (self.json_mode or self.forced_tool)
        self.stored = wire.field(fields, "store", bool) is not False and not in_conversation
        self.linkable = self.stored and (bool(self.previous) or not history.has_turn)
        self._opening = Opening()

    def render(self, changes: Changes) -> bytes:
        changed = self.sampling(changes) | dict(changes.fields)
        link = changes.link
        if changes.edits or changes.tail or changes.prefill or (link and link["input"]):
            changed["input"] = self._input(changes)
        if link and link["previous"] != self.previous:
            changed["previous_response_id"] = link["previous"]
        if not changed:
            return self.body
        fields = {**self._fields, **changed}
        if link and not link["previous"]:
            fields.pop("previous_response_id", None)
        return wire.dumps(fields)

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        return edits.hidden_turn(reply, said, note, results)

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return edits.rewrite(reply, said, joined=joined)

    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        less = {"reasoning": {"effort": "low"}} if "reasoning" in self._fields else {}
        extras = {} if no_thinking is None else wire.merged(self._fields, less | no_thinking)
        return {"max_output_tokens": tokens, **extras}

    def stream_fields(self) -> Json | None:
        # A request in the background is answered at once.
        return None if self.field("background") else {"stream": True}

    def error_of(self, frame: bytes) -> tuple[int, Json]:
        event = wire.load_event(frame)
        error = event.get("error") or wire.as_object(event.get("response")).get("error")
        flat = {key: event[key] for key in ("message", "param", "code") if key in event}
        return http_error(event | {"error": error or flat})

    def link(self, changes: Changes, upstream_id: str, rewrite: Json | None) -> Json | None:
        """Returns `previous`, the stored response to continue if any, and `input`, which that one lacks."""
        if upstream_id:
            return {"previous": upstream_id, "input": []}
        previous = changes.link["previous"] if changes.link else self.previous
        turn = rewrite["items"] if rewrite else []
        return {"previous": previous, "input": wire.loads(wire.dumps(self._input(changes))) + turn}

    def outcome(self, ending: bytes, *, with_output: bool) -> Json | None:
        response = _final_response(ending)
        names = (*_OUTCOME, "output", "output_text") if with_output else _OUTCOME
        return {name: response[name] for name in names if name in response} if response else None

    def rescue(self, body: bytes, error: bytes) -> tuple[bytes, dict[str, str]] | None:
        try:
            fields = wire.raw_fields(body)
            history = objects(wire.field(fields, "input", list))
        except Unreadable:
            return None
        kept = edits.without_cut_items(history, error.decode(errors="replace"))
        return None if kept is None else (wire.dumps({**fields, "input": kept}), {})

    def reader(self, for_body: bool = False) -> Reader:
        return ResponsesReader(self._opening, for_body)

    def writer(self) -> Writer:
        return ResponsesWriter(self._opening, self.model)

    def whole(self, body: bytes) -> Whole:
        return ResponsesWhole(body)

    def _tool_lists(self) -> list[Raw]:
        listed = (wire.raw_fields(bytes(item)).get("tools") for item in self._history.tool_items)
        return [*super()._tool_lists(), *(each for each in listed if each is not None)]

    def _input(self, changes: Changes) -> list[Any]:
        raws = self._history.items
        changed: list[Any] = list(changes.link["input"]) if changes.link else []
        done = 0
        for index in sorted(changes.edits):
            if not self._lead <= index < len(self.messages):
                continue
            start, end = self._history.spans[index - self._lead]
            edit = changes.edits[index]
            changed += raws[done:start]
            changed += [] if edit.drop else [*edit.before, *_edited(raws[start:end], edit)]
            done = end
        prefill = [edits.prefill(changes.prefill)] if changes.prefill else []
        return [*changed, *raws[done:], *changes.tail, *prefill]

    def _possible_sampling(self, changes: Changes) -> Json:
        """Leaves out penalties, which the API lacks, unless the client's own use shows that they work."""
        thinks = (wire.field(self._fields, "reasoning", dict) or {}).get("effort") != "none"
        refused = thinks and _REFUSES_SAMPLING.match(str(changes.fields.get("model", self.model)))
        taken = {*self._fields, *changes.server_takes, *(() if refused else ("temperature", "top_p"))}
        return {name: value for name, value in changes.sampling.items() if name in taken}


def _edited(raws: list[Any], edit: Edit) -> list[Any]:
    if edit.rewrite is None and edit.reasoning is None and not edit.note:
        return raws
    group = [wire.load_object(raw) for raw in raws]
    if edit.rewrite is not None:
        group = edits.rewritten(group, edit.rewrite)
    if edit.reasoning is not None:
        group = edits.trimmed(group, edit.reasoning)
    if edit.note and group:
        group[-1:] = edits.noted(group[-1], edit.note)
    return group


def _final_response(ending: bytes) -> Json | None:
    """Reads a whole body, or the end of a stream, whose last response an end mark may follow."""
    with suppress(Unreadable):
        return wire.load_object(ending)
    for frame in reversed(SseFramer().feed(ending)):
        with suppress(Unreadable):
            if response := wire.as_object(wire.load_event(frame).get("response")):
                return response
    return None


def _forces_call(choice: Any) -> bool:
    if isinstance(choice, dict):
        return choice.get("type") in _CLIENT_TOOLS or choice.get("mode") == "required"
    return bool(choice == "required")
