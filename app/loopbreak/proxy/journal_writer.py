"""Carries out an exchange's commands to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from loopbreak.events.hub import Hub
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.commands import Claim, KeepHalt, Retract, Save
from loopbreak.exchange.inputs import Claimed, Saved
from loopbreak.journal.storage import Journal
from loopbreak.store.base import StoreError
from loopbreak.store.learned_fixes import Fixes
from loopbreak.store.redact import redact
from loopbreak_detectors import Detection

T = TypeVar("T")


class StoreGuard:
    """Once the store fails, the request goes on without it."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.works = True

    async def run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        if self.works:
            try:
                return await work()
            except (StoreError, ValueError):  # A ValueError is a damaged record.
                self._hub.count("store_errors")
                self.works = False
        return None


class JournalWriter:
    def __init__(self, guard: StoreGuard, journal: Journal, fixes: Fixes | None, info: RequestInfo) -> None:
        """`fixes` is None where nothing is to be learned."""
        self._guard, self._journal, self._fixes = guard, journal, fixes
        self._tenant, self._secrets = info.tenant, info.secrets

    async def claim(self, claim: Claim) -> Claimed:
        winner = await self._guard.run(lambda: self._journal.claim(claim.anchors, claim.entry))
        await self._guard.run(lambda: self._learn(claim.lessons))
        return Claimed(winner)

    async def save(self, save: Save) -> Saved:
        # A client may leave with the text that it has, and come back with it.
        return await asyncio.shield(self._save(save))

    async def keep_halt(self, command: KeepHalt) -> None:
        await self._guard.run(lambda: self._journal.keep_halt(command.key, command.halt))

    async def can_write(self) -> bool:
        await self._guard.run(self._journal.try_writing)
        return self._guard.works

    async def retract(self, retract: Retract) -> None:
        await self._guard.run(lambda: self._journal.replace(retract.entries))

    async def _save(self, save: Save) -> Saved:
        await self._guard.run(lambda: self._keep_edits(save))
        written = self._guard.works
        await self._guard.run(lambda: self._keep_the_rest(save))
        return Saved(written)

    async def _keep_edits(self, save: Save) -> None:
        await self._journal.forget(save.stale)
        if save.asked:
            await self._journal.keep_asked(save.asked)
        for anchors, entry in save.entries:
            await self._journal.claim(anchors, entry, save.replies)
        if save.chain:
            await self._journal.keep_chain(*save.chain)

    async def _keep_the_rest(self, save: Save) -> None:
        for key, looped in save.looped.items():
            await self._journal.keep_looped(key, looped)
        await self._learn(save.lessons)

    async def _learn(self, detections: Iterable[Detection]) -> None:
        for found in detections:
            if self._fixes and found.effects.learn:
                fingerprint, fix = found.effects.learn
                fix, error = (redact(each, self._secrets) for each in (fix, found.unit))
                await self._fixes.learn(self._tenant, fingerprint, fix, error)
