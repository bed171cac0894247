"""One model request: read it, and hand it to an exchange or, if we cannot read it, to the relay."""

from __future__ import annotations

import logging
import re

from loopbreak.dialects.base import Unreadable
from loopbreak.dialects.registry import ModelRoute
from loopbreak.events.failures import report_failure
from loopbreak.events.record import OpenReply
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.request import Exchange
from loopbreak.proxy import body as bodies
from loopbreak.proxy.budgets import refuse_if_budgeted
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.memory import Reservation
from loopbreak.proxy.prepare import prepare
from loopbreak.proxy.relay import relay
from loopbreak.proxy.services import Services

log = logging.getLogger("loopbreak")
_MODEL = re.compile(rb'"model"\s*:\s*"([^"]{1,256})"')


async def handle(services: Services, client: Downstream, route: ModelRoute, target: Target) -> None:
    """Raises ProxyError."""
    hub, reserved = services.hub, Reservation()
    try:
        received = await bodies.read(client, services, reserved)
        context = await _prepared(services, client, route, target, received, reserved)
        if context is None:
            hub.count("uninspected", "unreadable")
            return await relay(services, client, target, received)
        exchange, info = Exchange(context), context.info
        client.info = info
        info.reply = OpenReply(exchange.length, exchange.written, exchange.stop)
        hub.opened(info) if context.makes_reply else hub.count("passed")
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
    route: ModelRoute,
    target: Target,
    received: bytes,
    reserved: Reservation,
) -> Context | None:
    """Returns None for a request that we cannot read, which goes on as it came. Raises ProxyError."""
    body = received
    try:
        body = await bodies.unpack(received, client, services, reserved)
        return await prepare(services, client, route, target, received, body)
    except ProxyError:
        raise
    except Unreadable as error:
        if route.work != "count":
            model = found[1].decode(errors="replace") if (found := _MODEL.search(body)) else ""
            refuse_if_budgeted(services, client, f"a request that the proxy cannot read ({error})", model)
        log.debug("forwarding a request uninspected: %s", error)
    except Exception as error:
        report_failure(services.hub, "request", error)
    return None
