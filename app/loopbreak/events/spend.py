"""The one place where an upstream call is added to the counters, its period and its conversation."""

from __future__ import annotations

import time
from collections.abc import Collection

from loopbreak.budget.calls import CallTotals, UpstreamCall
from loopbreak.events.conversations import Conversations
from loopbreak.events.labels import bounded_label
from loopbreak.events.periods import HOUR, Periods
from loopbreak.events.stats import Stats
from loopbreak.events.tally import add_row, row_key, size_class

MOST_TENANTS, MOST_MODELS = 200, 100
"""One process tells this many apart in an hour. Callers choose both, and later ones count as `other`."""


class SpendRecorder:
    """This turns each call into one row of totals, and gives that same row to all who keep a sum."""

    def __init__(
        self, stats: Stats, periods: Periods, conversations: Conversations, named_tenants: Collection[str]
    ) -> None:
        self._stats, self._periods, self._conversations = stats, periods, conversations
        self._named_tenants = named_tenants
        self._hour = 0
        self._tenants: set[str] = set()
        self._models: set[str] = set()

    def add(self, call: UpstreamCall, model: str, tenant: str, conversation: str) -> None:
        """Counts a call. `model` is the name of its model, made safe to store."""
        second = int(time.time())
        if second // HOUR != self._hour:
            self._hour, self._tenants, self._models = second // HOUR, set(), set()
        owner = (
            tenant if tenant in self._named_tenants else bounded_label(tenant, self._tenants, MOST_TENANTS)
        )
        model = bounded_label(model, self._models, MOST_MODELS)
        totals = CallTotals.of(call)
        key = row_key(owner, call.upstream, model, call.use, size_class(totals.input), call.usage.tier)
        self._stats.add_tokens(tenant, call.use, totals)
        self._periods.add(second, key, totals)
        add_row(self._conversations.local_summary(conversation, tenant).spend, key, totals)
