"""The local model servers that we can tell from their replies, and what a retry may ask of each."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from loopbreak.dialects.wire import Json

_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@dataclass(frozen=True, slots=True)
class ModelServer:
    """Each mapping has the request fields that it takes, for each dialect in which it can."""

    name: str = ""
    sign: bytes = b""
    """A pattern for its `Server` header or a reply's JSON. A model's text has its quotes escaped."""
    prefill: Mapping[str, Json] = field(default_factory=dict)
    """To continue a last assistant message."""
    reasoning_prefill: Mapping[str, Json] = field(default_factory=dict)
    """To continue inside that message's reasoning."""
    no_thinking: Mapping[str, Json] = field(default_factory=dict)


UNKNOWN = ModelServer()
_SERVERS = (
    ModelServer(
        "llama.cpp",
        rb'\Allama\.cpp|"system_fingerprint": ?"b\d+-[0-9a-f]{6,}"|"timings": ?\{ ?"(?:cache|prompt)_n"',
        prefill={"chat": {}, "responses": {}, "messages": {}},
        reasoning_prefill={"chat": _CONTINUE | {"continue_final_message": "reasoning_content"}},
        no_thinking={"chat": _NO_THINKING, "responses": _NO_THINKING},
    ),
    # Before vLLM, some of whose fields it has too.
    ModelServer(
        "SGLang",
        rb'"matched_stop":',
        prefill={"chat": {"continue_final_message": True}},
        no_thinking={"chat": _NO_THINKING},
    ),
    ModelServer(
        "vLLM",
        rb'"system_fingerprint": ?"vllm-|"(?:prompt_)?token_ids": ?[n\[]',
        prefill={"chat": _CONTINUE, "responses": {}},
        no_thinking={"chat": _NO_THINKING},
    ),
    ModelServer(
        "Ollama",
        rb'"system_fingerprint": ?"fp_ollama"|"id": ?"resp_\d{1,6}"',
        prefill={"chat": {}, "responses": {}},
        no_thinking={"chat": {"reasoning_effort": "none"}},
    ),
)
_SIGNS = [(re.compile(server.sign), server) for server in _SERVERS]
_ENDS = 1024
"""The signs stand around a reply's text, so no more than this is read at each end."""


def recognise(data: bytes) -> ModelServer | None:
    """The server that sent this `Server` header, event or whole reply."""
    if len(data) > 2 * _ENDS:
        data = data[:_ENDS] + data[-_ENDS:]
    return next((server for sign, server in _SIGNS if sign.search(data)), None)
