"""What an exchange writes to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from loopbreak.budget.accounts import Budgets
from loopbreak.budget.background import BackgroundResponse
from loopbreak.events.hub import Hub
from loopbreak.events.record import RequestInfo
from loopbreak.journal.records import Entry, Halt
from loopbreak.journal.storage import Journal, ReplyEdits
from loopbreak.proxy.services import Services
from loopbreak.store.base import StoreError
from loopbreak.store.redact import redact
from loopbreak_detectors import Detection
from loopbreak_detectors.session_memory import SessionMemory

T = TypeVar("T")


class StoreGuard:
    """Runs calls to the store. Once one fails, the request goes on without it."""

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


@dataclass(slots=True)
class JournalWriter:
    """Is the exchange's `Store`, on the journal, the learned fixes and the budgets' ledger."""

    services: Services
    guard: StoreGuard
    journal: Journal
    info: RequestInfo
    budgets: Budgets | None
    learns: bool

    async def claim(self, anchors: Sequence[str], entry: Entry, lessons: Sequence[Detection]) -> Entry | None:
        winner = await self.guard.run(lambda: self.journal.claim(anchors, entry))
        await self.guard.run(lambda: self._learn(lessons))
        return winner

    async def save(self, edits: ReplyEdits) -> bool:
        # A client may leave with the text that it has, and come back with it.
        return await asyncio.shield(self._save(edits))

    async def can_write(self) -> bool:
        await self.guard.run(self.journal.try_writing)
        return self.guard.works

    async def retract(self, entries: Sequence[tuple[Sequence[str], Entry]]) -> None:
        await self.guard.run(lambda: self.journal.replace(entries))

    async def keep_halt(self, key: str, halt: Halt) -> None:
        await self.guard.run(lambda: self.journal.keep_halt(key, halt))

    async def keep_memory(self, key: str, memory: SessionMemory) -> None:
        await self.guard.run(lambda: self.journal.keep_memory(key, memory))

    async def count_refusal(self, key: str) -> int:
        return await self.guard.run(lambda: self.journal.count_refusal(key)) or 0

    async def recall(self, fingerprint: str) -> str:
        return await self.guard.run(lambda: self.services.fixes.recall(self.info.tenant, fingerprint)) or ""

    async def save_spend(self) -> None:
        if self.budgets:
            await self.services.ledger.settle(self.budgets)

    async def keep_background(self, response: BackgroundResponse) -> None:
        await asyncio.shield(
            asyncio.gather(self.services.ledger.begin_background(response), self.save_spend())
        )

    async def _save(self, edits: ReplyEdits) -> bool:
        await self.guard.run(lambda: self.journal.keep_edits(edits))
        written = self.guard.works
        await self.guard.run(lambda: self._keep_the_rest(edits))
        return written

    async def _keep_the_rest(self, edits: ReplyEdits) -> None:
        for key, looped in edits.looped.items():
            await self.journal.keep_looped(key, looped)
        await self._learn(edits.lessons)

    async def _learn(self, detections: Iterable[Detection]) -> None:
        for found in detections:
            if self.learns and found.effects.learn:
                fingerprint, fix = found.effects.learn
                fix, error = (redact(each, self.info.secrets) for each in (fix, found.unit))
                await self.services.fixes.learn(self.info.tenant, fingerprint, fix, error)
