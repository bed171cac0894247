"""Passes on a request that we do not inspect, and its response."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable

from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.services import Services


async def relay(
    services: Services,
    client: Downstream,
    target: Target,
    body: bytes | AsyncIterator[bytes],
    read: Callable[[bytes], Awaitable[None]] | None = None,
) -> None:
    """If the upstream breaks off, so does our connection. Raises ProxyError before that.

    `read` gets each part of the response's body, decoded, before the client does.
    """
    response = await services.upstreams.open(client.method, target, body, decode=read is not None)
    try:
        client.start(response.status, response.headers)
        await client.flush()
        while chunk := await response.read():
            if read:
                await read(chunk)
            client.unsent.append(chunk)
            await client.flush()
        await client.finish()
    except ProxyError as broken:
        services.hub.count("upstream_errors", broken.code)
    finally:
        await response.close()
