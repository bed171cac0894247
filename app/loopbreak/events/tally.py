"""Upstream calls added up by tenant, model and use, and the figures that the API shows of such a sum."""

from __future__ import annotations

import functools
import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from loopbreak.budget.calls import CallTotals, Use
from loopbreak.budget.prices import Prices, Pricing
from loopbreak.dialects.base import Usage

Tally = dict[str, CallTotals]
"""A tally has the totals of each `Row`, under the row's JSON. It is stored in this form."""
_SIZES = (32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288, 1_000_000)
"""Some providers charge more above these input tokens, so calls are added up between them."""
_Cost = Callable[[CallTotals], float]


class Row(NamedTuple):
    """Calls that agree in all of these fields are added up, and can be priced together later."""

    tenant: str
    upstream: str
    model: str
    use: Use
    size: int
    tier: str = ""


@functools.lru_cache(maxsize=1024)
def row_key(tenant: str, upstream: str, model: str, use: Use, size: int, tier: str = "") -> str:
    return json.dumps(Row(tenant, upstream, model, use, size, tier))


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
        self._costs: dict[tuple[str, str, int, str], _Cost | None] = {}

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
        if (key := (row.upstream, row.model, row.size, row.tier)) not in self._costs:
            pricing = self._prices.find(row.upstream, row.model)
            self._costs[key] = _at_rates(pricing, row.size, row.tier) if pricing else None
        return self._costs[key]


def _at_rates(price: Pricing, size: int, tier: str) -> _Cost:
    """The sum of many calls would pass a price's step, so the rates are read off one call of this size."""
    part = size // 2 - 1  # Some steps are one token short of the round number.
    call = Usage(2 * part, part, tier=tier)

    def rate(base: Usage, **more: Any) -> float:
        return (price(replace(base, **more)) - price(base)) / part

    fee, output = price(Usage(tier=tier)), rate(call, output=2 * part)
    input = (price(replace(call, output=0)) - fee) / call.input
    read, written = rate(call, cache_read=part), rate(call, cache_write=part)
    of_kind = functools.cache(lambda kind: rate(replace(call, cache_write=part), kinds={kind: part}))
    return lambda each: (
        fee * each.calls
        + input * each.input
        + output * each.output
        + read * each.cache_read
        + written * each.cache_write
        + sum(of_kind(kind) * amount for kind, amount in each.kinds.items())
    )
