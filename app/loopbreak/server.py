"""Puts the parts together, and runs them until told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import uvicorn

from loopbreak.admin.app import create_admin
from loopbreak.admin.token import AdminToken
from loopbreak.budget.ledger import Ledger
from loopbreak.budget.prices import Prices
from loopbreak.control.overrides import Controls
from loopbreak.dialects.cache import MessageCache
from loopbreak.events.hub import Hub
from loopbreak.proxy.app import App, ChooseUpstream, Proxy
from loopbreak.proxy.auth import Callers
from loopbreak.proxy.conversation_ids import ConversationIds
from loopbreak.proxy.endpoints import Endpoint
from loopbreak.proxy.http_parsers import HEAD_BYTES, Protocols
from loopbreak.proxy.memory import BodyRoom
from loopbreak.proxy.scheduler import Scheduler
from loopbreak.proxy.services import Services
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.settings.secret_files import SecretWatcher
from loopbreak.store.learned_fixes import Fixes
from loopbreak.store.open import open_store
from loopbreak_detectors import ConfigError

log = logging.getLogger("loopbreak")
_BACKLOG = 4096
_HUNG_SECONDS = 30
"""After which the supervisor replaces a worker that does not answer. A start on a busy machine is slow."""
_IDLE_SECONDS = 120
"""Longer than clients and gateways keep an idle connection, so that they are the ones to close it."""


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the command that runs us.


class Server:
    """`serve` raises ConfigError or StoreFormatError if it cannot start."""

    hub: Hub

    def __init__(
        self,
        settings: Settings,
        listeners: Sequence[socket.socket] = (),
        choose: ChooseUpstream | None = None,
    ) -> None:
        """It also serves on these `listeners`, and `choose` says which upstream each stands for."""
        self.settings, self._listeners, self._choose = settings, listeners, choose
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
        with listen(settings) as listener:
            self.port = listener.getsockname()[1]
            async with running(settings, self.ready, choose=self._choose) as (proxy, self.hub):
                self._uvicorn = server = _Uvicorn(uvicorn_config(proxy, settings))
                server.should_exit = self._stopping
                announce(settings, listener)
                await server.serve([listener, *self._listeners])


@contextlib.asynccontextmanager
async def running(
    settings: Settings, ready: Callable[[], bool], group: str = "", choose: ChooseUpstream | None = None
) -> AsyncIterator[tuple[Proxy, Hub]]:
    """The application with all that it needs. `group` names the workers that share its port."""
    async with contextlib.AsyncExitStack() as stack:
        secrets = SecretWatcher(settings)
        services = await _services(secrets, group, stack)
        token = AdminToken(settings, services.store)
        proxy = Proxy(services, await create_admin(services, token, ready), choose)
        users = [each.use_secrets for each in (services.hub, services.callers, services.upstreams, token)]
        for chore in (proxy.drop_stalled_readers(), token.keep_stored(), secrets.follow(users)):
            stack.callback(asyncio.create_task(chore).cancel)
        yield proxy, services.hub
        # Requests that outlived the wait must record their end while the store is still open.
        await proxy.break_off()


async def _services(secrets: SecretWatcher, group: str, stack: contextlib.AsyncExitStack) -> Services:
    settings = secrets.settings
    profiles = Profiles(settings)
    store = await open_store(settings, lambda: secrets.settings)
    stack.push_async_callback(store.close)
    hub = Hub(settings, store, group)
    await hub.start()
    stack.push_async_callback(hub.close)
    controls = Controls(store, profiles, settings)
    await controls.start()
    stack.push_async_callback(controls.close)
    upstreams = Upstreams(settings)
    stack.push_async_callback(upstreams.close)
    scheduler = Scheduler(MessageCache(settings.limits.cache))
    stack.callback(scheduler.close)
    ledger = Ledger(store, settings.journal_seconds, group)
    stack.push_async_callback(ledger.close)
    services = Services(
        settings=settings,
        profiles=profiles,
        store=store,
        hub=hub,
        controls=controls,
        fixes=Fixes(store),
        callers=Callers(settings, store),
        ids=ConversationIds(controls, sees_all=not (group or "://" in settings.store)),
        upstreams=upstreams,
        scheduler=scheduler,
        room=BodyRoom(settings),
        ledger=ledger,
        prices=Prices(settings),
    )
    stack.push_async_callback(services.drop_questions)
    return services


def uvicorn_config(app: App, settings: Settings, *, for_workers: bool = False) -> uvicorn.Config:
    """Raises ConfigError, unless it is `for_workers`, who must each load it themselves."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=Protocols(settings),  # type: ignore[arg-type]
        h11_max_incomplete_event_size=HEAD_BYTES,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=settings.timeouts.shutdown,  # type: ignore[arg-type]
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        lifespan="on" if for_workers else "off",
        workers=settings.workers if for_workers else 1,
        timeout_worker_healthcheck=_HUNG_SECONDS,
    )
    try:
        if not for_workers:
            config.load()
    except OSError as error:
        raise ConfigError(f"tls_cert and tls_key are not a PEM certificate and its key: {error}") from None
    return config


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without uvloop nobody else sets it, and a small write may then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # uvicorn closes a connection only once all is sent, which for a client that reads nothing is never.
        milliseconds = min(int((2 * settings.timeouts.read + 60) * 1000), (1 << 31) - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def announce(settings: Settings, listener: socket.socket) -> None:
    log.info(
        "listening on %s://%s:%d/v1 for %s, in %s mode%s",
        "https" if settings.tls_cert else "http",
        f"[{settings.host}]" if ":" in settings.host else settings.host,
        listener.getsockname()[1],
        ", ".join(Endpoint(name, each).host for name, each in settings.all_upstreams.items()),
        settings.mode,
        f", with {settings.workers} workers" if settings.workers > 1 else "",
    )
