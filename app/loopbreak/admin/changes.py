"""The record of what operators have changed."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from loopbreak.admin.replies import Position, reply
from loopbreak.dialects.base import Json
from loopbreak.events.hub import Hub
from loopbreak.events.payload import clean, printable, timestamp
from loopbreak.store.base import Store, StoreError
from loopbreak.store.logs import newest_first

CHANGES = 10_000
CHANGE_SECONDS = 365 * 86_400
_LOG = "changes"
logger = logging.getLogger("loopbreak")


class ChangeLog:
    """The change log records what operators changed, and gives the answer to each change."""

    def __init__(self, store: Store, hub: Hub, in_force: Callable[[], Awaitable[None]]) -> None:
        self._store, self._hub, self._in_force = store, hub, in_force

    def add_routes(self, router: APIRouter) -> None:
        @router.get("/changes")
        async def changes(
            limit: Annotated[int, Query(ge=1, le=CHANGES)] = 100, before: Position = None
        ) -> Response:
            found = await self.latest(limit, before)
            names = await self._hub.conversations.names({each["conversation"] for each in found} - {""})
            return reply(
                {"changes": [each | {"name": names.get(each["conversation"], "")} for each in found]}
            )

    async def latest(
        self, limit: int = CHANGES, before: int | None = None, wanted: Callable[[Json], bool] = bool
    ) -> list[Json]:
        """Returns the latest changes that are wanted, oldest first. Raises StoreError."""
        found: list[Json] = []
        async for position, line in newest_first(self._store, _LOG, before):
            if wanted(change := json.loads(line)):
                found.append(change | {"position": position})
            if len(found) == limit:
                break
        return found[::-1]

    async def record(self, request: Request, action: str, conversation: str, **details: Any) -> Response:
        """Records a change, and returns the answer to the request that made it."""
        change = {
            "timestamp": timestamp(time.time()),
            "action": action,
            "conversation": conversation,
            "details": clean(details, depth=8),
            "address": request.client.host if request.client else "",
        }
        line = json.dumps(change)
        logger.info("control: %s", printable(line, 2000))
        try:
            await self._store.append(_LOG, line.encode(), limit=CHANGES, ttl=CHANGE_SECONDS)
        except StoreError:
            self._hub.count("store_errors")  # The change is made, and the log line is its record.
        await self._in_force()
        return reply(change)
