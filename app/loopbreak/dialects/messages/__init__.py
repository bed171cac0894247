"""Anthropic Messages."""

from __future__ import annotations

from loopbreak.dialects.base import QUESTION_TOKENS, Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.messages.errors import error_object
from loopbreak.dialects.messages.request import MessagesRequest
from loopbreak.dialects.wire import dumps


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    key_header = b"x-api-key"
    counting_paths = ("/messages/count_tokens",)

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return MessagesRequest(body, cache)

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        asked = [{"role": "user", "content": text}]
        return {"model": model, "max_tokens": QUESTION_TOKENS, "messages": asked}
