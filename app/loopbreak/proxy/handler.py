"""One model request: read it, and hand it to an exchange or, if we cannot read it, to the relay."""

from __future__ import annotations

import logging

from loopbreak.dialects.base import Dialect, Unreadable
from loopbreak.events.failures import report_failure
from loopbreak.events.record import OpenReply
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.request import Exchange
from loopbreak.proxy import body as bodies
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.memory import Reservation
from loopbreak.proxy.prepare import prepare
from loopbreak.proxy.relay import relay
from loopbreak.proxy.services import Services

log = logging.getLogger("loopbreak")


async def handle(
    services: Services, client: Downstream, dialect: Dialect, target: Target, *, makes_reply: bool
) -> None:
    """Raises ProxyError."""
    hub, reserved = services.hub, Reservation()
    try:
        received = await bodies.read(client, services, reserved)
        context = await _prepared(services, client, dialect, target, received, reserved, makes_reply)
        if context is None:
            hub.count("uninspected", "unreadable")
            return await relay(services, client, target, received)
        exchange, info = Exchange(context), context.info
        info.reply = OpenReply(exchange.length, exchange.written, exchange.stop)
        hub.opened(info) if makes_reply else hub.count("passed")
        try:
            return await exchange.serve()
        finally:
            hub.closed(info, context.budgets)
            # It closes a circle of references, which would keep the body in memory until a collection.
            info.reply = OpenReply()
    finally:
        services.room.leave(reserved)


async def _prepared(
    services: Services,
    client: Downstream,
    dialect: Dialect,
    target: Target,
    received: bytes,
    reserved: Reservation,
    makes_reply: bool,
) -> Context | None:
    """Returns None for a request that we cannot read, which goes on as it came."""
    try:
        body = await bodies.unpack(received, client, services, reserved)
        return await prepare(services, client, dialect, target, received, body, makes_reply=makes_reply)
    except ProxyError:
        raise
    except Unreadable as error:
        log.debug("forwarding a request uninspected: %s", error)
    except Exception as error:
        report_failure(services.hub, "request", error)
    return None
