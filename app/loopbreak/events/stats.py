"""Counters: this process's for Prometheus, and all replicas' for `/stats`."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, get_args

from loopbreak.budget.calls import CallTotals, Use
from loopbreak.events.histograms import RequestTimes
from loopbreak.events.labels import bounded_label
from loopbreak.events.record import Outcome
from loopbreak.store.base import Store, StoreError

Key = tuple[str, ...]
"""A key is a counter's name, followed by its labels."""
COUNTERS: Mapping[str, tuple[tuple[str, ...], str]] = {
    "requests": ((), "Model requests that were inspected."),
    "detections": (("rule", "model", "action"), "Loops that were detected."),
    "false_alarms": ((), "Those of them that the operator called no loop."),
    "false_alarms_undone": ((), "Those of these marks that were taken back."),
    "notices": (("kind",), "Events that are no loop: an operator's stop, a budget or a cleared error."),
    "outcomes": (("outcome",), "What came of the loops that were acted on."),
    "stalls": ((), "Stuck agents and looping replies that were acted on, however many events each took."),
    "stalls_recovered": ((), "Those of them after which a step was new, or the reply was mended."),
    "tokens_spent": (("kind",), "Input and output tokens of all upstream calls."),
    "tokens_by_use": (("use",), "The same tokens, by what they went on."),
    "tokens_estimated": ((), "Those of them that are estimates, since the upstream reported none."),
    "judge_questions": (("verdict",), "Questions that the judge was asked."),
    "tokens_saved": ((), "The most tokens that cuts can have saved, less what their retries took."),
    "tokens_saved_withdrawn": ((), "Those of them that were counted for a false alarm."),
    "tokens_saved_restored": ((), "Those of them whose mark was taken back."),
    "tokens_after_cut": (("kind",), "In watch mode, tokens past the point where enforce mode would act."),
    "retries": ((), "Extra upstream calls."),
    "refused_retries": ((), "Retries and requests to the fallback model that the upstream did not take."),
    "retractions": ((), "Edits that were taken back because the upstream refused them."),
    "passed": ((), "Requests to other routes, relayed as they came."),
    "uninspected": (("reason",), "Model requests that were relayed without inspection."),
    "refused": (("reason",), "Requests that the proxy refused."),
    "upstream_errors": (("cause",), "Upstream calls that failed."),
    "internal_errors": (("place",), "Faults of the proxy that traffic flowed past."),
    "store_errors": ((), "Store calls that failed."),
    "sink_errors": (("sink",), "Events that a sink failed to deliver."),
    "sink_drops": (("sink",), "Events that were dropped because a sink's queue was full."),
}
"""Each counter has its labels and its meaning here."""
LABEL_VALUES = 100
"""One label has at most this many values. Later ones are counted as `other`."""
_OF_TENANT = "tenant"
_SPACE, _GROUPS = "stats", "worker-stats"
_GROUP_SECONDS = 7 * 86_400


class _SharedCounts:
    """This is a sum in the store that several processes add their own counts to."""

    def __init__(self, own: Callable[[], Counter[Key]]) -> None:
        self._own = own
        self._sent: Counter[Key] = Counter()
        self._stored: Counter[Key] = Counter()

    def unsent(self) -> Counter[Key]:
        return self._own() - self._sent

    def totals(self) -> Counter[Key]:
        """Returns what the store last had, and what this process has counted since."""
        return self._stored + self.unsent()

    def read(self, stored: Mapping[str, float]) -> None:
        self._stored = Counter({tuple(json.loads(key)): int(amount) for key, amount in stored.items()})

    async def send(self, write: Callable[[dict[str, int]], Awaitable[Mapping[str, float] | None]]) -> None:
        """Gives the unsent counts to `write`, which may answer with the new sum."""
        unsent = self.unsent()
        stored = await write({json.dumps(key): amount for key, amount in unsent.items()})
        self._sent += unsent
        self._stored += unsent
        if stored is not None:
            self.read(stored)


