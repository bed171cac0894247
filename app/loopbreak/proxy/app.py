"""The ASGI application: admits a request and picks the way that it goes."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable

from loopbreak.dialects.base import Dialect
from loopbreak.dialects.registry import DIALECTS, ModelRoute, other_generating_route, route_of
from loopbreak.events.failures import report_failure
from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.background import BackgroundFetch
from loopbreak.proxy.browsers import BrowserGuard
from loopbreak.proxy.budgets import refuse_if_budgeted
from loopbreak.proxy.downstream import AsgiReceive, AsgiSend, Downstream, Scope
from loopbreak.proxy.endpoints import Target
from loopbreak.proxy.handler import handle
from loopbreak.proxy.mapped_response import MappedResponse
from loopbreak.proxy.memory import overloaded
from loopbreak.proxy.relay import relay
from loopbreak.proxy.request_end import report_end
from loopbreak.proxy.services import Services

App = Callable[[Scope, AsgiReceive, AsgiSend], Awaitable[None]]
ChooseUpstream = Callable[[int, str, bytes], str]
"""From a request's port, path and query to the path that it stands for, which may name an upstream."""
_ORIGIN = re.compile(r"^https?://[^/]*", re.IGNORECASE)
log = logging.getLogger("loopbreak")
NAMED = "/loopbreak/to/"
_SOON = [(b"retry-after", b"1")]
_OWN = ("/health", "/stats", "/metrics", "/loopbreak")
_OLLAMA_ROUTE = re.compile(r"/api/[a-z]+$")


