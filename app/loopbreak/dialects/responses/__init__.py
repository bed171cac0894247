"""OpenAI Responses, with the variants of the servers that copy it."""

from __future__ import annotations

from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.responses.request import ResponsesRequest
from loopbreak.dialects.wire import dumps, openai_error


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    counting_paths = ("/responses/input_tokens",)
    compacting_paths = ("/responses/compact",)

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return ResponsesRequest(body, cache)

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(openai_error(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        return {"model": model, "input": [{"role": "user", "content": text}], "store": False}
