"""Routes that show events: lists, one event with its text, the feed, and the export of a false alarm."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Response

from loopbreak.admin.replies import HEADERS, Position, reply
from loopbreak.events.archive import Archive
from loopbreak.events.excerpt import case_of
from loopbreak.events.hub import SYNC_SECONDS, Hub
from loopbreak.store.base import StoreError

FEED_SECONDS = 0.25
_BATCH = 100


async def named_streams(hub: Hub, limit: int, conversation: str = "") -> dict[str, Any]:
    view = await hub.live.view(limit, conversation)
    names = await hub.conversations.names({each["conversation"] for each in view["streams"]})
    for each in view["streams"]:
        each["name"] = names[each["conversation"]] or each["title"]
    return view


async def _follow(
    hub: Hub, after: int | None, ready: Callable[[], bool], streams: int, conversation: str
) -> AsyncIterator[dict[str, str]]:
    """Yields events from the store, so it has every replica's, and a slow reader costs no memory.

    If `streams` are wanted, their list comes at first and whenever it has changed, once a second at most.
    """
    archive, sent, due = hub.archive, "", 0.0
    while ready():
        if streams and time.monotonic() >= due:
            view = json.dumps(await named_streams(hub, streams, conversation))
            if view != sent:
                yield {"event": "streams", "data": view}
            sent, due = view, time.monotonic() + SYNC_SECONDS
        events = []
        with contextlib.suppress(StoreError):
            head = await archive.head()
            after = head if after is None else after
            if head < after and head:
                after = 0  # The store was emptied, and positions began again.
            if head > after:
                events = await archive.events(after=after, limit=_BATCH)
        for event in events:
            after = event["position"]
            yield {"id": str(after), "event": "detection", "data": json.dumps(event)}
        if len(events) < _BATCH:
            await asyncio.sleep(FEED_SECONDS)


async def with_context(archive: Archive, id: str) -> dict[str, Any]:
    event = await archive.find(id)
    if event is None:
        raise HTTPException(404, "no stored event has that id")
    return event | {"context": (await archive.contexts([event]))[0]}


def add_event_routes(router: APIRouter, hub: Hub, ready: Callable[[], bool]) -> None:
    archive = hub.archive

    @router.get("/events")
    async def events(
        after: Position = None,
        before: Position = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        conversation: str = "",
    ) -> Response:
        found = await archive.events(after=after, before=before, limit=limit, conversation=conversation)
        known = await hub.conversations.find({event["conversation"] for event in found}) if found else {}
        titles = {id: each.title or each.session for id, each in known.items()}
        return reply({"events": [each | {"title": titles.get(each["conversation"], "")} for each in found]})

    @router.get("/events/{id}")
    async def event(id: str) -> Response:
        return reply(await with_context(archive, id))

    @router.get("/events/{id}/case")
    async def case(id: str) -> Response:
        found = await with_context(archive, id)
        if found["context"] is None:
            raise HTTPException(404, "no text was kept with that event")
        return reply(case_of(found, found["context"]))

    @router.get("/feed")
    async def feed(
        after: Position = None,
        last_event_id: Annotated[int | None, Header(ge=0, lt=1 << 53)] = None,
        streams: Annotated[int, Query(ge=0, le=100_000)] = 0,
        conversation: str = "",
    ) -> Response:
        from sse_starlette import EventSourceResponse

        start = after if last_event_id is None else last_event_id
        # Streams can be watched and stopped while the store is down.
        with contextlib.suppress(*([StoreError] if streams else [])):
            start = await archive.head() if start is None else start
        source = _follow(hub, start, ready, streams, conversation)
        return EventSourceResponse(source, headers=dict(HEADERS), send_timeout=30)
