"""Anthropic Messages, also as Vertex AI serves it, with the model in the address."""

from __future__ import annotations

from loopbreak.dialects.address import GoogleAddress
from loopbreak.dialects.base import QUESTION_TOKENS, Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.messages.request import MessagesRequest
from loopbreak.dialects.wire import dumps, raw_fields

_WHOLE, _STREAM = ":rawPredict", ":streamRawPredict"
_VERTEX_VERSION = "vertex-2023-10-16"


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    key_header = b"x-api-key"
    counting_paths = ("/messages/count_tokens",)

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        vertex = _on_vertex(address)
        return MessagesRequest(body, cache, vertex.model if vertex and vertex.model != "count-tokens" else "")

    def address(self, own: str, model: str, like: str = "", *, streams: bool = False) -> str:
        if not (vertex := _on_vertex(own)):
            return own
        return vertex.asking(model, _STREAM if streams or GoogleAddress.of(like).streams else _WHOLE)

    def addressed(self, body: bytes, address: str, model: str) -> bytes:
        fields: Json = dict(raw_fields(body))
        if _on_vertex(address):
            fields.pop("model", None)
            return dumps({"anthropic_version": _VERTEX_VERSION} | fields)
        return dumps(fields | {"model": model}) if fields.pop("anthropic_version", None) else body

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        asked = [{"role": "user", "content": text}]
        return {"model": model, "max_tokens": QUESTION_TOKENS, "messages": asked}


def _on_vertex(address: str) -> GoogleAddress | None:
    found = GoogleAddress.of(address) if "awPredict" in address else None
    return found if found and found.method in (_WHOLE, _STREAM) else None
