"""The routes that find conversations, and that show one with all that happened to it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from loopbreak.admin.changes import ChangeLog
from loopbreak.admin.replies import Position, reply
from loopbreak.control.overrides import tenant_scope
from loopbreak.dialects.base import Json
from loopbreak.events.conversations import ConversationSummary, names_of
from loopbreak.events.excerpt import task_in
from loopbreak.events.payload import timestamp
from loopbreak.events.report import estimated_tally
from loopbreak.events.stalls import stalls_in
from loopbreak.events.tally import Pricer
from loopbreak.proxy.services import Services
from loopbreak.store.base import StoreError

ConversationState = Literal[
    "", "needs_you", "running", "paused", "halted", "budget_spent", "stopped", "looping", "reset", "ok"
]
Limit = Annotated[int, Field(ge=1, le=10_000)]
_SHOWN_AS_STORED = ("id", "title", "session", "tenant", "model", "turns", "requests")
_CAUSES = {"halted": "loop", "looping": "loop", "budget_spent": "budget_spent"}
"""A conversation in one of these states needs a person, and an event of that kind says why."""
_CHARACTERS_PER_TOKEN = 4


class ConversationsQuery(BaseModel):
    """The query says which conversations to list, and in what order."""

    search: str = ""
    state: ConversationState = ""
    tenant: str = ""
    model: str = ""
    loops: bool = False
    order: Literal["last", "started", "tokens"] = "last"
    offset: int = Field(default=0, ge=0)
    limit: Limit = 50

    def matches(self, summary: ConversationSummary, states: Collection[str]) -> bool:
        texts = (
            summary.instruction or summary.title,
            summary.session,
            summary.id,
            summary.tenant,
            summary.model,
        )
        text = " ".join(texts).casefold() if self.search else ""
        return (
            all(word in text for word in self.search.casefold().split())
            and self.tenant in ("", summary.tenant)
            and self.model in ("", summary.model)
            and (summary.loops > 0 or not self.loops)
            and self.state in ("", *states)
        )


class ConversationRoutes:
    """These routes list conversations, and give the timeline of one."""

    def __init__(self, services: Services, changes: ChangeLog) -> None:
        self._hub, self._controls, self._changes = services.hub, services.controls, changes
        self._prices, self._profiles = services.prices, services.profiles

    def add_routes(self, router: APIRouter) -> None:
        router.get("/conversations")(self.search)
        router.get("/conversations/{id}")(self.timeline)

    async def search(self, query: Annotated[ConversationsQuery, Query()]) -> Response:
        known, running = (await self._hub.conversations.find()).values(), await self._hub.live.conversations()
        needs = await self._needs(known)

        def page() -> Json:
            found = [
                each
                for each in known
                if query.matches(each, [*self._states(each, running), "needs_you" * (each.id in needs)])
            ]
            found.sort(key=lambda each: (-getattr(each, query.order), each.id))
            listed, names = found[query.offset : query.offset + query.limit], names_of(known)
            return {
                "total": len(found),
                "conversations": [
                    each | {"name": names.of(each["id"])} for each in self._shown(listed, running, needs)
                ],
                "tenants": sorted({each.tenant for each in known}),
                "models": sorted({each.model for each in known}),
            }

        return reply(await asyncio.to_thread(page))

    async def timeline(self, id: str, limit: Limit = 30, before: Position = None) -> Response:
        hub = self._hub
        found = await hub.archive.events(limit=limit + 1, before=before, conversation=id)
        events, summary = found[-limit:], (await hub.conversations.find([id])).get(id)
        contexts = await hub.archive.contexts(events)
        answer: Json = {
            "events": [each | {"context": kept} for each, kept in zip(events, contexts, strict=True)],
            "stalls": stalls_in(events),
            "more": len(found) > limit,
            "task": (summary and summary.title) or next(filter(None, map(task_in, contexts)), ""),
            "changes": await self._changes.latest(wanted=lambda change: _concerns(change, id, summary)),
            "conversation": None,
            "under_way": None,
            "budget": None,
        }
        if summary:
            running = await hub.live.conversations()
            streams, needs = (await hub.live.view(conversation=id))["streams"], await self._needs([summary])
            [own] = await asyncio.to_thread(self._shown, [summary], running, needs)
            name = (await hub.conversations.names([id]))[id] or summary.title
            answer["conversation"] = own | {"name": name, "instruction": summary.instruction}
            answer["under_way"] = await asyncio.to_thread(self._under_way, streams)
            answer["budget"] = self._budget(summary)
        return reply(answer)

    async def _needs(self, summaries: Iterable[ConversationSummary]) -> dict[str, Json]:
        """Returns why each of these conversations needs a person, for those that do."""
        states = {each.id: each.state for each in summaries if each.state in _CAUSES}

        def is_cause(event: Json) -> bool:
            state = states.get(event["conversation"], "")
            acted = event["would"] if state == "looping" else event["outcome"] == "halted"
            return bool(acted) and event["kind"] == _CAUSES.get(state)

        needs: dict[str, Json] = {id: {"state": state, "event": None} for id, state in states.items()}
        with contextlib.suppress(StoreError):  # The state is known without its event.
            for event in await self._hub.archive.latest_of(states, is_cause) if states else ():
                needs[event["conversation"]]["event"] = event
        return {id: each for id, each in needs.items() if not (each["event"] and each["event"]["falseAlarm"])}

    def _under_way(self, streams: Iterable[Json]) -> Json:
        """Estimates what open requests have used, which is counted only when they end."""
        calls = (
            (
                each.get("upstream", ""),
                each["model"],
                each.get("prompt_length", 0) // _CHARACTERS_PER_TOKEN,
                each["length"] // _CHARACTERS_PER_TOKEN,
            )
            for each in streams
        )
        return Pricer(self._prices).figures(estimated_tally(calls))

    def _states(self, summary: ConversationSummary, running: Collection[str]) -> list[str]:
        """Returns all states that hold, with the one to show first."""
        is_running, last = summary.id in running, summary.state or "ok"
        holds = {
            "running": is_running,
            "paused": bool(self._controls.pauses(summary.id, summary.tenant)),
            last: not (is_running and last == "ok"),
        }
        return [state for state in holds if holds[state]]

    def _shown(
        self, summaries: Iterable[ConversationSummary], running: Collection[str], needs: Mapping[str, Json]
    ) -> list[Json]:
        """Returns conversations as the API shows them. Call it in a thread, since it looks up prices."""
        pricer = Pricer(self._prices)
        return [
            {
                **{name: getattr(each, name) for name in _SHOWN_AS_STORED},
                "loops": max(0, each.loops),
                "states": self._states(each, running),
                "needs_you": needs.get(each.id),
                "started": timestamp(each.started),
                "last": timestamp(each.last),
                **pricer.figures(each.spend),
            }
            for each in summaries
        ]

    def _budget(self, summary: ConversationSummary) -> Json | None:
        """Returns a conversation's budget as it stood at the end of its last request."""
        layers = self._controls.overrides(summary.id, summary.tenant)
        limits = self._profiles.get(summary.model, layers, summary.tenant).behaviour.budget
        used = summary.budget_used if summary.budget_reset == self._controls.reset_id(summary.id) else {}
        return {"limits": limits.model_dump(), "used": used} if limits.is_set else None


def _concerns(change: Json, id: str, summary: ConversationSummary | None) -> bool:
    """Tells whether a change is a conversation's own, or a wider pause or reset since it began."""
    if change["conversation"] == id or summary is None:
        return bool(change["conversation"] == id)
    return (
        change["conversation"] in ("", tenant_scope(summary.tenant))
        and change["action"] in ("pause", "resume", "reset")
        and change["timestamp"] >= timestamp(summary.started)
    )
