"""Counts a background response when its client fetches or cancels it."""

from __future__ import annotations

import asyncio
import re

from msgspec.structs import replace

from loopbreak.budget.accounts import spend_of
from loopbreak.budget.background import BackgroundResponse
from loopbreak.budget.calls import UpstreamCall
from loopbreak.dialects.usage import BodyEnd, Usage
from loopbreak.events.failures import report_failure
from loopbreak.proxy.services import Services

_FETCH = re.compile(r"/responses/([^/]+)(?:/cancel)?/?$")


class BackgroundFetch:
    """Looks at the upstream's answer about a response that has yet to be counted."""

    def __init__(self, services: Services, response: BackgroundResponse) -> None:
        self._services, self._response, self._end = services, response, BodyEnd()
        self._is_counted = False

    @staticmethod
    async def of(services: Services, upstream: str, path: str) -> BackgroundFetch | None:
        """Returns None unless this path asks about such a response."""
        found = _FETCH.search(path)
        response = await services.ledger.background(upstream, found[1]) if found else None
        return BackgroundFetch(services, response) if response else None

    async def read(self, chunk: bytes) -> None:
        """Takes more of the body. Call it before the client has that, as it may come back at once."""
        if self._is_counted:
            return
        self._end.add(chunk)
        try:
            if (usage := self._end.usage("responses")) and usage.output:
                self._is_counted = True
                await asyncio.shield(self._count(usage))
        except Exception as error:
            report_failure(self._services.hub, "budget", error)

    async def _count(self, usage: Usage) -> None:
        services, response = self._services, self._response
        usage = replace(usage, tier=usage.tier or response.tier)
        calls = [UpstreamCall(response.upstream, response.model, "other", usage)]
        find = services.prices.find
        pricing = (
            await asyncio.to_thread(find, response.upstream, response.model) if response.is_priced else None
        )
        spend = spend_of(calls, lambda upstream, model, usage: pricing(usage) if pricing else 0.0)
        if await services.ledger.end_background(response, spend):
            services.hub.spent(response.tenant, response.conversation, calls)
