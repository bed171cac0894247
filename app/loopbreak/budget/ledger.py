"""Keeps accounts in the store. While that is down, they go on counting in this process."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from loopbreak.budget.accounts import Account, Budgets, Spend
from loopbreak.store.base import Store, StoreError

T = TypeVar("T")
SYNC_SECONDS = 0.5
_SPACE, _MOST = "spend", 20_000


def daily_key(tenant: str, reset: str) -> str:
    return f"day:{tenant}:{datetime.now(UTC).date()}:{reset}"


def session_key(conversation: str, reset: str) -> str:
    return f"session:{conversation}:{reset}"


@dataclass(slots=True)
class _Sync:
    task: asyncio.Task[None]
    begun: bool = False


class Ledger:
    """The ledger holds this process's accounts, and syncs them with the store. It never raises StoreError."""

    def __init__(self, store: Store, lifetime: float, group: str = "") -> None:
        """`group` names the workers that share one run."""
        self._store, self._lifetime = store, max(lifetime, 2 * 86_400)
        self._changed: set[Account] = set()
        self.run = Account(f"run:{group}", self._changed.add) if group else Account("")
        """The account of the whole run is stored only when other workers share it."""
        self._accounts: dict[str, Account] = {}
        self._handed_on: dict[str, Spend] = {}
        self._syncs: dict[Account, _Sync] = {}
        self._syncer = asyncio.create_task(self._keep_syncing())

    def account(self, key: str) -> Account:
        return _remember(self._accounts, key, self._accounts.get(key) or Account(key, self._changed.add))

    async def inherited(self, space: str, anchors: Sequence[str]) -> tuple[Account, str]:
        """Returns a new account with the total at the last anchor that has one, and that anchor."""
        keys = [space + anchor for anchor in anchors]
        found = {key: self._handed_on[key] for key in keys if key in self._handed_on}
        with contextlib.suppress(StoreError, ValueError):
            found |= {key: json.loads(value) for key, value in (await self._store.get(_SPACE, keys)).items()}
        account, source = Account(""), next((key for key in reversed(keys) if key in found), "")
        account.synced(found.get(source, {}), {})
        return account, source.removeprefix(space)

    async def settle(self, budgets: Budgets) -> None:
        """Write what this process has added, and learn what the others have."""
        totals = budgets.conversation.totals()
        for key in (budgets.space + anchor for anchor in budgets.anchors):
            _remember(self._handed_on, key, totals)
            with contextlib.suppress(StoreError):
                await self._store.put(_SPACE, key, json.dumps(totals).encode(), ttl=self._lifetime)
        await self.sync(each for each in budgets.accounts if each.key)

    async def sync(self, accounts: Iterable[Account]) -> None:
        # `wait` cancels none of them, and a write that is given up might be made twice.
        if tasks := [self._next_sync(account) for account in accounts]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        self._syncer.cancel()
        await self.sync([*self._changed, *self._syncs])

    def _next_sync(self, account: Account) -> asyncio.Task[None]:
        """All who ask while one sync of an account runs share the next."""
        running = self._syncs.get(account)
        if running is None or running.begun:
            self._syncs[account] = _Sync(asyncio.create_task(self._sync(account, running)))
        return self._syncs[account].task

    async def _sync(self, account: Account, earlier: _Sync | None) -> None:
        own = self._syncs[account]
        if earlier:
            await asyncio.wait([earlier.task])
        own.begun = True
        self._changed.discard(account)
        try:
            if unsent := account.unsent():
                stored = await self._store.accumulate(_SPACE, account.key, unsent, ttl=self._lifetime)
            else:
                found = await self._store.get(_SPACE, [account.key], touch=self._lifetime)
                stored = json.loads(found.get(account.key, b"{}"))
            account.synced(stored, unsent)
        except (StoreError, ValueError):
            if account.unsent():
                self._changed.add(account)
        finally:
            if self._syncs[account] is own:
                del self._syncs[account]

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            await self.sync(list(self._changed))


def _remember(latest: dict[str, T], key: str, value: T) -> T:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _MOST:
        del latest[next(iter(latest))]
    return value
