"""The routes that show spend: the report on a period, and how tenants and sessions stand."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from loopbreak.admin.replies import reply
from loopbreak.budget.accounts import MEASURES
from loopbreak.budget.ledger import daily_key, session_key
from loopbreak.control.overrides import tenant_scope
from loopbreak.events.report import report
from loopbreak.proxy.services import Services
from loopbreak.settings.model import Budget
from loopbreak_detectors import ConfigError

_COUNTS = ("requests", "input_tokens", "output_tokens", "detections")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LENGTH = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?([smhdw]) ?")


def _start_of(since: str) -> float:
    text, now = since.strip().lower(), time.time()
    if text and not _LENGTH.sub("", text):
        return max(0, now - sum(float(count) * _SECONDS[unit] for count, unit in _LENGTH.findall(text)))
    try:
        given = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ConfigError("since: expected a length such as 30m, 12h or 7d, or an ISO 8601 time") from None
    start = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    if start > now:
        raise ConfigError("since: that time is still to come; one with no offset is taken as UTC")
    return max(0, start)


def add_spend_routes(router: APIRouter, services: Services) -> None:
    controls, ledger = services.controls, services.ledger

    async def standing(key: str, limits: Budget) -> dict[str, Any]:
        await ledger.sync([account := ledger.account(key)])
        used = {name: round(account.total(name), 6) for name in (*MEASURES, "estimated")}
        return {"used": used, "limits": limits.model_dump()}

    @router.get("/report")
    async def period(
        since: str = "24h", halted: bool = True, stalls: Annotated[int, Query(ge=0, le=10_000)] = 0
    ) -> Response:
        start = _start_of(since)
        return reply(await report(services.hub, services.prices, start, halted=halted, stalls=stalls))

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
