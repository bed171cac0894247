"""Tokens added up by tenant, model and use, and what they cost."""

from __future__ import annotations

import functools
import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, get_args

from loopbreak.budget.prices import Prices, Pricing, cached_tokens
from loopbreak.dialects.base import Usage
from loopbreak.events.record import UpstreamCall, Use

Tally = dict[str, list[int]]
"""`Amounts` by `Row` as JSON. It is stored in this form."""
_SIZES = (32_000, 128_000, 200_000, 256_000, 272_000, 1_000_000)
"""Input tokens above which some providers charge more. Calls are added up between these, and priced later."""


class Row(NamedTuple):
    tenant: str
    upstream: str
    model: str
    use: str
    size: int


class Amounts(NamedTuple):
    calls: int = 0
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    looped: int = 0
    estimated: int = 0


def entry_of(call: UpstreamCall, tenant: str, model: str) -> tuple[str, Amounts]:
    usage, whole = call.usage, call.usage.all_input
    size = _SIZES[min(bisect_left(_SIZES, whole), len(_SIZES) - 1)]
    amounts = Amounts(1, whole, usage.output, *cached_tokens(usage), call.looped, call.estimated)
    return _key(tenant, call.upstream, model, call.use, size), amounts


@functools.lru_cache(maxsize=1024)
def _key(*row: str | int) -> str:
    return json.dumps(row)


def add(tally: Tally, key: str, amounts: Iterable[int]) -> None:
    held = tally.get(key)
    tally[key] = [a + b for a, b in zip(held, amounts, strict=True)] if held else list(amounts)


class Appraiser:
    """Prices tallies when they are read, so that no request waits for a price. Use it in a thread."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._costs: dict[tuple[str, str, int], Callable[[Amounts], float] | None] = {}

    def total(self, tally: Mapping[str, list[int]]) -> dict[str, Any]:
        sums: Counter[str] = Counter()
        tokens, costs = dict.fromkeys(get_args(Use), 0), dict.fromkeys(get_args(Use), 0.0)
        for key, numbers in tally.items():
            row, amounts = Row(*json.loads(key)), Amounts(*numbers)
            sums.update(amounts._asdict())
            tokens[row.use] += amounts.input + amounts.output - amounts.looped
            tokens["loops"] += amounts.looped
            if cost := self._cost(row):
                looped = cost(Amounts(output=amounts.looped))
                costs[row.use] += cost(amounts) - looped
                costs["loops"] += looped
                sums["priced"] += amounts.input + amounts.output
        return {
            "upstream_calls": sums["calls"],
            "tokens_spent": {"input": sums["input"], "output": sums["output"]},
            "tokens_by_use": tokens,
            "tokens_estimated": sums["estimated"],
            "tokens_unpriced": sums["input"] + sums["output"] - sums["priced"],
            "cost": round(sum(costs.values()), 8) if sums["priced"] else None,
            "cost_by_use": {use: round(cost, 8) for use, cost in costs.items()} if sums["priced"] else None,
        }

    def by(self, field: str, tally: Mapping[str, list[int]]) -> dict[str, dict[str, Any]]:
        """A total for each value of one field of `Row`, the largest first."""
        groups: dict[str, Tally] = {}
        for key, numbers in tally.items():
            groups.setdefault(getattr(Row(*json.loads(key)), field), {})[key] = numbers
        totals = {name: self.total(group) for name, group in groups.items()}
        return dict(sorted(totals.items(), key=lambda each: -sum(each[1]["tokens_spent"].values())))

    def _cost(self, row: Row) -> Callable[[Amounts], float] | None:
        if (key := (row.upstream, row.model, row.size)) not in self._costs:
            pricing = self._prices.find(row.upstream, row.model)
            self._costs[key] = _at_rates(pricing, row.size) if pricing else None
        return self._costs[key]


def _at_rates(price: Pricing, size: int) -> Callable[[Amounts], float]:
    """The sum of many calls would fall in a dearer tier, so the rates are read off one call of this size."""
    fee, plain = price(Usage()), price(Usage(size))
    output, read, written = (
        (price(usage) - plain) / size
        for usage in (Usage(size, size), Usage(size, cache_read=size), Usage(size, cache_write=size))
    )
    return lambda each: (
        fee * each.calls
        + (plain - fee) / size * each.input
        + output * each.output
        + read * each.cache_read
        + written * each.cache_write
    )
