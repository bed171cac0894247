"""Several processes on one port, under uvicorn's supervisor. They share their state through the store."""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType

from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from loopbreak.proxy.app import App
from loopbreak.proxy.downstream import AsgiReceive, AsgiSend, Scope
from loopbreak.server import announce, listen, running, uvicorn_config
from loopbreak.settings.model import Settings
from loopbreak.settings.secret_files import SecretWatcher
from loopbreak.store.base import StoreFormatError
from loopbreak_detectors import ConfigError


def supervise(settings: Settings, prepare_process: Callable[[Settings], None]) -> None:
    """Returns once told to stop. Raises ConfigError or StoreFormatError."""
    with listen(settings) as listener:
        asyncio.run(_try_starting(settings))
        worker = _Worker(settings, os.urandom(8).hex(), prepare_process)
        supervisor = _Supervisor(uvicorn_config(worker, settings, for_workers=True), [listener])
        supervisor.secrets = SecretWatcher(settings)
        announce(settings, listener)
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise ConfigError("a worker could not start; the log has its reason")


async def _try_starting(settings: Settings) -> None:
    """So that a wrong setting gets one clear message, and not a traceback from each worker."""
    async with running(settings, bool) as (proxy, _):
        uvicorn_config(proxy, settings)


class _Supervisor(Multiprocess):
    secrets: SecretWatcher

    def keep_subprocess_alive(self) -> None:
        """A new worker starts from the latest secrets, or it would accept a token that was taken away."""
        if self.secrets.poll():
            assert isinstance(self.config.app, _Worker)
            self.config.app.settings = self.secrets.settings
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        super().terminate_all()
        for listener in self.sockets:
            listener.close()  # Or new callers would wait at a port that no worker serves.


@dataclass
class _Worker:
    """An ASGI application that is sent to each worker, and becomes a proxy there."""

    settings: Settings
    group: str
    prepare_process: Callable[[Settings], None]
    stopping: bool = False
    proxy: App | None = None

    async def __call__(self, scope: Scope, receive: AsgiReceive, send: AsgiSend) -> None:
        await (self.proxy(scope, receive, send) if self.proxy else self._live(receive, send))

    async def _live(self, receive: AsgiReceive, send: AsgiSend) -> None:
        """The first call is the lifespan's."""
        await receive()
        self.prepare_process(self.settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(self._stop, signal.getsignal(number)))
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
        try:
            async with running(self.settings, lambda: not self.stopping, self.group) as (self.proxy, _):
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except (ConfigError, StoreFormatError) as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    def _stop(self, uvicorns: object, number: int, frame: FrameType | None) -> None:
        self.stopping = True
        assert callable(uvicorns)
        uvicorns(number, frame)


def _end_with_supervisor() -> None:
    """If that is killed, its workers must not keep the port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)
