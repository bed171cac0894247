"""`loopbreak serve`."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from loopbreak.events import request_log
from loopbreak.events.control_characters import PlainTextFormatter
from loopbreak.events.json_log import JsonFormatter
from loopbreak.events.log_handler import stderr_handler
from loopbreak.server import Server
from loopbreak.settings.load import load_settings, parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.store.open import StoreFormatError
from loopbreak_detectors import ConfigError

T = TypeVar("T")
# Uvicorn reports these as faults, but they are how we mirror a broken upstream and refuse a WebSocket.
_EXPECTED = ("ASGI callable returned without completing", "Unsupported upgrade", "No supported WebSocket")


class CannotStart(click.ClickException):
    exit_code = 2


@click.command()
@click.option("--upstream", metavar="URL", help="The model server's base URL, as an SDK takes it.")
@click.option("--host", help="Address to listen on. [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="Port to listen on. [default: 8787]")
@click.option("--workers", metavar="N", help="Processes on that port; each uses one core. [default: 1]")
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="A TOML settings file.")
@click.option(
    "--preset", metavar="NAME", help="Start from another tool's rules: pi, tota, dsh, rabadon or linter."
)
@click.option("--mode", metavar="MODE", help="enforce, watch or off. [default: enforce]")
@click.option("--sensitivity", metavar="LEVEL", help="safe, balanced or eager. [default: balanced]")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any setting, by its dotted key."
)
def command(config: Path | None, assignments: Sequence[str], **flags: str | None) -> None:
    """Run the proxy.

    Flags beat LOOPBREAK_* variables, which beat the settings file, which beats the preset.
    """
    try:
        given = {name: value for name, value in flags.items() if value is not None}
        settings = load_settings(parse_assignments(assignments) | given, config)
        if not settings.all_upstreams:
            raise ConfigError(
                "no upstream is set. Give your model server's or provider's base URL with --upstream, "
                "LOOPBREAK_UPSTREAM or `upstream` in the settings file, such as https://api.openai.com/v1"
            )
        prepare_process(settings)
        if settings.workers > 1:
            from loopbreak.workers import supervise

            supervise(settings, _prepare_worker)
        else:
            run_loop(_serve(Server(settings)))
    except (ConfigError, StoreFormatError) as error:
        raise CannotStart(str(error)) from None


def prepare_process(settings: Settings) -> None:
    """Sets up logging, room for many sockets, and short turns for threads."""
    # While a thread reads a large request, the event loop waits this long after each system call.
    sys.setswitchinterval(0.0005)
    _set_up_logging(settings)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * settings.limits.streams + 1024
        with contextlib.suppress(ValueError, OSError):
            most = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _set_up_logging(settings: Settings) -> None:
    handler = stderr_handler()
    if settings.request_log == "json":
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)
    else:
        handler.setFormatter(PlainTextFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("loopbreak").setLevel(settings.log_level.upper())
    request_log.LOGGER.setLevel(logging.INFO)  # It has a setting of its own.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    factory: Callable[[], asyncio.AbstractEventLoop] | None = None
    if sys.platform != "win32":
        import uvloop

        factory = uvloop.new_event_loop
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main)


async def _serve(server: Server) -> None:
    """The first signal lets open streams finish, and a second ends them."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop(wait=server.ready()))
    _tune_memory()
    await server.serve()


def _prepare_worker(settings: Settings) -> None:
    prepare_process(settings)
    _tune_memory()


def _tune_memory() -> None:
    # Collections would otherwise walk every imported module, and pause all streams while they do.
    gc.freeze()
    # A request makes about a thousand objects that its end frees. Only the rest are worth a collection.
    # A pause grows with what has gathered, so the second generation is collected as early as it can be.
    gc.set_threshold(10_000, 0, 150)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse: see M_MMAP_THRESHOLD in
    # mallopt(3). Otherwise each long history's buffers are returned to the kernel, and faulted in again.
    bytes(4 << 20)
