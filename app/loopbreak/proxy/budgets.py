"""Finds the accounts that a request is charged to, and refuses one that they cannot count."""

from __future__ import annotations

import asyncio
import logging
from typing import NamedTuple

from loopbreak.budget.accounts import Budgets
from loopbreak.budget.ledger import daily_key, session_key
from loopbreak.budget.prices import Pricing
from loopbreak.budget.trail import Trail
from loopbreak.control.overrides import tenant_scope
from loopbreak.dialects.base import Dialect, Usage
from loopbreak.events.payload import printable
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import final_error
from loopbreak.journal.history import History
from loopbreak.journal.identity import digest, looks_random
from loopbreak.proxy import auth
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.services import Services
from loopbreak.settings.model import Behaviour

log = logging.getLogger("loopbreak")


class Payer(NamedTuple):
    """Says whose budgets a request is charged to."""

    id: str
    """This is the tenant, less any credential that nobody checks."""
    session: str
    """This is the conversation whose account a session has. It is empty if there is no session."""


def has_budget(behaviour: Behaviour) -> bool:
    return behaviour.budget.is_set or behaviour.daily_budget.is_set or behaviour.run_budget.is_set


def enforces_budget(behaviour: Behaviour) -> bool:
    """Tells whether a spent budget stops requests. Only watch mode keeps it from that, and no pause does."""
    return has_budget(behaviour) and behaviour.mode != "watch"


async def find_payer(
    services: Services, client: Downstream, dialect: Dialect, target: Target, history: History
) -> Payer:
    """A session with a random id stays with its first payer, since a login's token is refreshed."""
    payer, lasting = services.callers.payer(client, dialect, target)
    session = history.session.partition("\n")[0]  # Sub-agents share it.
    if lasting != payer and looks_random(session):
        payer = await services.ledger.first_payer(digest(lasting, session), payer)
    return Payer(payer, auth.conversation_id(payer, session) if session else "")


async def open_budgets(
    services: Services, behaviour: Behaviour, history: History, info: RequestInfo, payer: Payer
) -> Budgets:
    """Raises ProxyError if a cost cannot be counted."""
    ledger, prices = services.ledger, services.prices
    reset, trail, source = services.controls.reset_id(info.conversation), None, ""
    if payer.session:
        own = ledger.account(session_key(payer.session, reset))
    else:
        trail = Trail(history, payer.id, reset)
        own, source = await ledger.inherited(trail.to_read)
    limited = [("budget", behaviour.budget, own), ("run_budget", behaviour.run_budget, ledger.run)]
    if behaviour.daily_budget.is_set:
        today = daily_key(payer.id, services.controls.reset_id(tenant_scope(info.tenant)))
        limited.append(("daily_budget", behaviour.daily_budget, ledger.account(today)))
    own_price = await _price(services, behaviour, info) if any(each.cost for _, each, _ in limited) else None

    def price(upstream: str, model: str, usage: Usage) -> float:
        """A rule or the provider may switch to a model of its own, which must not be free either."""
        return (prices.find(upstream, model[:256]) or own_price)(usage) if own_price else 0.0

    budgets = Budgets(own, limited, price, trail=trail, source=source, reset=reset)
    await ledger.settle(budgets)
    return budgets


def refuse_if_budgeted(services: Services, client: Downstream, what: str, model: str = "") -> None:
    """Raises ProxyError if a budget holds for this caller, whose request generates and cannot be counted."""
    tenant, session = services.callers.tenant(client), auth.session_header(client)
    layers = services.controls.changed_settings(auth.conversation_id(tenant, session), tenant)
    if enforces_budget(services.profiles.get(model, layers, tenant).behaviour):
        advice = "Use an API that the proxy inspects, or a proxy with no budget."
        raise final_error("not_countable", f"loopbreak: a budget is set, and cannot count {what}. {advice}")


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
