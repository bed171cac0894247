"""What was spent in each second, minute and hour, so that a report can begin at any time."""

from __future__ import annotations

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterable

from loopbreak.events import tally as tallies
from loopbreak.events.labels import bounded_label
from loopbreak.events.tally import Amounts, Tally
from loopbreak.store.base import Store

HOUR = 3600
_SPACE = "periods"
_MOST_NAMES = {"tenant": 200, "model": 100}
"""That one process tells apart in one hour. Callers choose both, and later ones are counted as `other`."""


class Periods:
    """`flush` and `since` raise StoreError."""

    def __init__(self, store: Store, lifetime: float) -> None:
        self._store = store
        self._kept = {1: min(lifetime, 900), 60: min(lifetime, 48 * HOUR), HOUR: lifetime}
        """For how long the periods of each length are kept, all in seconds."""
        self._recent: dict[int, Tally] = {}
        self._unsent: dict[tuple[int, int], Counter[str]] = {}
        self._names: dict[str, set[str]] = {}
        self._hour = 0
        self._lock = asyncio.Lock()

    def bounded(self, kind: str, name: str) -> str:
        if (hour := int(time.time() // HOUR)) != self._hour:
            self._hour, self._names = hour, {}
        return bounded_label(name, self._names.setdefault(kind, set()), _MOST_NAMES[kind])

    def add(self, key: str, amounts: Amounts) -> None:
        if (second := int(time.time())) not in self._recent:
            self._spread()
        tallies.add(self._recent.setdefault(second, {}), key, amounts)

    async def flush(self) -> None:
        async with self._lock:
            self._spread()
            for length, start in list(self._unsent):
                if amounts := Counter(self._unsent.get((length, start))):
                    ttl = max(1, start + length + self._kept[length] - time.time())
                    await self._store.accumulate(_SPACE, f"{length}:{start}", amounts, ttl=ttl)
                    if left := self._unsent.pop((length, start), amounts) - amounts:
                        self._unsent[length, start] = left

    async def since(self, start: float) -> tuple[float, Tally]:
        """All replicas' spend, from the beginning of the shortest period that has `start`, and that time."""
        await self.flush()
        now = time.time()
        start = max(start, now - self._kept[HOUR])
        shortest = next((length for length, kept in self._kept.items() if now - start < kept), HOUR)
        at = first = int(start) - int(start) % shortest
        keys = []
        while at <= now:
            length = max(each for each in self._kept if not at % each)
            keys.append(f"{length}:{at}")
            at += length
        found = await self._store.get(_SPACE, keys)
        return first, await asyncio.to_thread(_sum, found.values())

    def _spread(self) -> None:
        """While the store is down, the short periods are dropped as they would be there."""
        now, recent, self._recent = time.time(), self._recent, {}
        for second, tally in recent.items():
            flat = {f"{at}{key}": n for key, numbers in tally.items() for at, n in enumerate(numbers) if n}
            for length in self._kept:
                self._unsent.setdefault((length, second - second % length), Counter()).update(flat)
        for length, start in [key for key in self._unsent if sum(key) + self._kept[key[0]] < now]:
            del self._unsent[length, start]


def _sum(periods: Iterable[bytes]) -> Tally:
    """A stored name is the place of an amount, as one digit, and then the row."""
    tally: Tally = {}
    for period in periods:
        for name, amount in json.loads(period).items():
            tally.setdefault(name[1:], list(Amounts()))[int(name[0])] += int(amount)
    return tally
