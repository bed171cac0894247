"""The requests that are open now, at this replica and the others."""

from __future__ import annotations

import itertools
import json
import secrets
from collections.abc import Sequence
from typing import Any

from loopbreak.events.payload import timestamp
from loopbreak.events.record import RequestInfo
from loopbreak.store.base import Store, StoreError
from loopbreak.store.redact import brief

SHOWN = 100
"""Requests that one replica lists: those open longest."""
_LIVE, _STOPS = "live", "stops"


class Live:
    def __init__(self, store: Store, hidden: Sequence[str]) -> None:
        self._store = store
        self._hidden = hidden
        self._replica = secrets.token_hex(4)
        self._published = False
        self.requests: dict[str, RequestInfo] = {}

    async def sync(self) -> None:
        """Tell the other replicas what is open here, and stop what they were asked to. Raises StoreError."""
        if self.requests:
            # The short life removes the list of a replica that died.
            await self._store.put(_LIVE, self._replica, json.dumps(self._own()).encode(), ttl=5)
            self._published = True
            for id in await self._store.scan(_STOPS):
                if request := self.requests.get(id):
                    request.stop()
                    await self._store.delete(_STOPS, [id])
        elif self._published:
            await self._store.delete(_LIVE, [self._replica])
            self._published = False

    async def view(self) -> dict[str, Any]:
        """How many are open, and those open longest. With the store down, only this replica's."""
        try:
            others = await self._others()
        except StoreError:
            others = []
        views = [self._own(), *others]
        streams = sorted(
            (each for view in views for each in view["streams"]), key=lambda each: each["started"]
        )
        return {"open": sum(view["open"] for view in views), "streams": streams}

    async def stop(self, id: str) -> str | None:
        """The request's conversation, if it is open. Another replica stops it at its next sync."""
        if request := self.requests.get(id):
            request.stop()
            return request.conversation
        for stream in (each for view in await self._others() for each in view["streams"]):
            if stream["id"] == id:
                await self._store.put(_STOPS, id, b"", ttl=30)
                return str(stream["conversation"])
        return None

    async def _others(self) -> list[dict[str, Any]]:
        views = await self._store.scan(_LIVE)
        return [json.loads(view) for replica, view in views.items() if replica != self._replica]

    def _own(self) -> dict[str, Any]:
        streams = [
            {
                "id": request.id,
                "started": timestamp(request.started),
                "model": brief(request.model, 200, self._hidden),
                "dialect": request.dialect,
                "mode": request.mode,
                "conversation": request.conversation,
                "turn": request.turn,
                "length": request.length(),
                "replica": self._replica,
            }
            for request in itertools.islice(self.requests.values(), SHOWN)
        ]
        return {"open": len(self.requests), "streams": streams}
