"""Which connection a request goes out on. A POST is not safe to resend, so it must not meet a closed one."""

from __future__ import annotations

import re
import select
import ssl
import sys
import weakref
from typing import Any

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from loopbreak.proxy.endpoints import Endpoint
from loopbreak.time_limit import TimeLimit

_IDLE_SECONDS = 4.0
"""Under the 5 seconds after which many servers drop an idle connection without saying so."""
_ANNOUNCED = re.compile(r"\btimeout\s{0,3}=\s{0,3}\"?(\d{1,9})", re.IGNORECASE)


class Connections:
    """A pool for each time that a connection may stay idle. Make it inside the event loop."""

    def __init__(self, trust: ssl.SSLContext, connect_seconds: float) -> None:
        self._trust, self._connect_seconds = trust, connect_seconds
        self._idle_seconds: dict[Endpoint, float] = {}
        self._transports: dict[tuple[Endpoint, bool, float], httpx.AsyncBaseTransport] = {}

    def transport(self, endpoint: Endpoint, *, exact: bool, fresh: bool) -> httpx.AsyncBaseTransport:
        """Only httpx's own transport sends a head that is `exact`. The other recodes and joins headers."""
        key = endpoint, exact, 0 if fresh else self._idle_seconds.get(endpoint, _IDLE_SECONDS)
        if key not in self._transports:
            self._transports[key] = self._made(*key)
        return self._transports[key]

    def answered(self, endpoint: Endpoint, keep_alive: str) -> None:
        """The margin is for the upstream's close and our request, which may pass each other on the way."""
        if found := _ANNOUNCED.search(keep_alive):
            seconds = int(found[1])
            self._idle_seconds[endpoint] = min(_IDLE_SECONDS, max(seconds - 1, seconds / 2))

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _made(self, endpoint: Endpoint, exact: bool, idle: float) -> httpx.AsyncBaseTransport:
        if exact:
            limits = httpx.Limits(
                max_connections=None, max_keepalive_connections=20 if idle else 0, keepalive_expiry=idle
            )
            return httpx.AsyncHTTPTransport(self._trust, limits=limits, proxy=endpoint.proxy)
        session = aiohttp.ClientSession(
            connector=_Connector(self._connect_seconds, limit=0, keepalive_timeout=idle, ssl=self._trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_line_size=1 << 16,
            max_field_size=1 << 16,
        )
        return AiohttpTransport(self._trust, proxy=endpoint.proxy, client=session)


class _Connector(aiohttp.TCPConnector):
    def __init__(self, connect_seconds: float, **options: Any) -> None:
        super().__init__(**options)
        self._connect_seconds = connect_seconds
        self._used: weakref.WeakSet[object] = weakref.WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        """Nothing of the request is written yet, so this is the one place where it can move to another."""
        try:
            async with TimeLimit(self._connect_seconds):
                connection = await super().connect(*arguments, **options)
                while connection.protocol in self._used and _was_closed(connection):
                    connection.close()
                    connection = await super().connect(*arguments, **options)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None
        self._used.add(connection.protocol)
        return connection


def _was_closed(idle: Connection) -> bool:
    """A busy event loop may not have seen it yet. An idle connection has nothing else to be read."""
    if idle.transport is None or idle.transport.is_closing():
        return True
    if sys.platform == "win32":
        return False
    poll = select.poll()
    poll.register(idle.transport.get_extra_info("socket").fileno(), select.POLLIN)
    return bool(poll.poll(0))
