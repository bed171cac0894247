"""Anthropic Messages."""

from __future__ import annotations

from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.messages.request import MessagesRequest
from loopbreak.dialects.wire import dumps

_ANSWER_TOKENS = 4096  # The API demands a limit, and every model allows this one.


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    key_header = b"x-api-key"
    counting_paths = ("/messages/count_tokens",)

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return MessagesRequest(body, cache)

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(status, code, message, info))

    def question(self, model: str, text: str) -> bytes:
        asked = [{"role": "user", "content": text}]
        return dumps({"model": model, "max_tokens": _ANSWER_TOKENS, "messages": asked})