class Stats:
    """This holds the counters, and adds them to those of all replicas and of the workers on one port."""

    def __init__(self, store: Store, named_tenants: Collection[str], group: str = "") -> None:
        """`group` names the workers whose counts are one scrape's."""
        self._store, self._named_tenants, self._group = store, named_tenants, group
        self.own: Counter[Key] = Counter()
        """These are this process's counts since it started."""
        self.times = RequestTimes()
        """Only a scrape shows these, so they are not added to the totals of all replicas."""
        self._of_replicas = _SharedCounts(lambda: self.own)
        self._of_group = _SharedCounts(lambda: self.own + self.times.counts())
        self._renew_group_at = 0.0
        self._seen: dict[tuple[str, int], set[str]] = {}
        self._lock = asyncio.Lock()

    def add(self, name: str, *labels: str, amount: int = 1) -> None:
        self.own[self._bounded((name, *labels)) if labels else (name,)] += amount

    def add_for_tenant(self, tenant: str, name: str, amount: int = 1) -> None:
        """Counts only for a tenant that the operator has named, so these labels need no bound."""
        if tenant in self._named_tenants:
            self.own[_OF_TENANT, tenant, name] += amount

    def add_tokens(self, tenant: str, use: Use, totals: CallTotals) -> None:
        own = self.own
        own["tokens_spent", "input"] += totals.input
        own["tokens_spent", "output"] += totals.output
        own["tokens_estimated",] += totals.estimated
        for part_use, part in totals.by_use(use):
            own["tokens_by_use", part_use] += part.tokens
        self.add_for_tenant(tenant, "input_tokens", totals.input)
        self.add_for_tenant(tenant, "output_tokens", totals.output)

    async def flush(self) -> None:
        """Writes the new counts to the store. Raises StoreError, and keeps them for the next time."""
        async with self._lock:
            await self._of_replicas.send(lambda counts: self._store.add(_SPACE, counts))
            # An idle group's counts must not expire, which would look like a restart.
            if self._group and (self._of_group.unsent() or time.monotonic() >= self._renew_group_at):
                await self._sync_group()

    async def scraped(self) -> Mapping[Key, int]:
        """Returns this process's counts since its start or, with workers, all of theirs."""
        if not self._group:
            return {**self.own, **self.times.counts()}
        async with self._lock:
            with contextlib.suppress(StoreError):
                await self._sync_group()
            return self._of_group.totals()

    async def report(self) -> dict[str, Any]:
        totals, state = await self._totals()
        return stats_of(totals) | {"store": state}

    async def of_tenants(self) -> dict[str, dict[str, int]]:
        """Returns each named tenant's counts. They are not in `COUNTERS`, which anyone may read."""
        found: dict[str, dict[str, int]] = {}
        for key, amount in (await self._totals())[0].items():
            if key[0] == _OF_TENANT:
                found.setdefault(key[1], {})[key[2]] = amount
        return found

    async def _sync_group(self) -> None:
        await self._of_group.send(
            lambda counts: self._store.accumulate(_GROUPS, self._group, counts, ttl=_GROUP_SECONDS)
        )
        self._renew_group_at = time.monotonic() + 3600

    async def _totals(self) -> tuple[Counter[Key], str]:
        """Returns all replicas' counts as far as they are known, and the state of the store."""
        async with self._lock:
            try:
                self._of_replicas.read(await self._store.counts(_SPACE))
                state = "ok"
            except StoreError:
                state = "down"
            totals = self._of_replicas.totals()
        for key in totals:
            self._bounded(key)  # Labels from before a restart count towards the bound.
        return totals, state

    def _bounded(self, key: Key) -> Key:
        labels = []
        for place, label in enumerate(key[1:]):
            seen = self._seen.setdefault((key[0], place), set())
            labels.append(bounded_label(label, seen, LABEL_VALUES))
        return (key[0], *labels)


def stats_of(totals: Mapping[Key, int]) -> dict[str, Any]:
    """Returns counts in the form that `/stats` has."""

    def by(name: str, place: int) -> dict[str, int]:
        sums: Counter[str] = Counter()
        for key, amount in totals.items():
            if key[0] == name and len(key) > place:
                sums[key[place]] += amount
        return dict(sums.most_common())

    report: dict[str, Any] = {
        name: by(name, 1) if labels else totals.get((name,), 0) for name, (labels, _) in COUNTERS.items()
    }
    views = {f"by_{label}": by("detections", i) for i, label in enumerate(COUNTERS["detections"][0], 1)}
    outcomes = dict.fromkeys(get_args(Outcome), 0) | report["outcomes"]
    recovered, stalls = report["stalls_recovered"], max(report["stalls"], report["stalls_recovered"])
    if not stalls:  # A store may hold outcomes with no count of their stalls.
        recovered, stalls = outcomes["recovered"], sum(outcomes.values()) - outcomes["unknown"]
    withdrawn = report["tokens_saved_withdrawn"] - report["tokens_saved_restored"]
    return report | {
        "false_alarms": report["false_alarms"] - report["false_alarms_undone"],
        "detections": {"total": sum(views["by_rule"].values())} | views,
        "tokens_spent": {"input": 0, "output": 0} | report["tokens_spent"],
        "tokens_by_use": dict.fromkeys(get_args(Use), 0) | report["tokens_by_use"],
        "tokens_saved": max(0, report["tokens_saved"] - withdrawn),
        "tokens_after_cut": {"input": 0, "output": 0} | report["tokens_after_cut"],
        "outcomes": outcomes,
        "recoveries": outcomes["recovered"],
        "recovery_rate": round(recovered / stalls, 4) if stalls else None,
    }
