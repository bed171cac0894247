"""Gemini's `generateContent` and `streamGenerateContent`, of the Gemini API and of Vertex AI."""

from __future__ import annotations

from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.gemini.address import STREAM, WHOLE, Address
from loopbreak.dialects.gemini.chunks import error_object
from loopbreak.dialects.gemini.request import GeminiRequest
from loopbreak.dialects.wire import dumps


class Gemini(Dialect):
    name = "gemini"
    path = WHOLE
    stream_path = STREAM
    prefix = "/v1beta/models/-"
    key_header = b"x-goog-api-key"

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return GeminiRequest(body, cache, Address.of(address))

    def address(self, own: str, model: str, like: str = "", *, streams: bool = False) -> str:
        address, asked = Address.of(own), Address.of(like)
        address = address.asking(streams=streams or asked.streams, sse=streams or asked.sse)
        return str(address.with_model(model) if model else address)

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(status, code, message, info))

    def question(self, model: str, text: str) -> Json:
        return {"contents": [{"role": "user", "parts": [{"text": text}]}]}
