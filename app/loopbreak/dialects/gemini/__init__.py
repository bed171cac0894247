"""Gemini's `generateContent` and `streamGenerateContent`, of the Gemini API and of Vertex AI."""

from __future__ import annotations

from loopbreak.dialects.address import GoogleAddress
from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.gemini.chunks import error_object
from loopbreak.dialects.gemini.request import GeminiRequest
from loopbreak.dialects.wire import dumps


class Gemini(Dialect):
    name = "gemini"
    path = ":generateContent"
    stream_path = ":streamGenerateContent"
    prefix = "/v1beta/models/-"
    key_header = b"x-goog-api-key"

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return GeminiRequest(body, cache, GoogleAddress.of(address))

    def address(self, own: str, model: str, like: str = "", *, streams: bool = False) -> str:
        asked = GoogleAddress.of(like)
        method = self.stream_path if streams or asked.streams else self.path
        return GoogleAddress.of(own).asking(model, method, sse=streams or (asked.streams and asked.sse))

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        return {"contents": [{"role": "user", "parts": [{"text": text}]}]}
