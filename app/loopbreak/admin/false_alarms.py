"""The routes for "this was not a loop", and for taking that back."""

from __future__ import annotations

import asyncio
from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response

from loopbreak.admin.api_route import Fields
from loopbreak.admin.changes import ChangeLog
from loopbreak.admin.events import with_context
from loopbreak.control.allowances import model_scope
from loopbreak.dialects.base import Json
from loopbreak.events.excerpt import is_covered, repetition_in
from loopbreak.proxy.services import Services
from loopbreak_detectors import ConfigError
from loopbreak_detectors.repetition import Repetition

_RELATED = 200
"""This many of a conversation's latest events are looked through for the same repetition."""


class AllowBody(Fields):
    scope: Literal["conversation", "model"] = "conversation"


def add_false_alarm_routes(router: APIRouter, services: Services, changes: ChangeLog) -> None:
    hub, controls = services.hub, services.controls

    async def same_as(event: Json, repetition: Repetition) -> list[Json]:
        """Returns the other events about a repetition. Each retry makes one, and so does each resend."""
        events = await hub.archive.events(limit=_RELATED, conversation=event["conversation"])
        loops = [each for each in events if each["kind"] == "loop" and each["id"] != event["id"]]
        kept = zip(loops, await hub.archive.contexts(loops), strict=True)

        def is_same(other: Json, context: Json | None) -> bool:
            of_its_retry = other["request"] == event["request"] and other["position"] > event["position"]
            return of_its_retry or bool(context and is_covered(other, context, repetition))

        return await asyncio.to_thread(lambda: [each for each, context in kept if is_same(each, context)])

    @router.post("/events/{id}/allow")
    async def allow(request: Request, id: str, body: AllowBody) -> Response:
        event = await with_context(hub.archive, id)
        if event["kind"] != "loop":
            raise ConfigError("that event is not about a loop")
        if event["context"] is None:
            raise HTTPException(404, "no text was kept with that event, so what repeated is not known")
        repetition = await asyncio.to_thread(repetition_in, event, event["context"])
        scope = model_scope(event["model"]["id"]) if body.scope == "model" else event["conversation"]
        others = await same_as(event, repetition)
        summary = event["evidence"]["summary"]
        await controls.allow(id, scope, repetition, summary, [each["id"] for each in others])
        for each in (event, *others):
            await hub.false_alarm(each)
        return await changes.record(request, "allow", event["conversation"], event=id, scope=body.scope)

    @router.post("/events/{id}/disallow")
    async def disallow(request: Request, id: str) -> Response:
        if (marked := await controls.disallow(id)) is None:
            raise HTTPException(404, "nothing is let through for an event with that id")
        event = await hub.archive.find(id)
        for other in marked:
            if found := await hub.archive.find(other):
                await hub.false_alarm(found, marked=False)
        return await changes.record(request, "disallow", event["conversation"] if event else "", event=id)
