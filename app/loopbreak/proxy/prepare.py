"""From a model request's bytes to what its exchange starts with: the history, its edits and its settings."""

from __future__ import annotations

import os
import time
from functools import partial

from loopbreak.dialects.registry import ModelRoute
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError, final_error
from loopbreak.exchange.interfaces import Clock
from loopbreak.journal.history import History
from loopbreak.journal.placeholders import Placeholders
from loopbreak.journal.storage import Journal
from loopbreak.proxy import auth
from loopbreak.proxy.budgets import enforces_budget, find_payer, has_budget, open_budgets
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.helper import HelperClient
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.proxy.journal_writer import JournalWriter, StoreGuard
from loopbreak.proxy.scheduler import Workload
from loopbreak.proxy.sender import Sender
from loopbreak.proxy.services import Services
from loopbreak.proxy.unproven_edits import settle_unproven
from loopbreak.settings.profile import Profile, without_rules
from loopbreak_detectors import ConfigError

_NOT_KEPT = (
    "loopbreak halted the previous response and could not keep its large input (previous_response_not_kept); "
    "continue from the response before it, if any, and send that input again."
)


async def prepare(
    services: Services,
    client: Downstream,
    route: ModelRoute,
    target: Target,
    received: bytes,
    body: bytes,
) -> Context:
    """`body` is what was `received`, decompressed.

    Raises Unreadable, or ProxyError for a wrong override, a missing price or a history that is lost.
    """
    dialect = route.dialect
    settings, guard, work = (
        services.settings,
        StoreGuard(services.hub),
        Workload(services.scheduler, len(body)),
    )
    request = await work.parse(lambda cache: dialect.request(body, cache, target.address))
    await guard.run(services.callers.share_secret)
    tenant, secrets = services.callers.tenant(client), auth.credentials(client, target)
    placeholders = Placeholders(tenant, secrets, request)
    journal = Journal(services.store, tenant, settings.journal_seconds, placeholders, work.run)
    stored = await guard.run(lambda: journal.chain(request.previous)) if request.previous else None
    earlier = await guard.run(lambda: work.parse(partial(journal.unpacked, stored))) if stored else None
    if earlier and earlier.lost:
        raise final_error("previous_response_not_kept", _NOT_KEPT)
    own_session = auth.own_session(client, request)
    history = await work.run(lambda: History(request, dialect.name, own_session, earlier, secrets))
    session = auth.session(client, request)
    if earlier:
        conversation = earlier.conversation
    else:
        conversation = auth.conversation_id(tenant, session) if session else services.ids.of(tenant, history)
    profile = _profile(services, client, request.model, conversation, tenant)
    payer = None
    if route.work != "count" and has_budget(profile.behaviour):
        payer = await find_payer(services, client, dialect, target, history)
        if payer.session and payer.id != tenant:  # The operator's changes to it must hold too.
            conversation = payer.session
            profile = _profile(services, client, request.model, conversation, tenant)
    judge = profile.behaviour.judge
    await guard.run(lambda: journal.load(history, judge.turns if judge.model else 0))
    if history.unproven:
        await guard.run(lambda: settle_unproven(history, journal, services.hub.archive, secrets))
    if (reset_id := services.controls.reset_id(conversation)) and history.last >= 0:
        reset_at = await guard.run(lambda: journal.reset_at(reset_id, history))
        history.reset_at = -1 if reset_at is None else reset_at
    info = RequestInfo(
        id=os.urandom(8).hex(),
        started=time.time(),
        dialect=dialect.name,
        upstream=target.endpoint.name,
        model=request.model,
        mode=profile.behaviour.mode if profile.inspects else "off",
        tenant=tenant,
        conversation=conversation,
        session=session,
        turn=[message.role for message in history.messages].count("assistant"),
        offers_tools=lambda: request.offers_tools,
        messages=history.messages,
        secrets=secrets,
        arrived=client.arrived,
        stream=request.stream,
        work=route.work,
    )
    behaviour = profile.behaviour
    budgets = await open_budgets(services, behaviour, history, info, payer) if payer else None
    upstream = Sender(services, info, dialect, target, received, stream=request.stream)
    helpers = HelperModels(
        services, tenant, conversation, dialect, upstream.addressed, request.model, budgets
    )
    return Context(
        history=history,
        profile=profile,
        info=info,
        limits=settings.limits,
        timeouts=settings.timeouts,
        models=services.models,
        budgets=budgets,
        allowances=services.controls.allowances(conversation, request.model),
        can_edit=guard.works,
        client=client,
        upstream=upstream,
        store=JournalWriter(services, guard, journal, info, budgets, behaviour.learn),
        helper=HelperClient(helpers, judge, history),
        hub=services.hub,
        clock=Clock(),
        work=work,
    )


def _profile(services: Services, client: Downstream, model: str, conversation: str, tenant: str) -> Profile:
    try:
        own, controls = services.callers.overrides(client), services.controls
        profile = services.profiles.get(model, [*own, *controls.overrides(conversation, tenant)], tenant)
        if profile.behaviour.mode != "off":
            return profile
        # A budget holds while nobody looks for loops. With none, nothing may be held or changed.
        unpaused = services.profiles.get(
            model, [*own, *controls.changed_settings(conversation, tenant)], tenant
        )
        return without_rules(profile, "enforce" if enforces_budget(unpaused.behaviour) else "watch")
    except ConfigError as error:
        if not client.header(b"x-loopbreak-set"):
            raise
        raise ProxyError(400, "invalid_override", f"loopbreak: x-loopbreak-set: {error}") from None
