"""The route that shows what tenants and sessions have spent."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from loopbreak.admin.replies import reply
from loopbreak.budget.accounts import MEASURES
from loopbreak.budget.ledger import daily_key, session_key
from loopbreak.control.overrides import tenant_scope
from loopbreak.proxy.services import Services
from loopbreak.settings.model import Budget

_COUNTS = ("requests", "input_tokens", "output_tokens", "detections")


def spend_routes(services: Services) -> APIRouter:
    router, controls, ledger = APIRouter(), services.controls, services.ledger

    async def standing(key: str, limits: Budget) -> dict[str, Any]:
        await ledger.sync([account := ledger.account(key)])
        used = {name: round(account.total(name), 6) for name in (*MEASURES, "estimated")}
        return {"used": used, "limits": limits.model_dump()}

    @router.get("/spend")
    async def spend(conversation: str = "") -> Response:
        totals, answer = await services.hub.stats.of_tenants(), dict[str, Any](tenants={})
        for name in services.settings.tenants:
            limits = services.profiles.get("", controls.overrides("", name), name).behaviour.daily_budget
            answer["tenants"][name] = {
                "total": dict.fromkeys(_COUNTS, 0) | totals.get(name, {}),
                "today": await standing(daily_key(name, controls.reset_id(tenant_scope(name))), limits),
            }
        if conversation:
            limits = services.profiles.get("", controls.overrides(conversation)).behaviour.budget
            key = session_key(conversation[:200], controls.reset_id(conversation))
            answer["conversation"] = await standing(key, limits)
        return reply(answer)

    return router
