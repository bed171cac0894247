"""Spend by period, and its price."""

import genai_prices
import pytest

from loopbreak.budget.accounts import Account, Budgets
from loopbreak.budget.calls import CallTotals, UpstreamCall
from loopbreak.budget.prices import Prices
from loopbreak.dialects.base import Usage
from loopbreak.events import periods, spend, tally
from loopbreak.settings.model import Settings
from loopbreak.store.base import StoreError
from tests.events.helpers import running
from tests.store.helpers import opened

DAY = 86_400

ROW = tally.row_key("tenant", "default", "m", "other", 32_000)


@pytest.mark.parametrize("back", [5, 599, 3601, 12 * 3600 + 7, 5 * DAY, 90 * DAY])
async def test_a_period_has_just_what_was_spent_since_its_start(tmp_path, monkeypatch, back):
    now = periods.time.time()
    ages = [0, 4, 7, 61, 598, 601, 3590, 3700, 12 * 3600, 12 * 3600 + 99, 3 * DAY, 6 * DAY, 29 * DAY]
    async with opened(tmp_path / "store.db") as store:
        counted = periods.Periods(store, 30 * DAY)
        for age in sorted(ages, reverse=True):
            monkeypatch.setattr(periods.time, "time", lambda age=age: now - age)
            counted.add(int(now - age), ROW, CallTotals(calls=1, input=age))
            await counted.flush()
        start, found = await counted.since(now - back)
    within = [age for age in ages if now - age >= start]
    assert found[ROW] == CallTotals(len(within), sum(within))
    assert 0 <= now - min(back, 30 * DAY) - start < (1 if back < 900 else 60 if back < 2 * DAY else 3600)


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gemini-2.5-pro", "gpt-4o"])
def test_calls_that_are_added_up_cost_what_they_cost_one_by_one(model):
    usages = [Usage(150_000, 900, 100_000)] * 4 + [Usage(250_000, 7), Usage(33, 3), Usage(34, 4)]
    added, expected = {}, 0
    for usage in usages:
        key = tally.row_key("t", "default", model, "other", tally.size_class(usage.input))
        tally.add_row(added, key, CallTotals.of(UpstreamCall("default", model, "other", usage)))
        one = genai_prices.Usage(
            input_tokens=usage.input, output_tokens=usage.output, cache_read_tokens=usage.cache_read
        )
        expected += float(genai_prices.calc_price(one, model).total_price)
    prices = Prices(Settings(upstream="http://127.0.0.1:1/v1"))
    assert tally.Pricer(prices).figures(added)["cost"] == pytest.approx(expected)


async def test_a_write_that_fails_is_made_once_later(tmp_path, monkeypatch):
    async def refuse(*arguments, **options):
        counted.add(now, ROW, CallTotals(1, 20))
        raise StoreError("full")

    now = int(periods.time.time())
    async with opened(tmp_path / "store.db") as store:
        counted = periods.Periods(store, 30 * DAY)
        counted.add(now, ROW, CallTotals(1, 100))
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(store, "accumulate", refuse)
            await counted.flush()
        for start in (now, now - 1000, now - 3 * DAY):
            assert (await counted.since(start))[1] == {ROW: CallTotals(2, 120)}


async def test_counters_reports_conversations_and_budgets_agree(tmp_path):
    calls = [
        UpstreamCall("default", "m", "other", Usage(1000, 500, 800), looped=400),
        UpstreamCall("default", "m", "retries", Usage(200, 50, 900, 100, cache_apart=True), estimated=50),
    ]
    prices = Prices(Settings(prices={"m": {"input": 2, "output": 10, "cache_read": 0.5}}))
    async with running(tmp_path) as hub:
        hub.spent("t", "c", calls)
        stats, (_, of_period) = await hub.stats.report(), await hub.periods.since(0)
        assert hub.conversations.local_summary("c", "t").spend == of_period
    report = tally.Pricer(prices).figures(of_period)
    assert all(stats[name] == report[name] for name in ("tokens_spent", "tokens_by_use", "tokens_estimated"))
    assert report["tokens_by_use"] == {"loops": 400, "retries": 1250, "judge": 0, "advisor": 0, "other": 1100}
    budgets = Budgets(Account(""), [], lambda upstream, model, usage: prices.find(upstream, model)(usage))
    assert budgets.spend_of(calls) == {"tokens": 2750, "estimated": 50, "cost": pytest.approx(report["cost"])}


async def test_tenants_past_the_bound_are_added_up_unless_they_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(spend, "MOST_TENANTS", 1)
    async with running(tmp_path, tenants={"ci": {"keys": ["agent-key"]}}) as hub:
        for tenant in ("a", "b", "c", "ci"):
            hub.spent(tenant, tenant, [UpstreamCall("default", "m", "other", Usage(7))])
        found = tally.Pricer(Prices(Settings())).figures_by("tenant", (await hub.periods.since(0))[1])
    assert {name: each["upstream_calls"] for name, each in found.items()} == {"a": 1, "other": 2, "ci": 1}
