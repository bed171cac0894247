"""The requests that are open now, at this replica and the others."""

from __future__ import annotations

import contextlib
import json
import secrets
from collections.abc import Sequence
from typing import Any

from loopbreak.events.payload import timestamp
from loopbreak.events.record import RequestInfo
from loopbreak.events.titles import latest_of, title_of
from loopbreak.store.base import Store, StoreError
from loopbreak.store.redact import brief
from loopbreak_detectors import Message

SHOWN = 100
"""A replica lists this many requests, those open longest, unless it is asked for more."""
_LIVE, _STOPS, _VIEWS = "live", "stops", "views"
_SECONDS = 5
"""A replica's list expires after this long, in case it has died, and so does an operator's look at them."""


class LiveRequests:
    """This lists and stops the open requests of all replicas.

    Text goes through the store only while an operator is looking, and never if `shares_text` is off.
    """

    def __init__(self, store: Store, hidden: Sequence[str], group: str = "", *, shares_text: bool) -> None:
        self._store, self._hidden, self._shares_text = store, hidden, shares_text
        self._replica = secrets.token_hex(4)
        self._group, self._published = group, False
        self.requests: dict[str, RequestInfo] = {}

    async def sync(self) -> None:
        """Tell the other replicas what is open here, and stop what they were asked to. Raises StoreError."""
        if self.requests:
            for id in await self._store.scan(_STOPS):
                if request := self.requests.get(id):
                    request.reply.stop()
                    await self._store.delete(_STOPS, [id])
            views = await self._store.scan(_VIEWS)
            wanted = [int(limit) for replica, limit in views.items() if replica != self._replica]
            own = self._own(max([SHOWN, *wanted]), text=self._shares_text and bool(wanted))
            await self._store.put(_LIVE, self._replica, json.dumps(own).encode(), ttl=_SECONDS)
            self._published = True
        elif self._published:
            await self._store.delete(_LIVE, [self._replica])
            self._published = False

    async def view(self, limit: int = SHOWN, conversation: str = "") -> dict[str, Any]:
        """Returns how many requests are open, and the oldest at each replica: all, or one conversation's."""
        others: list[dict[str, Any]] = []
        with contextlib.suppress(StoreError):
            others = await self._others()
            await self._store.put(_VIEWS, self._replica, b"%d" % limit, ttl=_SECONDS)
        for view in others if conversation else ():
            view["streams"] = [each for each in view["streams"] if each["conversation"] == conversation]
            view["open"] = len(view["streams"])
        views = [self._own(limit, conversation, text=True), *others]
        streams = [each for view in views for each in view["streams"][:limit]]
        streams.sort(key=lambda each: each["started"])
        return {"open": sum(view["open"] for view in views), "streams": streams}

    async def open_in_group(self) -> int:
        """Counts the open requests at this process and at the other workers on its port."""
        others: list[dict[str, Any]] = []
        with contextlib.suppress(StoreError):
            others = await self._others() if self._group else []
        return len(self.requests) + sum(view["open"] for view in others if view["group"] == self._group)

    async def conversations(self) -> set[str]:
        """Returns the ids of the conversations that have a request open."""
        found = {request.conversation for request in self.requests.values()}
        with contextlib.suppress(StoreError):
            found.update(id for view in await self._others() for id in view["conversations"])
        return found

    async def stop(self, id: str) -> str | None:
        """Stops an open request and returns its conversation. Another replica stops it at its next sync."""
        if request := self.requests.get(id):
            request.reply.stop()
            return request.conversation
        for stream in (each for view in await self._others() for each in view["streams"]):
            if stream["id"] == id:
                await self._store.put(_STOPS, id, b"", ttl=30)
                return str(stream["conversation"])
        return None

    async def _others(self) -> list[dict[str, Any]]:
        views = await self._store.scan(_LIVE)
        return [json.loads(view) for replica, view in views.items() if replica != self._replica]

    def _own(self, limit: int, conversation: str = "", *, text: bool) -> dict[str, Any]:
        requests = [each for each in self.requests.values() if conversation in ("", each.conversation)]
        return {
            "open": len(requests),
            "group": self._group,
            "streams": [self._stream(each, text=text) for each in requests[:limit]],
            "conversations": list({each.conversation for each in requests}),
        }

    def _stream(self, request: RequestInfo, *, text: bool) -> dict[str, Any]:
        hidden = (*self._hidden, *request.secrets)
        return {
            "id": request.id,
            "started": timestamp(request.started),
            "model": brief(request.model, 200, hidden),
            "dialect": request.dialect,
            "mode": request.mode,
            "conversation": request.conversation,
            "turn": request.turn,
            "length": request.reply.length(),
            "prompt_length": sum(map(_length, request.messages)) if text else 0,
            "upstream": request.upstream,
            "replica": self._replica,
            "title": title_of(request.messages, hidden) if text else "",
            "latest": latest_of(request.reply.written(), hidden) if text else "",
        }


def _length(message: Message) -> int:
    return len(message.text) + sum(len(call.arguments) for call in message.calls)
