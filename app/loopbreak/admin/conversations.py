"""The routes that find conversations, and that show one with all that happened to it."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from loopbreak.admin.changes import ChangeLog
from loopbreak.admin.replies import Position, reply
from loopbreak.control.overrides import tenant_scope
from loopbreak.dialects.base import Json
from loopbreak.events.conversations import ConversationSummary
from loopbreak.events.excerpt import task_in
from loopbreak.events.payload import timestamp
from loopbreak.events.tally import Appraiser
from loopbreak.proxy.services import Services

ConversationState = Literal["", "running", "paused", "halted", "budget_spent", "stopped", "looping", "ok"]
Limit = Annotated[int, Query(ge=1, le=10_000)]


def conversation_routes(services: Services, changes: ChangeLog) -> APIRouter:
    router, hub, controls = APIRouter(), services.hub, services.controls

    def states(each: ConversationSummary, running: Collection[str]) -> list[str]:
        """All that hold, the one to show first."""
        now = ["running"] * (each.id in running) + ["paused"] * bool(controls.pauses(each.id, each.tenant))
        return [*now, each.state or "ok"] if each.id not in running or each.state not in ("", "ok") else now

    def shown(each: ConversationSummary, running: Collection[str], appraiser: Appraiser) -> Json:
        own = {name: getattr(each, name) for name in ("id", "title", "session", "tenant", "model", "turns")}
        return own | {
            "requests": each.requests,
            "loops": max(0, each.loops),
            "states": states(each, running),
            "started": timestamp(each.started),
            "last": timestamp(each.last),
            **appraiser.total(each.spend),
        }

    @router.get("/conversations")
    async def conversations(
        search: str = "",
        state: ConversationState = "",
        tenant: str = "",
        model: str = "",
        loops: bool = False,
        order: Literal["last", "started", "tokens"] = "last",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Limit = 50,
    ) -> Response:
        known, running = (await hub.conversations.find()).values(), await hub.live.conversations()
        words, appraiser = search.casefold().split(), Appraiser(services.prices)

        def matches(each: ConversationSummary) -> bool:
            text = f"{each.title} {each.session} {each.id} {each.tenant} {each.model}".casefold()
            return (
                all(word in text for word in words)
                and (tenant in ("", each.tenant) and model in ("", each.model))
                and (each.loops > 0 or not loops)
                and (not state or state in states(each, running))
            )

        def page() -> Json:
            found = sorted(filter(matches, known), key=lambda each: (-getattr(each, order), each.id))
            return {
                "total": len(found),
                "conversations": [shown(each, running, appraiser) for each in found[offset : offset + limit]],
                "tenants": sorted({each.tenant for each in known}),
                "models": sorted({each.model for each in known}),
            }

        return reply(await asyncio.to_thread(page))

    @router.get("/conversations/{id}")
    async def conversation(id: str, limit: Limit = 30, before: Position = None) -> Response:
        found = await hub.archive.events(limit=limit + 1, before=before, conversation=id)
        events, summary = found[-limit:], (await hub.conversations.find([id])).get(id)
        contexts = await hub.archive.contexts(events)
        answer: Json = {
            "events": [each | {"context": kept} for each, kept in zip(events, contexts, strict=True)],
            "more": len(found) > limit,
            "task": (summary and summary.title) or next(filter(None, map(task_in, contexts)), ""),
            "changes": await changes.latest(wanted=lambda change: _concerns(change, id, summary)),
            "conversation": None,
            "budget": None,
        }
        if summary:
            running, appraiser = await hub.live.conversations(), Appraiser(services.prices)
            answer["conversation"] = await asyncio.to_thread(shown, summary, running, appraiser)
            answer["budget"] = budget_of(summary)
        return reply(answer)

    def budget_of(each: ConversationSummary) -> Json | None:
        """As it stood at the end of the last request."""
        layers = controls.overrides(each.id, each.tenant)
        limits = services.profiles.get(each.model, layers, each.tenant).behaviour.budget
        used = each.budget_used if each.budget_reset == controls.reset_id(each.id) else {}
        return {"limits": limits.model_dump(), "used": used} if limits.is_set else None

    return router


def _concerns(change: Json, id: str, summary: ConversationSummary | None) -> bool:
    """Its own changes, and since it began, the wider pauses and resets."""
    if change["conversation"] == id or summary is None:
        return bool(change["conversation"] == id)
    return (
        change["conversation"] in ("", tenant_scope(summary.tenant))
        and change["action"] in ("pause", "resume", "reset")
        and change["timestamp"] >= timestamp(summary.started)
    )
