"""The kinds of model server: how each is told from its replies, and what a retry may ask of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopbreak.dialects.wire import Json

_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
_BASIC = ("temperature", "top_p")
_PENALTIES = (*_BASIC, "top_k", "presence_penalty", "frequency_penalty")
_REQUEST_IDS = ("rid", "request_id")


@dataclass(frozen=True, slots=True)
class ModelServer:
    """Each mapping has the request fields that it takes, for each dialect in which it can."""

    name: str = ""
    """The setting `retry.server` calls the server this."""
    sign: bytes = b""
    """This pattern finds its `Server` header or its replies' JSON. A model's text has its quotes escaped."""
    sampling: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The server takes these, though the API's owner does not, or not while the model thinks."""
    prefill: Mapping[str, Json] = field(default_factory=dict)
    """These fields make the server continue a last assistant message."""
    reasoning_prefill: Mapping[str, Json] = field(default_factory=dict)
    """These fields make the server continue inside a last assistant message's reasoning."""
    no_thinking: Mapping[str, Json] = field(default_factory=dict)
    job_header: bytes = b""
    """With this request header, the server goes on generating after the connection closes."""
    job_paths: Sequence[str] = ()
    """A DELETE to one of these stops such a job. The value of `job_header` goes in the braces."""


UNKNOWN = ModelServer()
_SERVERS = (
    ModelServer(
        "llama.cpp",
        rb'\Allama\.cpp|"system_fingerprint": ?"b\d+-[0-9a-f]{6,}"|"timings": ?\{ ?"(?:cache|prompt)_n"',
        sampling={
            "responses": (*_PENALTIES, "min_p", "repeat_penalty", "repeat_last_n", "dry_multiplier"),
            "messages": (*_BASIC, "top_k"),
        },
        prefill={"chat": _CONTINUE, "responses": {}, "messages": {}},
        reasoning_prefill={"chat": _CONTINUE | {"continue_final_message": "reasoning_content"}},
        no_thinking={"chat": _NO_THINKING, "responses": _NO_THINKING},
        job_header=b"x-conversation-id",
        job_paths=("/v1/stream/{}", "/v1/stream?conv_id={}"),
    ),
    # Before vLLM, some of whose fields it has too.
    ModelServer(
        "sglang",
        rb'"matched_stop":',
        sampling={"responses": (*_PENALTIES, "min_p", "repetition_penalty"), "messages": (*_BASIC, "top_k")},
        prefill={"chat": {"continue_final_message": True}},
        no_thinking={"chat": _NO_THINKING},
    ),
    ModelServer(
        "vllm",
        rb'"system_fingerprint": ?"vllm-|"(?:prompt_)?token_ids": ?[n\[]|"output_messages": ?null',
        sampling={"responses": (*_PENALTIES, "repetition_penalty"), "messages": (*_BASIC, "top_k")},
        prefill={"chat": _CONTINUE, "responses": {}},
        no_thinking={"chat": _NO_THINKING},
    ),
    # No prefill: the template that it picks for an imported model closes the last turn and starts a new one.
    ModelServer(
        "ollama",
        rb'"system_fingerprint": ?"fp_ollama"|"id": ?"resp_\d{1,6}"|\A\{"model": ?"[^"]*", ?"created_at": ?"',
        sampling={"responses": _BASIC, "messages": (*_BASIC, "top_k")},
        no_thinking={"chat": {"reasoning_effort": "none"}},
    ),
)
SERVERS = {server.name: server for server in _SERVERS} | {"other": UNKNOWN}
_SIGNS = [(re.compile(server.sign), server) for server in _SERVERS]
_ENDS = 1024
"""The signs stand around a reply's text, so no more than this is read at each end."""


def recognise(data: bytes) -> ModelServer | None:
    """Returns the server that sent this `Server` header, event or whole reply."""
    if len(data) > 2 * _ENDS:
        data = data[:_ENDS] + data[-_ENDS:]
    return next((server for sign, server in _SIGNS if sign.search(data)), None)


def reports_repetition(error: bytes) -> bool:
    """Tells whether this is Ollama's error for a model that repeats one token."""
    return b"token repeat limit reached" in error


def fresh_request_ids(own: Callable[[str], Any], number: int) -> Json:
    """Returns new ids, as a server refuses one that it is still stopping. SGLang aborts by an id's start."""
    return {name: f"{own(name)}-{number}" for name in _REQUEST_IDS if isinstance(own(name), str)}
