"""Counters: this process's for Prometheus, and all replicas' for `/stats`."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

from loopbreak.events.labels import bounded_label
from loopbreak.events.record import Outcome, Use
from loopbreak.store.base import Store, StoreError

Key = tuple[str, ...]
"""A counter's name, then its labels."""
COUNTERS: Mapping[str, tuple[tuple[str, ...], str]] = {
    "requests": ((), "Model requests that were inspected."),
    "detections": (("rule", "model", "action"), "Loops that were detected."),
    "false_alarms": ((), "Those of them that the operator called no loop."),
    "notices": (("kind",), "Events that are no loop: an operator's stop, a budget or a cleared error."),
    "outcomes": (("outcome",), "What came of the loops that were acted on."),
    "tokens_spent": (("kind",), "Input and output tokens of all upstream calls."),
    "tokens_by_use": (("use",), "The same tokens, by what they went on."),
    "tokens_estimated": ((), "Those of them that are estimates, since the upstream reported none."),
    "judge_questions": (("verdict",), "Questions that the judge was asked."),
    "tokens_saved": ((), "The most tokens that cuts can have saved, less what their retries took."),
    "tokens_saved_withdrawn": ((), "Those of them that were counted for a false alarm."),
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
"""Each counter's labels and meaning."""
LABEL_VALUES = 100
"""Distinct values of one label. Later ones are counted as `other`."""
OF_TENANT = "tenant"
_SPACE, _GROUPS = "stats", "worker-stats"
_GROUP_SECONDS = 7 * 86_400


class Stats:
    def __init__(self, store: Store, group: str = "") -> None:
        """`group` names the workers whose counts are one scrape's."""
        self._store, self._group = store, group
        self._sent_to_group: Counter[Key] = Counter()
        self._of_group: Counter[Key] = Counter()
        self._group_renewed = 0.0
        self.own: Counter[Key] = Counter()
        """Since this process started."""
        self._sent: Counter[Key] = Counter()
        self._shared: Counter[Key] = Counter()
        self._seen: dict[tuple[str, int], set[str]] = {}
        self._lock = asyncio.Lock()

    def add(self, name: str, *labels: str, amount: int = 1) -> None:
        self.own[self._bounded((name, *labels)) if labels else (name,)] += amount

    async def flush(self) -> None:
        """Raises StoreError, and keeps the counts for the next time."""
        async with self._lock:
            if unsent := self.own - self._sent:
                await self._store.add(_SPACE, {json.dumps(key): amount for key, amount in unsent.items()})
                self._sent += unsent
                self._shared += unsent
            # An idle group's counts must not expire, which would look like a restart.
            if self._group and (self.own - self._sent_to_group or time.time() - self._group_renewed > 3600):
                await self._sync_group()

    async def scraped(self) -> Counter[Key]:
        """This process's counts since its start or, with workers, those of all since the supervisor's."""
        if not self._group:
            return self.own
        async with self._lock:
            with contextlib.suppress(StoreError):
                await self._sync_group()
            return self._of_group + (self.own - self._sent_to_group)

    async def _sync_group(self) -> None:
        unsent = self.own - self._sent_to_group
        amounts = {json.dumps(key): amount for key, amount in unsent.items()}
        totals = await self._store.accumulate(_GROUPS, self._group, amounts, ttl=_GROUP_SECONDS)
        self._sent_to_group, self._group_renewed = self._sent_to_group + unsent, time.time()
        self._of_group = Counter({tuple(json.loads(key)): int(n) for key, n in totals.items()})

    async def report(self) -> dict[str, Any]:
        totals, state = await self._totals()
        return _shaped(totals) | {"store": state}

    async def of_tenants(self) -> dict[str, dict[str, int]]:
        """Each named tenant's counts. They are not in `COUNTERS`, which anyone may read."""
        found: dict[str, dict[str, int]] = {}
        for key, amount in (await self._totals())[0].items():
            if key[0] == OF_TENANT:
                found.setdefault(key[1], {})[key[2]] = amount
        return found

    async def _totals(self) -> tuple[Counter[Key], str]:
        """All replicas'. With the store down, those last seen and this process's since."""
        async with self._lock:
            try:
                stored = await self._store.counts(_SPACE)
                self._shared = Counter({tuple(json.loads(key)): int(n) for key, n in stored.items()})
                state = "ok"
            except StoreError:
                state = "down"
            for key in self._shared:
                self._bounded(key)  # Labels from before a restart count towards the bound.
            return self._shared + (self.own - self._sent), state

    def _bounded(self, key: Key) -> Key:
        if key[0] == OF_TENANT:
            return key  # Only the operator can name one.
        labels = []
        for place, label in enumerate(key[1:]):
            seen = self._seen.setdefault((key[0], place), set())
            labels.append(bounded_label(label, seen, LABEL_VALUES))
        return (key[0], *labels)


def _shaped(totals: Counter[Key]) -> dict[str, Any]:
    def by(name: str, place: int) -> dict[str, int]:
        sums: Counter[str] = Counter()
        for key, amount in totals.items():
            if key[0] == name and len(key) > place:
                sums[key[place]] += amount
        return dict(sums.most_common())

    report: dict[str, Any] = {
        name: by(name, 1) if labels else totals[name,] for name, (labels, _) in COUNTERS.items()
    }
    views = {f"by_{label}": by("detections", i) for i, label in enumerate(COUNTERS["detections"][0], 1)}
    outcomes = dict.fromkeys(get_args(Outcome), 0) | report["outcomes"]
    known = sum(outcomes.values()) - outcomes["unknown"]
    return report | {
        "detections": {"total": sum(views["by_rule"].values())} | views,
        "tokens_spent": {"input": 0, "output": 0} | report["tokens_spent"],
        "tokens_by_use": dict.fromkeys(get_args(Use), 0) | report["tokens_by_use"],
        "tokens_saved": max(0, report["tokens_saved"] - report["tokens_saved_withdrawn"]),
        "tokens_after_cut": {"input": 0, "output": 0} | report["tokens_after_cut"],
        "outcomes": outcomes,
        "recoveries": outcomes["recovered"],
        "recovery_rate": round(outcomes["recovered"] / known, 4) if known else None,
    }
