"""Events in the store, with their excerpts. The dashboard and the feed read them here."""

from __future__ import annotations

import asyncio
import json
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from loopbreak.dialects.base import Json
from loopbreak.events.excerpt import redacted
from loopbreak.events.outbox import Delivery
from loopbreak.events.stats import Stats
from loopbreak.settings.model import Settings
from loopbreak.store.base import Store, StoreError

T = TypeVar("T")
RETRY_SECONDS = 1.0
_PAGE = 500
_LOG, _EXCERPTS, _ESCALATIONS = "events", "excerpts", "escalations"


class Archive:
    """A sink that waits for a store that is down. Reads raise StoreError."""

    name = "store"
    workers = 1

    def __init__(self, settings: Settings, store: Store, stats: Stats, secrets: Sequence[str]) -> None:
        self._store = store
        self._stats = stats
        self._secrets = secrets
        self._limit = settings.event_limit
        self._ttl = settings.event_days * 86_400
        self._escalations: dict[str, str] = {}
        self.closing = False
        """Once set, a store that is down is not waited for."""

    async def send(self, item: Delivery) -> None:
        store, ttl = self._store, self._ttl
        packed = await asyncio.to_thread(self._pack, item) if item.excerpt else b""
        position = await self._insist(lambda: store.append(_LOG, item.body, limit=self._limit, ttl=ttl))
        if packed:
            await self._insist(lambda: store.put(_EXCERPTS, str(position), packed, ttl=ttl))
        if position > self._limit:
            await self._insist(lambda: store.delete(_EXCERPTS, [str(position - self._limit)]))

    async def close(self) -> None:
        """The store belongs to the server."""

    def escalate(self, id: str, would: str) -> None:
        if len(self._escalations) < 10_000 and self._escalations.get(id) != "halt":
            self._escalations[id] = would

    async def flush(self) -> None:
        """Write the escalations. They lie beside their events, so the order of the two does not matter."""
        for id, would in list(self._escalations.items()):
            write = self._store.put if would == "halt" else self._store.claim
            await write(_ESCALATIONS, id, would.encode(), ttl=self._ttl)
            if self._escalations.get(id) == would:
                del self._escalations[id]

    async def head(self) -> int:
        """The newest event's position, or 0."""
        return max(
            (position for position, _ in await self._store.read(_LOG, limit=1, newest=True)), default=0
        )

    async def events(self, *, limit: int, after: int | None = None, conversation: str = "") -> list[Json]:
        """The first events after a position, or else the newest. Oldest first."""
        if conversation:
            found = await self._matching("conversation", conversation, after or 0)
            return await self._amended(found[-limit:] if after is None else found[:limit])
        rows = await self._store.read(_LOG, after=after or 0, limit=limit, newest=after is None)
        return await self._amended([_event(*row) for row in rows])

    async def find(self, id: str) -> Json | None:
        return next(iter(await self._amended(await self._matching("id", id, 0))), None)

    async def contexts(self, events: Sequence[Json]) -> list[Json | None]:
        """The conversation text that was kept with each of these events."""
        found = await self._store.get(_EXCERPTS, [str(event["position"]) for event in events])
        kept = dict(json.loads(zlib.decompress(packed)) for packed in found.values())
        return [kept.get(event["id"]) for event in events]

    def _pack(self, item: Delivery) -> bytes:
        return zlib.compress(json.dumps([item.id, redacted(item.excerpt, self._secrets)]).encode())

    async def _insist(self, write: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await write()
            except StoreError:
                self._stats.add("store_errors")
                if self.closing:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _matching(self, field: str, value: str, after: int) -> list[Json]:
        needle = json.dumps(value).encode()
        found: list[Json] = []
        while rows := await self._store.read(_LOG, after=after, limit=_PAGE):
            found += [event for row in rows if needle in row[1] and (event := _event(*row))[field] == value]
            after = rows[-1][0]
        return found

    async def _amended(self, events: list[Json]) -> list[Json]:
        stored = await self._store.get(_ESCALATIONS, [event["id"] for event in events if event["would"]])
        for event in events:
            known = (
                stored.get(event["id"], b"").decode(),
                self._escalations.get(event["id"]),
                event["would"],
            )
            event["would"] = "halt" if "halt" in known else next(filter(None, known), None)
        return events


def _event(position: int, body: bytes) -> Json:
    event: Json = json.loads(body)
    return event | {"position": position}
