"""OpenAI Chat Completions, as the many servers that copy it speak it."""

from __future__ import annotations

from loopbreak.dialects.address import at_deployment
from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.chat.request import ChatRequest
from loopbreak.dialects.wire import dumps, openai_error


class Chat(Dialect):
    """The Chat Completions API."""

    name = "chat"
    path = "/chat/completions"

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return ChatRequest(body, cache, address)

    def address(self, own: str, model: str, like: str = "", *, streams: bool = False) -> str:
        return at_deployment(own, model) if model else own

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(openai_error(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [{"role": "user", "content": text}]}
