"""One model request: read it, and hand it to the driver or, if we cannot read it, to the relay."""

from __future__ import annotations

import logging

from loopbreak.dialects.base import Dialect, Unreadable
from loopbreak.events.failures import report_failure
from loopbreak.events.record import OpenReply
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.machine import Exchange
from loopbreak.proxy import body as bodies
from loopbreak.proxy.advisor import AdvisorClient
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.driver import Driver
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.proxy.judge import JudgeClient
from loopbreak.proxy.memory import Reservation
from loopbreak.proxy.prepare import prepare
from loopbreak.proxy.relay import relay
from loopbreak.proxy.scheduler import Workload
from loopbreak.proxy.sender import Sender
from loopbreak.proxy.services import Services

log = logging.getLogger("loopbreak")


async def handle(
    services: Services, client: Downstream, dialect: Dialect, target: Target, *, makes_reply: bool
) -> None:
    """Raises ProxyError."""
    reserved = Reservation()
    try:
        await _handle(services, client, dialect, target, reserved, makes_reply=makes_reply)
    finally:
        services.room.leave(reserved)


async def _handle(
    services: Services,
    client: Downstream,
    dialect: Dialect,
    target: Target,
    reserved: Reservation,
    *,
    makes_reply: bool,
) -> None:
    hub = services.hub
    received = await bodies.read(client, services, reserved)
    work = Workload(services.scheduler, len(received))
    try:
        body = await bodies.unpack(received, client, services, reserved)
        work.size = len(body)
        context, keeper = await prepare(
            services, client, dialect, target, body, work, makes_reply=makes_reply
        )
    except ProxyError:
        raise
    except Exception as error:
        if isinstance(error, Unreadable):
            log.debug("forwarding a request uninspected: %s", error)
        else:
            report_failure(hub, "request", error)
        hub.count("uninspected", "unreadable")
        await relay(services, client, target, received)
        return
    exchange, info = Exchange(context), context.info
    sender = Sender(services, info, dialect, target, received, stream=context.request.stream)
    helpers = HelperModels(
        services, info.tenant, info.conversation, dialect, sender.addressed, context.budgets
    )
    consultant = AdvisorClient(helpers, context.profile, info)
    judge = JudgeClient(helpers, context.profile.behaviour.judge, context.history)
    driver = Driver(helpers, info, exchange, client, sender, keeper, consultant, judge, work)
    info.reply = OpenReply(exchange.length, exchange.written, driver.stop)
    hub.opened(info) if makes_reply else hub.count("passed")
    try:
        await driver.run()
    finally:
        hub.closed(info, context.budgets)
        # It closes a circle of references, which would keep the body in memory until a collection.
        info.reply = OpenReply()
