"""Spend by period, and its price."""

import genai_prices
import pytest

from loopbreak.budget.prices import Prices
from loopbreak.dialects.base import Usage
from loopbreak.events import periods, tally
from loopbreak.events.record import UpstreamCall
from loopbreak.settings.model import Settings
from tests.store.helpers import opened

DAY = 86_400


@pytest.mark.parametrize("back", [5, 599, 3601, 12 * 3600 + 7, 5 * DAY, 90 * DAY])
async def test_a_period_has_just_what_was_spent_since_its_start(tmp_path, monkeypatch, back):
    now = periods.time.time()
    ages = [0, 4, 7, 61, 598, 601, 3590, 3700, 12 * 3600, 12 * 3600 + 99, 3 * DAY, 6 * DAY, 29 * DAY]
    async with opened(tmp_path / "store.db") as store:
        counted = periods.Periods(store, 30 * DAY)
        for age in sorted(ages, reverse=True):
            monkeypatch.setattr(periods.time, "time", lambda age=age: now - age)
            counted.add("row", tally.Amounts(calls=1, input=age))
            await counted.flush()
        start, found = await counted.since(now - back)
    within = [age for age in ages if now - age >= start]
    assert found["row"][:2] == [len(within), sum(within)]
    assert 0 <= now - min(back, 30 * DAY) - start < (1 if back < 900 else 60 if back < 2 * DAY else 3600)


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gemini-2.5-pro", "gpt-4o"])
def test_calls_that_are_added_up_cost_what_they_cost_one_by_one(model):
    usages = [Usage(150_000, 900, 100_000)] * 4 + [Usage(250_000, 7), Usage(33, 3), Usage(34, 4)]
    added, expected = {}, 0
    for usage in usages:
        tally.add(added, *tally.entry_of(UpstreamCall("default", model, "other", usage), "t", model))
        one = genai_prices.Usage(
            input_tokens=usage.input, output_tokens=usage.output, cache_read_tokens=usage.cache_read
        )
        expected += float(genai_prices.calc_price(one, model).total_price)
    prices = Prices(Settings(upstream="http://127.0.0.1:1/v1"))
    assert tally.Appraiser(prices).total(added)["cost"] == pytest.approx(expected)
