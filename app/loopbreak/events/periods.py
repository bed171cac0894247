"""What was spent in each second, minute and hour, so that a report can begin at any time."""

from __future__ import annotations

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import convert
from msgspec.structs import astuple

from loopbreak.budget.calls import CallTotals
from loopbreak.events.tally import Tally, add_row, add_tally
from loopbreak.store.base import Store

HOUR = 3600
_SPACE = "periods"


class Periods:
    """This keeps a tally for each period in the store. `flush` and `since` raise StoreError."""

    def __init__(self, store: Store, lifetime: float) -> None:
        self._store = store
        self._kept = {1: min(lifetime, 900), 60: min(lifetime, 48 * HOUR), HOUR: lifetime}
        """The periods of each length are kept for this long, all in seconds."""
        self._second = 0
        self._of_second: Tally = {}
        """A call is added only here, and reaches its three periods with the rest of its second."""
        self._unsent: dict[tuple[int, int], Tally] = {}
        """What the store still lacks is kept by each period's length and start."""
        self._lock = asyncio.Lock()

    def add(self, second: int, key: str, totals: CallTotals) -> None:
        if second != self._second:
            self._spread()
            self._second = second
        add_row(self._of_second, key, totals)

    async def flush(self) -> None:
        async with self._lock:
            self._spread()
            for length, start in list(self._unsent):
                if tally := self._unsent.pop((length, start), None):
                    ttl = max(1, start + length + self._kept[length] - time.time())
                    try:
                        await self._store.accumulate(_SPACE, f"{length}:{start}", _flat(tally), ttl=ttl)
                    except BaseException:
                        add_tally(self._unsent.setdefault((length, start), {}), tally)
                        raise

    async def since(self, start: float) -> tuple[float, Tally]:
        """Returns when the shortest period that has `start` began, and all replicas' spend from then on."""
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
        """Adds the latest second to its periods, and drops those that the store would have let expire."""
        now, second, tally, self._of_second = time.time(), self._second, self._of_second, {}
        for length in self._kept:
            add_tally(self._unsent.setdefault((length, second - second % length), {}), tally)
        for length, start in [key for key in self._unsent if sum(key) + self._kept[key[0]] < now]:
            del self._unsent[length, start]


def _flat(tally: Tally) -> dict[str, int]:
    """The store adds up plain numbers, each named by its place in the totals or its kind, and its row."""
    return {
        f"{name}{key}": amount
        for key, totals in tally.items()
        for name, amount in (*enumerate(astuple(totals)[:-1]), *totals.kinds.items())
        if amount
    }


def _sum(periods: Iterable[bytes]) -> Tally:
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for period in periods:
        for name, amount in json.loads(period).items():
            at = name.index("[")
            rows[name[at:]][name[:at]] += int(amount)
    places = [str(at) for at in range(len(astuple(CallTotals())) - 1)]
    return {key: convert([*(row.pop(at, 0) for at in places), row], CallTotals) for key, row in rows.items()}
