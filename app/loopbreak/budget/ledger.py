"""Keeps accounts in the store. While that is down, they go on counting in this process."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from loopbreak.budget.accounts import Account, Budgets, Spend
from loopbreak.budget.background import BackgroundResponse
from loopbreak.journal.identity import digest
from loopbreak.store.base import Store, StoreError

T = TypeVar("T")
SYNC_SECONDS = 0.5
_SPACE, _MOST = "spend", 50_000


def daily_key(tenant: str, reset: str) -> str:
    return f"day:{tenant}:{datetime.now(UTC).date()}:{reset}"


def session_key(conversation: str, reset: str) -> str:
    return f"session:{conversation}:{reset}"


def _background_key(upstream: str, id: str) -> str:
    return f"background:{digest(upstream, id)}"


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
        self.run = Account(f"run:{group or os.urandom(8).hex()}", self._changed.add if group else None)
        """The account of the whole run is stored only when other workers share it."""
        self._accounts: dict[str, Account] = {}
        self._kept: dict[str, bytes] = {}
        """This process has written or claimed these values, and knows them while the store is down."""
        self._syncs: dict[Account, _Sync] = {}
        self._syncer = asyncio.create_task(self._keep_syncing())

    def account(self, key: str) -> Account:
        if key == self.run.key:
            return self.run
        return _remember(self._accounts, key, self._accounts.get(key) or Account(key, self._changed.add))

    async def inherited(self, keys: Sequence[str]) -> tuple[Account, str]:
        """Returns a new account with the total at the last of these keys that has one, and that key."""
        found, account = await self._find(keys), Account("")
        source = next((key for key in reversed(keys) if key in found), "")
        with contextlib.suppress(ValueError):
            account.synced(json.loads(found.get(source, b"{}")), {})
        return account, source

    async def first_payer(self, session: str, payer: str) -> str:
        """Returns who paid for this session first, which is `payer` if nobody has."""
        key = f"payer:{session}"
        return _remember(
            self._kept, key, self._kept.get(key) or await self._claim(key, payer.encode())
        ).decode()

    async def settle(self, budgets: Budgets) -> None:
        """Write what this process has added, and learn what the others have."""
        if budgets.hand_on:
            await self._keep(
                dict.fromkeys(budgets.hand_on, json.dumps(budgets.conversation.totals()).encode())
            )
        await self.sync(each for each in budgets.accounts if each.is_stored)

    async def begin_background(self, response: BackgroundResponse) -> None:
        await self._keep({_background_key(response.upstream, response.id): msgspec.json.encode(response)})

    async def background(self, upstream: str, id: str) -> BackgroundResponse | None:
        """Returns the response with this id, if it has begun in the background and is not yet counted."""
        for value in (await self._find([_background_key(upstream, id)])).values():
            with contextlib.suppress(ValueError):
                return msgspec.json.decode(value, type=BackgroundResponse)
        return None

    async def end_background(self, response: BackgroundResponse, spend: Spend) -> bool:
        """Charges a response's spend in place of its estimate. Returns False if another fetch has done so."""
        key, own = f"counted:{response.request}", os.urandom(8)
        if _remember(self._kept, key, self._kept.get(key, own)) != own or await self._claim(key, own) != own:
            return False
        await self._keep({_background_key(response.upstream, response.id): b""})
        accounts = list(map(self.account, response.accounts))
        conversation, source = await self.inherited([response.trail] if response.trail else [])
        for account in (*accounts, conversation):
            account.add({name: amount - response.held.get(name, 0) for name, amount in spend.items()})
        if source:
            await self._keep({source: json.dumps(conversation.totals()).encode()})
        await self.sync(each for each in accounts if each.is_stored)
        return True

    async def sync(self, accounts: Iterable[Account]) -> None:
        # `wait` cancels none of them, and a write that is given up might be made twice.
        if tasks := [self._next_sync(account) for account in accounts]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        self._syncer.cancel()
        await self.sync([*self._changed, *self._syncs])

    async def _find(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = {key: self._kept[key] for key in keys if key in self._kept}
        with contextlib.suppress(StoreError):
            found |= await self._store.get(_SPACE, keys) if keys else {}
        return found

    async def _keep(self, values: Mapping[str, bytes]) -> None:
        for key, value in values.items():
            _remember(self._kept, key, value)
        with contextlib.suppress(StoreError):
            await self._store.put_all(_SPACE, values, ttl=self._lifetime)

    async def _claim(self, key: str, value: bytes) -> bytes:
        try:
            return await self._store.claim(_SPACE, key, value, ttl=self._lifetime)
        except StoreError:
            return value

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
