"""Ollama's own API: `/api/chat` and `/api/generate`."""

from __future__ import annotations

from loopbreak.dialects.base import Dialect, Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.ollama.chat import OllamaChatRequest
from loopbreak.dialects.ollama.chunks import error_object
from loopbreak.dialects.ollama.generate import GenerateRequest
from loopbreak.dialects.wire import dumps


class OllamaChat(Dialect):
    name = "ollama"
    path = "/api/chat"
    prefix = ""

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return OllamaChatRequest(body, cache)

    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        return dumps(error_object(code, message, info))

    def question(self, model: str, text: str) -> Json:
        return {"model": model, "messages": [{"role": "user", "content": text}], "stream": False}


class OllamaGenerate(OllamaChat):
    name = "ollama_generate"
    path = "/api/generate"

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return GenerateRequest(body, cache)

    def question(self, model: str, text: str) -> Json:
        return {"model": model, "prompt": text, "stream": False}
