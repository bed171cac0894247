"""One model request: read it, and hand it to an exchange or, if we cannot read it, to the relay."""

from __future__ import annotations

import logging

from loopbreak.dialects.base import Dialect, Unreadable
from loopbreak.events.failures import report_failure
from loopbreak.events.record import OpenReply
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.request import Exchange
from loopbreak.proxy import body as bodies
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.memory import Reservation
from loopbreak.proxy.prepare import prepare
from loopbreak.proxy.relay import relay
from loopbreak.proxy.scheduler import Workload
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
        context = await prepare(
            services, client, dialect, target, received, body, work, makes_reply=makes_reply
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
    info.reply = OpenReply(exchange.length, exchange.written, exchange.stop)
    hub.opened(info) if makes_reply else hub.count("passed")
    try:
        await exchange.serve()
    finally:
        hub.closed(info, context.budgets)
        # It closes a circle of references, which would keep the body in memory until a collection.
        info.reply = OpenReply()
