"""What tokens cost: by the user's own table, or else by the data that comes with genai-prices."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from loopbreak.dialects.servers import SERVERS, UNKNOWN
from loopbreak.dialects.usage import AUDIO_INPUT, AUDIO_OUTPUT, IMAGE_OUTPUT, LOCAL, LONG_CACHE_WRITE, Usage
from loopbreak.settings.model import Price, Settings

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

Pricing = Callable[[Usage], float]
"""A pricing gives the cost of some usage in US dollars."""
_OLLAMA_PORT = 11434
_ONLY_HOSTED = re.compile(r"(?:claude-|gemini-|grok-|(?:chat)?gpt-(?!oss)|codex-|o\d)[^:/]*", re.IGNORECASE)
"""Nobody can run these models on their own server. A name with a tag, such as `:latest`, is Ollama's."""


class Prices:
    """Prices are found by upstream and model, in the user's table first and then in genai-prices."""

    def __init__(self, settings: Settings) -> None:
        self._own = settings.prices
        self._urls = {name: each.url for name, each in settings.all_upstreams.items()}
        self._local = {name for name, url in self._urls.items() if urlsplit(url).port == _OLLAMA_PORT}
        if SERVERS.get(settings.retry.server, UNKNOWN) is not UNKNOWN:
            self._local.add("default")
        self.find = functools.lru_cache(maxsize=1024)(self._find)
        """This gives None for a model with no price. The library's first use takes half a second."""

    def _find(self, upstream: str, model: str) -> Pricing | None:
        for pattern, price in reversed(self._own.items()):
            if fnmatch.fnmatchcase(model.lower(), pattern.lower()):
                return functools.partial(_by_table, price)
        for way in self._ways(upstream, model.removeprefix("models/")):
            try:
                found = _calculated(way, Usage(1000, 1000))
            except LookupError:
                continue
            # The maker of an open model is in its name wherever it runs. A mere host is named by a gateway.
            is_hosted = "provider_id" not in way or (
                found.provider.id == way["provider_id"] and found.provider.model_match is None
            )
            # An entry may have no price for tokens, which must not pass for free.
            if is_hosted and (found.total_price or model.endswith(":free")):
                return functools.partial(_by_library, way)
        return None

    def _ways(self, upstream: str, model: str) -> Iterator[dict[str, Any]]:
        """Behind a gateway the URL says nothing, and the name may start with the provider's."""
        if url := self._urls.get(upstream):
            yield {"model_ref": model, "provider_api_url": url}
        if upstream in self._local:
            return
        provider, _, name = model.partition("/")
        if name:
            yield {"model_ref": name, "provider_id": provider.lower()}
        if _ONLY_HOSTED.fullmatch(name := model.rpartition("/")[2]):
            yield {"model_ref": name}


def cached_tokens(usage: Usage) -> tuple[int, int]:
    """Returns the cached tokens that were read and written, which together are no more than the input."""
    read = min(usage.cache_read, usage.all_input)
    return read, min(usage.cache_write, usage.all_input - read)


def priced_kinds(usage: Usage) -> dict[str, int]:
    """Returns `Usage.kinds`, with each no larger than what it is a part of."""
    if not usage.kinds:
        return {}
    read, written = cached_tokens(usage)
    most = {
        LONG_CACHE_WRITE: written,
        AUDIO_INPUT: usage.all_input - read - written,
        IMAGE_OUTPUT: usage.output,
        AUDIO_OUTPUT: max(0, usage.output - usage.kinds.get(IMAGE_OUTPUT, 0)),
    }
    return {name: min(amount, most.get(name, amount)) for name, amount in usage.kinds.items()}


def _by_table(price: Price, usage: Usage) -> float:
    read, written = cached_tokens(usage)
    parts = (
        (usage.all_input - read - written, price.input),
        (read, price.cache_read),
        (written, price.cache_write),
        (usage.output, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6


def _by_library(way: Mapping[str, Any], usage: Usage) -> float:
    return 0.0 if usage.tier == LOCAL else float(_calculated(way, usage).total_price)


def _calculated(way: Mapping[str, Any], usage: Usage) -> PriceCalculation:
    import genai_prices

    read, written = cached_tokens(usage)
    tokens = genai_prices.Usage(
        input_tokens=usage.all_input,
        cache_read_tokens=read,
        cache_audio_read_tokens=0,
        cache_write_tokens=written,
        output_tokens=usage.output,
        **priced_kinds(usage),
    )
    context = dict.fromkeys(("service_tier", "speed"), usage.tier) if usage.tier else None
    found: PriceCalculation = genai_prices.calc_price(tokens, **way, price_context=context)
    return found
