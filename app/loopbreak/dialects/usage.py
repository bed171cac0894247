"""What a call to a model is billed for, and how each API reports that."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from loopbreak.dialects.wire import Json, as_object, count, objects, string

LONG_CACHE_WRITE, AUDIO_INPUT = "cache_write_1h_tokens", "input_audio_tokens"
AUDIO_OUTPUT, IMAGE_OUTPUT, SEARCHES = "output_audio_tokens", "output_image_tokens", "web_searches"
"""These kinds have prices of their own. The names are those of genai-prices, and are stored."""
DEARER_TIERS = ("priority", "fast", "ultrafast")
LOCAL = "local"
"""This stands for the tier of a reply that the user's own server wrote, whatever the model is called."""
_OBJECT = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_COUNT = re.compile(r'"((?:prompt_)?eval_count|service_tier)"\s*:\s*(?=[\d"])')
_JSON = json.JSONDecoder()


class Usage(Struct, frozen=True):
    """The tokens that one attempt used, or several together."""

    input: int = 0
    """The input is counted as the API's own main input field counts it."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_apart: bool = False
    """The API leaves `cache_read` and `cache_write` out of `input`."""
    reasoning: int = 0
    """This much of the output is reasoning, which the reply may not show."""
    kinds: Mapping[str, int] = {}
    """These parts of the counts, and searches, have prices of their own."""
    tier: str = ""
    """The upstream names this service tier. It is `default` for any that has the usual prices."""
    model: str = ""
    """The provider had this model do the work, in place of the one that was asked."""
    beside: tuple[Usage, ...] = ()
    """The provider bills this work too, such as a compaction, and leaves it out of the counts above."""

    @property
    def all_input(self) -> int:
        return self.input + (self.cache_read + self.cache_write if self.cache_apart else 0)


def tier_of(*names: Any) -> str:
    """Returns `Usage.tier` for the fields that may name one."""
    given = [name.lower().removeprefix("on_demand_") for name in names if name and isinstance(name, str)]
    return next((name for name in given if name in (*DEARER_TIERS, "flex")), "default" if given else "")


def is_local(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Tells a reply of llama.cpp, which takes any model name. A model could write the signs in a body."""
    return (b"server", b"llama.cpp") in headers


