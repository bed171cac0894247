"""Upstream calls added up by tenant, model and use, and the figures that the API shows of such a sum."""

from __future__ import annotations

import functools
import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from loopbreak.budget.calls import CallTotals, Use
from loopbreak.budget.prices import Prices, Pricing
from loopbreak.dialects.base import Usage

Tally = dict[str, CallTotals]
"""A tally has the totals of each `Row`, under the row's JSON. It is stored in this form."""
_SIZES = (32_000, 128_000, 200_000, 256_000, 272_000, 1_000_000)
"""Some providers charge more above these input tokens, so calls are added up between them."""
_Cost = Callable[[CallTotals], float]


class Row(NamedTuple):
    """Calls that agree in all of these fields are added up, and can be priced together later."""

    tenant: str
    upstream: str
    model: str
    use: Use
    size: int


@functools.lru_cache(maxsize=1024)
def row_key(tenant: str, upstream: str, model: str, use: Use, size: int) -> str:
    return json.dumps(Row(tenant, upstream, model, use, size))


def size_class(input_tokens: int) -> int:
    return _SIZES[bisect_left(_SIZES, input_tokens, hi=len(_SIZES) - 1)]


def add_row(tally: Tally, key: str, totals: CallTotals) -> None:
    tally[key] = tally[key] + totals if key in tally else totals


def add_tally(tally: Tally, more: Tally) -> None:
    for key, totals in more.items():
        add_row(tally, key, totals)


class Pricer:
    """This prices tallies when they are read, so that no request waits for a price. Use it in a thread."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._costs: dict[tuple[str, str, int], _Cost | None] = {}

    def figures(self, tally: Tally) -> dict[str, Any]:
        """Returns a tally's calls, tokens and cost, as a report or a conversation shows them."""
        whole, priced = sum(tally.values(), CallTotals()), 0
        tokens, costs = dict.fromkeys(get_args(Use), 0), dict.fromkeys(get_args(Use), 0.0)
        for key, totals in tally.items():
            row = Row(*json.loads(key))
            for use, part in totals.by_use(row.use):
                tokens[use] += part.tokens
                if cost := self._cost(row):
                    costs[use] += cost(part)
                    priced += part.tokens
        return {
            "upstream_calls": whole.calls,
            "tokens_spent": {"input": whole.input, "output": whole.output},
            "tokens_by_use": tokens,
            "tokens_estimated": whole.estimated,
            "tokens_unpriced": whole.tokens - priced,
            "cost": round(sum(costs.values()), 8) if priced else None,
            "cost_by_use": {use: round(cost, 8) for use, cost in costs.items()} if priced else None,
        }

    def figures_by(self, field: str, tally: Tally) -> dict[str, dict[str, Any]]:
        """Returns the figures for each value of one field of `Row`, with the largest first."""
        groups: dict[str, Tally] = {}
        for key, totals in tally.items():
            groups.setdefault(getattr(Row(*json.loads(key)), field), {})[key] = totals
        figures = {name: self.figures(group) for name, group in groups.items()}
        return dict(sorted(figures.items(), key=lambda each: -sum(each[1]["tokens_spent"].values())))

    def _cost(self, row: Row) -> _Cost | None:
        if (key := (row.upstream, row.model, row.size)) not in self._costs:
            pricing = self._prices.find(row.upstream, row.model)
            self._costs[key] = _at_rates(pricing, row.size) if pricing else None
        return self._costs[key]


def _at_rates(price: Pricing, size: int) -> _Cost:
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
