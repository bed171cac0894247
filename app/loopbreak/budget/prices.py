"""What tokens cost: by the user's own table, or else by the data that comes with genai-prices."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Callable, Mapping
from typing import Any

from loopbreak.dialects.base import Usage
from loopbreak.settings.model import Price, Settings

Pricing = Callable[[Usage], float]
"""A pricing gives the cost of some usage in US dollars."""


class Prices:
    """Prices are found by upstream and model, in the user's table first and then in genai-prices."""

    def __init__(self, settings: Settings) -> None:
        self._own = settings.prices
        self._urls = {name: each.url for name, each in settings.all_upstreams.items()}
        self.find = functools.lru_cache(maxsize=1024)(self._find)
        """This gives None for a model with no price. The library's first use takes half a second."""

    def _find(self, upstream: str, model: str) -> Pricing | None:
        for pattern, price in reversed(self._own.items()):
            if fnmatch.fnmatchcase(model.lower(), pattern.lower()):
                return functools.partial(_by_table, price)
        # Behind a gateway the URL says nothing, and the name may start with the provider's.
        provider, _, name = model.partition("/")
        ways: list[dict[str, Any]] = [
            {"model_ref": model, "provider_api_url": self._urls.get(upstream)},
            {"model_ref": model},
            *([{"model_ref": name, "provider_id": provider}] if name else []),
        ]
        for way in ways:
            try:
                # An entry may have no price for tokens, which must not pass for free.
                if _by_library(way, Usage(1000, 1000)) or model.endswith(":free"):
                    return functools.partial(_by_library, way)
            except LookupError:
                continue
        return None


def cached_tokens(usage: Usage) -> tuple[int, int]:
    """Returns the cached tokens that were read and written, which together are no more than the input."""
    read = min(usage.cache_read, usage.all_input)
    return read, min(usage.cache_write, usage.all_input - read)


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
    import genai_prices

    read, written = cached_tokens(usage)
    tokens = genai_prices.Usage(
        input_tokens=usage.all_input,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=usage.output,
    )
    return float(genai_prices.calc_price(tokens, **way).total_price)
