"""Puts the parts together, and runs them until told to stop."""

from __future__ import annotations

import contextlib
import logging
import socket
from collections.abc import Iterator

import uvicorn

from loopbreak.admin.app import create_admin
from loopbreak.budget.ledger import Ledger
from loopbreak.budget.prices import Prices
from loopbreak.control.overrides import Controls
from loopbreak.dialects.cache import MessageCache
from loopbreak.events.hub import Hub
from loopbreak.proxy.app import Proxy
from loopbreak.proxy.auth import Callers
from loopbreak.proxy.services import Services
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.store.learned_fixes import Fixes
from loopbreak.store.open import open_store
from loopbreak_detectors import ConfigError

log = logging.getLogger("loopbreak")
_HEAD_BYTES = 1 << 20
_IDLE_SECONDS = 120
"""Longer than clients and gateways keep an idle connection, so that they are the ones to close it."""


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the command that runs us.


class Server:
    """`serve` raises ConfigError or StoreFormatError if it cannot start."""

    hub: Hub

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.port = settings.port
        """The port that it listens on, once `ready`."""
        self._uvicorn: _Uvicorn | None = None
        self._stopping = False

    def ready(self) -> bool:
        return self._uvicorn is not None and self._uvicorn.started and not self._stopping

    def stop(self, *, wait: bool = True) -> None:
        """Take no new request. With `wait`, open streams get `timeouts.shutdown` to finish. Thread-safe."""
        self._stopping = True
        if self._uvicorn:
            self._uvicorn.should_exit = True
            self._uvicorn.force_exit = not wait

    async def serve(self) -> None:
        settings = self.settings
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(_listen(settings.host, settings.port))
            self.port = listener.getsockname()[1]
            services = await self._services(stack)
            proxy = Proxy(services, await create_admin(services, self.ready))
            self._uvicorn = server = _Uvicorn(self._config(proxy))
            server.should_exit = self._stopping
            scheme, upstream = "https" if settings.tls_cert else "http", services.upstreams.named["default"]
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            log.info(
                "listening on %s://%s:%d/v1 for %s, in %s mode",
                scheme,
                host,
                self.port,
                upstream.host,
                settings.mode,
            )
            await server.serve([listener])
            # Requests that outlived the wait must record their end while the store is still open.
            await proxy.break_off()

    async def _services(self, stack: contextlib.AsyncExitStack) -> Services:
        settings = self.settings
        profiles = Profiles(settings)
        store = await open_store(settings)
        stack.push_async_callback(store.close)
        self.hub = hub = Hub(settings, store)
        await hub.start()
        stack.push_async_callback(hub.close)
        controls = Controls(store, profiles, settings)
        await controls.start()
        stack.push_async_callback(controls.close)
        upstreams = Upstreams(settings)
        stack.push_async_callback(upstreams.close)
        callers, cache = Callers(settings, store), MessageCache(settings.limits.cache)
        ledger = Ledger(store, settings.journal_days * 86_400)
        stack.push_async_callback(ledger.close)
        fixes, prices = Fixes(store), Prices(settings)
        services = Services(
            settings, profiles, store, hub, controls, fixes, callers, upstreams, cache, ledger, prices
        )
        stack.push_async_callback(services.drop_questions)
        return services

    def _config(self, app: Proxy) -> uvicorn.Config:
        settings = self.settings
        config = uvicorn.Config(
            app,
            interface="asgi3",
            # With httptools, uvicorn drops the body of a request that offers HTTP/2, as all of Java's do.
            http="h11",
            h11_max_incomplete_event_size=_HEAD_BYTES,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=settings.timeouts.shutdown,  # type: ignore[arg-type]
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise ConfigError(
                f"tls_cert and tls_key are not a PEM certificate and its key: {error}"
            ) from None
        return config


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without uvloop nobody else sets it, and a small write may then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
