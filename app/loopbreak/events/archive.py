"""Events in the store, with their excerpts and what was learned later. The admin routes read them here."""

from __future__ import annotations

import asyncio
import json
import re
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeVar

from loopbreak.dialects.base import Json
from loopbreak.events.excerpt import redacted
from loopbreak.events.outbox import Delivery
from loopbreak.events.payload import timestamp
from loopbreak.events.record import kind_of
from loopbreak.events.stats import Stats
from loopbreak.settings.model import Settings
from loopbreak.store.base import EXCERPTS, Store, StoreError
from loopbreak.store.logs import newest_first

T = TypeVar("T")
RETRY_SECONDS = 1.0
_MOST_UNSENT = 10_000
_OUT_OF_ORDER = 500
"""An event is stored when its outcome is known, so this many older ones may lie after a newer one."""
_LOG = "events"
_CONVERSATION = re.compile(rb'"conversation": ?"([^"]*)"')
"""This finds an event's conversation in a fraction of the time that parsing the event takes."""
_ESCALATIONS, _NOTES, _AMENDMENTS = "escalations", "escalation-notes", "amendments"
"""These lie beside their events, by id, so it does not matter which is written first."""


class Archive:
    """The archive stores and reads events. Writes wait out an outage, and reads raise StoreError."""

    name = "store"
    workers = 1

    def __init__(self, settings: Settings, store: Store, stats: Stats, secrets: Sequence[str]) -> None:
        self._store = store
        self._stats = stats
        self._secrets = secrets
        self._limit = settings.event_limit
        self._ttl = settings.event_days * 86_400
        self._escalations: dict[str, tuple[str, str]] = {}
        self._amendments: dict[str, Counter[str]] = {}
        self._lock = asyncio.Lock()
        self.closing = False
        """Once set, a store that is down is not waited for."""

    async def send(self, item: Delivery) -> None:
        store, ttl = self._store, self._ttl
        packed = await asyncio.to_thread(self._pack, item) if item.excerpt else b""
        position = await self._until_written(
            lambda: store.append(_LOG, item.body, limit=self._limit, ttl=ttl)
        )
        if packed:
            await self._until_written(lambda: store.put(EXCERPTS, str(position), packed, ttl=ttl))
        if position > self._limit:
            await self._until_written(lambda: store.delete(EXCERPTS, [str(position - self._limit)]))

    async def close(self) -> None:
        """Leaves the store open, since it belongs to the server."""

    def escalate(self, id: str, would: str, note: str) -> None:
        if len(self._escalations) < _MOST_UNSENT and self._escalations.get(id, ("",))[0] != "halt":
            self._escalations[id] = would, note

    def amend(self, id: str, **counts: int) -> None:
        """Adds to what was learned of an event later: the tokens after its cut, or its recovery."""
        if len(self._amendments) < _MOST_UNSENT:
            self._amendments.setdefault(id, Counter()).update(counts)

    async def mark_false_alarm(self, id: str, *, marked: bool) -> bool:
        """Marks an event as no loop or takes that back, and returns False if that changed nothing."""

        async def add(marks: float) -> float:
            return (await self._store.accumulate(_AMENDMENTS, id, {"false": marks}, ttl=self._ttl))["false"]

        if marked:
            return await add(1) == 1
        async with self._lock:  # Or two who undo at once would both take the marks off.
            return (marks := await add(0)) > 0 and await add(-marks) == 0

    async def flush(self) -> None:
        async with self._lock:
            for id, (would, note) in list(self._escalations.items()):
                write = self._store.put if would == "halt" else self._store.claim
                await write(_NOTES, id, note.encode(), ttl=self._ttl)
                await write(_ESCALATIONS, id, would.encode(), ttl=self._ttl)
                if self._escalations.get(id) == (would, note):
                    del self._escalations[id]
            for id, tokens in [(id, tokens.copy()) for id, tokens in self._amendments.items()]:
                await self._store.accumulate(_AMENDMENTS, id, tokens, ttl=self._ttl)
                if left := self._amendments.pop(id) - tokens:
                    self._amendments[id] = left

    async def head(self) -> int:
        """Returns the newest event's position, or 0."""
        return max(
            (position for position, _ in await self._store.read(_LOG, limit=1, newest=True)), default=0
        )

    async def events(
        self, *, limit: int, after: int | None = None, before: int | None = None, conversation: str = ""
    ) -> list[Json]:
        """Returns the first events after a position, or the newest before one or of all, oldest first."""
        if not conversation and before is None:
            rows = await self._store.read(_LOG, after=after or 0, limit=limit, newest=after is None)
            return await self._amended([_event(*row) for row in rows])
        most = limit if after is None else self._limit
        found = await self._matching("conversation", conversation, most, after or 0, before)
        return await self._amended(found[:limit])

    async def find(self, id: str, field: str = "id") -> Json | None:
        """Returns the newest event with this id, or with it in another field."""
        return next(iter(await self._amended(await self._matching(field, id, 1))), None) if id else None

    async def latest_of(self, conversations: Collection[str], wanted: Callable[[Json], bool]) -> list[Json]:
        """Returns the newest wanted event of each of these conversations that has one."""
        missing, found = {id.encode() for id in conversations}, []
        async for position, body in newest_first(self._store, _LOG):
            if not missing:
                break
            if (ids := missing.intersection(_CONVERSATION.findall(body))) and wanted(
                event := _event(position, body)
            ):
                missing -= ids
                found.append(event)
        return await self._amended(found)

    async def since(self, start: float) -> tuple[list[Json], bool]:
        """Returns the events from this time on, oldest first, and whether all of them are still stored."""
        found, older, first, count = [], 0, timestamp(start), 0
        async for row in newest_first(self._store, _LOG):
            count += 1
            if (event := _event(*row))["timestamp"] >= first:
                found.append(event)
            elif (older := older + 1) > _OUT_OF_ORDER:
                break
        complete = bool(older) or count < self._limit or found[-1]["position"] == 1
        return await self._amended(found[::-1]), complete

    async def contexts(self, events: Sequence[Json]) -> list[Json | None]:
        """Returns the conversation text that was kept with each of these events."""
        found = await self._store.get(EXCERPTS, [str(event["position"]) for event in events])
        kept = await asyncio.to_thread(lambda: dict(json.loads(zlib.decompress(p)) for p in found.values()))
        watched = [event["id"] for event in events if event["would"] and event["id"] in kept]
        notes = {id: note.decode() for id, note in (await self._store.get(_NOTES, watched)).items()}
        notes |= {id: self._escalations[id][1] for id in watched if id in self._escalations}
        for id, note in notes.items():
            kept[id]["note"] = note
        return [kept.get(event["id"]) for event in events]

    def _pack(self, item: Delivery) -> bytes:
        excerpt = redacted(item.excerpt, (*self._secrets, *item.secrets))
        return zlib.compress(json.dumps([item.id, excerpt]).encode())

    async def _until_written(self, write: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await write()
            except StoreError:
                self._stats.add("store_errors")
                if self.closing:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _matching(
        self, field: str, value: str, most: int, after: int = 0, before: int | None = None
    ) -> list[Json]:
        """Returns the newest events whose field has this value, or any if it is empty, oldest first."""
        needle = json.dumps(value).encode() if value else b""
        found: list[Json] = []
        async for position, body in newest_first(self._store, _LOG, before):
            if position <= after or len(found) >= most:
                break
            if needle in body and value in ("", (event := _event(position, body))[field]):
                found.append(event)
        return found[::-1]

    async def _amended(self, events: list[Json]) -> list[Json]:
        async with self._lock:  # Or what is being written would count twice.
            woulds = await self._store.get(_ESCALATIONS, [event["id"] for event in events if event["would"]])
            amendments = await self._store.get(_AMENDMENTS, [event["id"] for event in events])
        for event in events:
            id = event["id"]
            known = (woulds.get(id, b"").decode(), self._escalations.get(id, ("",))[0], event["would"])
            event["would"] = "halt" if "halt" in known else next(filter(None, known), None)
            later = Counter(json.loads(amendments.get(id, b"{}")))
            later.update(self._amendments.get(id))
            event["tokensAfterCut"] = {kind: int(later[kind]) for kind in ("input", "output")}
            event["outcome"] = "recovered" if later["recovered"] else event["outcome"]
            event["falseAlarm"] = later["false"] > 0
            if event["falseAlarm"]:
                event["tokensSaved"] = 0
        return events


def _event(position: int, body: bytes) -> Json:
    event: Json = json.loads(body)
    return event | {"kind": kind_of(event["rule"], event["action"], event["details"]), "position": position}
