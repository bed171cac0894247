"""What requests to `/api/chat` and `/api/generate` have in common."""

from __future__ import annotations

from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import QUESTION_TOKENS, Changes, Json, Reader, Request, Unreadable, Whole, Writer
from loopbreak.dialects.framer import Framer, LineFramer
from loopbreak.dialects.ollama.chunks import Route
from loopbreak.dialects.ollama.reader import OllamaReader
from loopbreak.dialects.ollama.whole import OllamaWhole
from loopbreak.dialects.ollama.writer import OllamaWriter
from loopbreak.dialects.wire import as_object
from loopbreak_detectors import Message
from loopbreak_detectors.message import Role
from loopbreak_detectors.steps.pictures import lend_picture

_DEFAULT_TEMPERATURE = 0.8
"""Ollama uses this where a Modelfile has none."""


class OllamaRequest(Request):
    """A request to Ollama's own API, which streams unless it is told not to."""

    stream_type = b"application/x-ndjson"
    schema_paths = ("format",)

    def __init__(self, body: bytes, *, chat: bool) -> None:
        self.body = body
        self._fields = fields = wire.raw_fields(body)
        if "model" not in fields:
            raise Unreadable("no model")
        self.model = wire.field(fields, "model", str) or ""
        self.stream = self.field("stream") is not False
        self._options = as_object(self.field("options"))
        limit = self._options.get("num_predict")
        self.token_limit = limit if isinstance(limit, int) and limit > 0 else None
        self.json_mode = bool(self.field("format"))
        self._route = Route(chat, None if chat else fields.get("context"))

    @property
    def stop_sequences(self) -> list[str]:
        return wire.strings(self._options.get("stop"))

    def own_sampling(self, name: str) -> Any:
        return self._options.get(name)

    def sampling(self, changes: Changes) -> Json:
        """A request with no temperature has its Modelfile's, which may be 0, so a retry always states one."""
        changed = super().sampling(changes)
        is_unset = self.own_sampling("temperature") is None and "temperature" in changes.sampling
        return {"temperature": _DEFAULT_TEMPERATURE} | changed if is_unset else changed

    def no_calls(self) -> Json:
        return {"tools": []}  # The API has no `tool_choice`.

    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        # A model that takes a level, as gpt-oss does, ignores false.
        less = {"think": "low" if isinstance(self.field("think"), str) else False}
        return {"options": {"num_predict": tokens}} | ({} if no_thinking is None else less | no_thinking)

    def question_fields(self, no_thinking: Json | None) -> Json:
        """Keeps the options, since Ollama loads the model anew for another size of context."""
        options = {name: value for name, value in self._options.items() if name != "stop"}
        short = self.short_reply(QUESTION_TOKENS, {})
        return super().question_fields(None) | short | {"options": options | short["options"]}

    def stream_fields(self) -> Json | None:
        """Returns None for a request that only loads or unloads the model."""
        return {"stream": True} if any(each.text or each.media for each in self.messages) else None

    def error_of(self, frame: bytes) -> tuple[int, Json]:
        error = wire.load_object(frame)
        return wire.error_status(error.get("status")) or 500, error

    def framer(self, content_type: bytes, *, asked: bool) -> Framer | None:
        streamed = b"ndjson" in content_type or self.stream or (asked and b"json" not in content_type)
        return LineFramer() if streamed else None

    def reader(self, for_body: bool = False) -> Reader:
        return OllamaReader(self._route, for_body)

    def writer(self) -> Writer:
        return OllamaWriter(self._route, self.model)

    def whole(self, body: bytes) -> Whole:
        return OllamaWhole(body, self._route)

    def _with(self, changes: Changes, history: Json) -> bytes:
        changed = history | dict(changes.fields)
        if options := as_object(changed.get("options")) | self.sampling(changes):
            changed["options"] = self._options | options
        return wire.dumps({**self._fields, **changed}) if changed else self.body


def with_images(role: Role, text: str, images: Any, call_id: str = "") -> Message:
    found = wire.strings(images)
    message = Message(role, text, call_id=call_id, media=tuple(map(wire.digest, found)))
    if len(found) == 1:
        lend_picture(message, found[0])
    return message