def of_chat(reply: Json, known: Usage | None = None) -> Usage | None:
    """Reads a chunk, a choice or a whole reply of Chat Completions or Completions."""
    if not isinstance(usage := reply.get("usage"), dict):
        return known
    prompt = as_object(usage.get("prompt_tokens_details"))
    completion = as_object(usage.get("completion_tokens_details"))
    input, output = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    read = count(prompt.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    written = count(prompt.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    reasoning = count(completion.get("reasoning_tokens") or usage.get("reasoning_tokens"))
    # xAI and Google leave reasoning out of the completion, and some gateways the cache out of the prompt.
    rest = max(count(usage.get("total_tokens")) - input - output, reasoning if reasoning > output else 0)
    cache_apart = 0 < rest != reasoning and rest in (written, read + written)
    hidden = 0 if cache_apart else rest
    kinds = {
        LONG_CACHE_WRITE: _long_writes(prompt.get("cache_creation_token_details")),
        AUDIO_INPUT: count(prompt.get("audio_tokens")),
        AUDIO_OUTPUT: count(completion.get("audio_tokens")),
        IMAGE_OUTPUT: count(completion.get("image_tokens")),
    }
    if cache_apart and rest == written:
        input, cache_apart = input + written, False
    tier = tier_of(reply.get("service_tier"))
    return Usage(input, output + hidden, read, written, cache_apart, reasoning or hidden, _used(kinds), tier)


def of_responses(response: Json, known: Usage | None = None) -> Usage | None:
    """Reads a response or a compaction."""
    if not isinstance(usage := response.get("usage"), dict):
        return known
    details = as_object(usage.get("input_tokens_details"))
    searches = sum(item.get("type") == "web_search_call" for item in objects(response.get("output")))
    return Usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(details.get("cached_tokens")),
        count(details.get("cache_write_tokens")),
        reasoning=count(as_object(usage.get("output_tokens_details")).get("reasoning_tokens")),
        kinds=_used({SEARCHES: searches}),
        tier=tier_of(response.get("service_tier")),
    )


def of_messages(message: Json, known: Usage | None = None) -> Usage | None:
    """Reads a message or a `message_delta` event. What that lacks stays as `known` has it."""
    if not isinstance(usage := message.get("usage"), dict):
        return known
    whole, steps = _of_step(usage, known or Usage()), objects(usage.get("iterations"))
    fallbacks = [string(step.get("model")) for step in steps if step.get("type") == "fallback_message"]
    model = fallbacks[-1] if fallbacks else ""

    def is_left_out(step: Json) -> bool:
        if step.get("type") in ("message", "fallback_message"):
            return bool(model) and step.get("model") != model
        return True

    beside = tuple(
        replace(_of_step(step, Usage()), model=string(step.get("model")))
        for step in filter(is_left_out, steps)
    )
    return replace(whole, model=model, beside=beside) if steps else whole


def of_gemini(chunk: Json, known: Usage | None = None) -> Usage | None:
    """Reads a chunk or a whole reply."""
    if not isinstance(usage := chunk.get("usageMetadata"), dict):
        return known

    def of_modality(details: str, name: str) -> int:
        listed = objects(usage.get(details))
        return sum(count(each.get("tokenCount")) for each in listed if each.get("modality") == name)

    thoughts, of_tools = count(usage.get("thoughtsTokenCount")), count(usage.get("toolUsePromptTokenCount"))
    kinds = {
        AUDIO_INPUT: of_modality("promptTokensDetails", "AUDIO") - of_modality("cacheTokensDetails", "AUDIO"),
        AUDIO_OUTPUT: of_modality("candidatesTokensDetails", "AUDIO"),
        IMAGE_OUTPUT: of_modality("candidatesTokensDetails", "IMAGE"),
    }
    return Usage(
        count(usage.get("promptTokenCount")),
        count(usage.get("candidatesTokenCount")) + thoughts,
        count(usage.get("cachedContentTokenCount")),
        reasoning=thoughts,
        kinds=_used(kinds),
        tier=tier_of(usage.get("serviceTier"), usage.get("trafficType")),
        beside=(Usage(of_tools),) if of_tools else (),
    )


def _of_ollama(chunk: Json, known: Usage | None = None) -> Usage | None:
    if "eval_count" not in chunk:
        return known
    return Usage(count(chunk.get("prompt_eval_count")), count(chunk["eval_count"]))


_READERS: dict[str, Callable[[Json, Usage | None], Usage | None]] = {
    "responses": of_responses,
    "messages": of_messages,
    "gemini": of_gemini,
    "ollama": _of_ollama,
    "ollama_generate": _of_ollama,
}


class BodyEnd:
    """Keeps the end of a body that passes unread, since every API has its usage there."""

    SIZE = 1 << 16

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self._data += data[-self.SIZE :]
        del self._data[: -self.SIZE]

    def usage(self, dialect: str, known: Usage | None = None) -> Usage | None:
        """Returns the last usage so far, or else `known`. A model's text has its quotes escaped."""
        if b"usage" not in self._data and b"eval_count" not in self._data:
            return known
        text, fields = self._data.decode(errors="replace"), Json()
        for found in _COUNT.finditer(text):
            fields[found[1]] = _value_at(text, found.end())
        for found in [*_OBJECT.finditer(text)][-1:]:
            fields["usage"] = fields["usageMetadata"] = _value_at(text, found.end())
        return _READERS.get(dialect, of_chat)(fields, known)


def _value_at(text: str, start: int) -> Any:
    try:
        return _JSON.raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return None


def _of_step(usage: Json, known: Usage) -> Usage:
    kinds = {
        LONG_CACHE_WRITE: _long_writes(usage.get("cache_creation")),
        SEARCHES: count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
    }
    return Usage(
        count(usage.get("input_tokens")) or known.input,
        count(usage.get("output_tokens")) or known.output,
        count(usage.get("cache_read_input_tokens")) or known.cache_read,
        count(usage.get("cache_creation_input_tokens")) or known.cache_write,
        cache_apart=True,
        reasoning=count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        kinds={**known.kinds, **_used(kinds)},
        tier=tier_of(usage.get("speed")) or known.tier,
        model=known.model,
        beside=known.beside,
    )


def _long_writes(by_lifetime: Any) -> int:
    return count(as_object(by_lifetime).get("ephemeral_1h_input_tokens"))


def _used(kinds: dict[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in kinds.items() if amount > 0}