class Proxy:
    """Sends each request to our own routes, to an exchange or straight to the upstream."""

    def __init__(self, services: Services, admin: App, choose: ChooseUpstream | None = None) -> None:
        self._services, self._admin, self._choose = services, admin, choose
        self._browsers = BrowserGuard(services.settings)
        self._open: set[Downstream] = set()
        self._warned: set[str] = set()
        self._tasks: set[asyncio.Task[object]] = set()

    async def drop_stalled_readers(self) -> None:
        """Runs until it is cancelled."""
        period = min(1.0, self._services.settings.timeouts.read / 4)
        while True:
            await asyncio.sleep(period)
            for client in self._open:
                client.passed(period)

    async def break_off(self) -> None:
        """Ends the requests that are still open, and waits while they record that."""
        for task in (tasks := list(self._tasks)):
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def __call__(self, scope: Scope, receive: AsgiReceive, send: AsgiSend) -> None:
        # A request line may hold a whole URL. Its host picks no upstream, and nor does the Host header.
        path = _ORIGIN.sub("", scope["raw_path"].decode("latin-1"), count=1) or "/"
        client = Downstream(scope, receive, send, self._services.settings.timeouts)
        if self._choose:
            path = self._choose(scope["server"][1], path, client.query)
        found = route_of(path)
        dialect = found.dialect if found else _usual_dialect(client, path)
        is_own = path in _OWN or (path.startswith("/loopbreak/") and not path.startswith(NAMED))
        try:
            self._browsers.admit(client, relayed=not is_own)
        except ProxyError as failure:
            self._count(failure)
            await client.refuse(dialect, failure)
            if not is_own:
                report_end(self._services.hub, client, path)
            return
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if is_own:
            await self._admin(scope, receive, send)
            return
        self._open.add(client)
        try:
            await self._guarded(client, path, dialect, found)
        except asyncio.CancelledError:
            # This is the top of the request's task. A broken connection makes the client try another replica.
            if not client.left:
                log.warning("broke off a request that outlasted timeouts.shutdown")
                if not client.started:
                    words = "loopbreak: the proxy is shutting down (timeouts.shutdown). Try again."
                    await client.refuse(dialect, ProxyError(503, "shutting_down", words, headers=_SOON))
        finally:
            self._open.remove(client)
            report_end(self._services.hub, client, path)
            client.close()

    async def _guarded(
        self, client: Downstream, path: str, dialect: Dialect, found: ModelRoute | None
    ) -> None:
        hub = self._services.hub
        try:
            target = self._admit(client, path, dialect)
            if found and client.method == "POST":
                await handle(self._services, client, found, target)
            else:
                await self._pass(client, path, target)
            return
        except ProxyError as error:
            # A relayed upload that stalls looks like a failure of the upstream call.
            failure = (client.stalled_upload or error).with_traceback(None)
            failure.__context__ = failure.__cause__ = None  # Their frames hold the request.
            self._count(failure)
        except MemoryError:
            failure = overloaded("the proxy is out of memory")
            hub.count("refused", failure.code)
            log.error("out of memory; set limits.bodies lower")
        except Exception as error:
            report_failure(hub, "proxy", error)
            failure = ProxyError(502, "internal_error", "loopbreak: an internal error; see the proxy's log.")
        # After heartbeats the status is 200, so only a broken connection still shows an upstream's failure.
        if not client.started or (client.only_blank and failure.info):
            await client.refuse(dialect, failure)

    def _count(self, failure: ProxyError) -> None:
        kind = "upstream_errors" if failure.code.startswith("upstream") else "refused"
        self._services.hub.count(kind, failure.code)
        log.warning("answered %d: %s", failure.status, failure.reason)

    def _admit(self, client: Downstream, path: str, dialect: Dialect) -> Target:
        services = self._services
        # A gateway such as nginx drops `Upgrade`, and passes the rest of the handshake on.
        if client.header(b"sec-websocket-key") or "websocket" in client.header(b"upgrade").lower():
            # Codex falls back to HTTP at once on this status, and stalls on others.
            raise ProxyError(426, "websocket_unsupported", "loopbreak: WebSocket is not supported; use HTTP.")
        headers = services.callers.admit(client)
        limit = services.settings.limits.streams
        if len(self._open) > limit:
            message = f"loopbreak: more than limits.streams ({limit}) requests are open."
            raise ProxyError(503, "too_many_streams", message, headers=_SOON)
        name = "default"
        if path.startswith(NAMED):
            name, _, rest = path.removeprefix(NAMED).partition("/")
            path = "/" + rest
        upstream = services.upstreams.named.get(name)
        if upstream is None:
            problem = "no upstream has that name; see `upstreams`"
            if name == "default":
                problem = f"`upstream` is not set; set it, or use a base URL that ends in {NAMED}NAME/v1"
            raise ProxyError(404, "unknown_upstream", f"loopbreak: {problem}.")
        query = services.callers.query(client, keyless=upstream.has_key)
        return upstream.target(path, upstream.with_key(headers, dialect), query)

    async def _pass(self, client: Downstream, path: str, target: Target) -> None:
        """Any other route. An upload is streamed through, so it has no limit here."""
        services = self._services
        if generating := other_generating_route(path) if client.method == "POST" else None:
            api, route = generating
            refuse_if_budgeted(services, client, f"{route} ({api})")
            if api not in self._warned:
                self._warned.add(api)
                log.warning(
                    "%s is not inspected (%s), so its loops pass and its spend is not counted", route, api
                )
        services.hub.count(*(("uninspected", "route") if generating else ("passed",)))
        length = client.header(b"content-length")
        if length not in ("", "0"):
            target.headers.append((b"content-length", length.encode()))
        has_body = length not in ("", "0") or client.header(b"transfer-encoding")
        body = client.chunks() if has_body else b"".join([chunk async for chunk in client.chunks()])
        if stored := await MappedResponse.of(services, client, target):
            return await stored.serve()
        fetch = await BackgroundFetch.of(services, target.endpoint.name, path)
        return await relay(services, client, target, body, fetch.read if fetch else None)


def _usual_dialect(client: Downstream, path: str) -> Dialect:
    """For a route that makes no reply, the API whose errors and key header the client expects."""
    if client.header(b"anthropic-version"):
        return DIALECTS["messages"]
    if ("/v1beta/" in path or client.header(b"x-goog-api-client")) and "/openai/" not in path:
        return DIALECTS["gemini"]
    return DIALECTS["ollama" if _OLLAMA_ROUTE.search(path) else "chat"]
