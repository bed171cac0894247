"""Finds the accounts that a request is charged to."""

from __future__ import annotations

import asyncio
import logging

from loopbreak.budget.accounts import Budgets
from loopbreak.budget.ledger import daily_key, session_key
from loopbreak.budget.prices import Pricing
from loopbreak.control.overrides import tenant_scope
from loopbreak.dialects.base import Usage
from loopbreak.events.payload import printable
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import final_error
from loopbreak.journal.history import History
from loopbreak.proxy.auth import conversation_id
from loopbreak.proxy.services import Services
from loopbreak.settings.model import Behaviour

log = logging.getLogger("loopbreak")
_REACH = 16
"""Replies in a row that may lack a total, as after a failure, before the count begins again."""


def has_budget(behaviour: Behaviour) -> bool:
    return behaviour.budget.is_set or behaviour.daily_budget.is_set or behaviour.run_budget.is_set


async def open_budgets(
    services: Services, behaviour: Behaviour, history: History, info: RequestInfo
) -> Budgets:
    """Raises ProxyError if a cost cannot be counted."""
    ledger, prices = services.ledger, services.prices
    reset, space, source = services.controls.reset_id(info.conversation), "", ""
    if history.session:  # Sub-agents share it.
        session = conversation_id(info.tenant, history.session.partition("\n")[0])
        own = ledger.account(session_key(session, reset))
    else:
        space = f"history:{info.tenant}:{reset}:"
        anchors = [history.anchors.keys[at] for at in history.latest_replies(_REACH)]
        own, source = await ledger.inherited(space, list(filter(None, anchors)))
    limited = [("budget", behaviour.budget, own), ("run_budget", behaviour.run_budget, ledger.run)]
    if behaviour.daily_budget.is_set:
        today = daily_key(info.tenant, services.controls.reset_id(tenant_scope(info.tenant)))
        limited.append(("daily_budget", behaviour.daily_budget, ledger.account(today)))
    own_price = await _price(services, behaviour, info) if any(each.cost for _, each, _ in limited) else None

    def price(upstream: str, model: str, usage: Usage) -> float:
        """A rule may switch to a model of its own, which must not be free either."""
        return (prices.find(upstream, model[:256]) or own_price)(usage) if own_price else 0.0

    budgets = Budgets(
        own, limited, price, follows_history=not history.session, source=source, space=space, reset=reset
    )
    await ledger.settle(budgets)
    return budgets


async def _price(services: Services, behaviour: Behaviour, info: RequestInfo) -> Pricing | None:
    """Returns the model's price if its helpers have one too. Raises ProxyError, except in watch mode."""
    helpers = (each for each in (behaviour.fallback, behaviour.advisor, behaviour.judge) if each.model)
    models = [
        (info.upstream, info.model),
        *((each.upstream or info.upstream, each.model) for each in helpers),
    ]
    found = await asyncio.to_thread(lambda: [services.prices.find(at, name[:256]) for at, name in models])
    if None not in found:
        return found[0]
    name = printable(models[found.index(None)][1], 100, info.secrets)
    problem = f"a cost budget is set, and the model '{name}' has no known price; give it one under `prices`"
    if behaviour.mode == "enforce":
        raise final_error("no_price", f"loopbreak: {problem}.")
    log.warning("%s", problem)
    return None
