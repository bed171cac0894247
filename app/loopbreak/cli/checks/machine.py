"""Checks what the proxy needs of its own machine: a store that it can write, and its port."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

from loopbreak.cli.admin_client import our_origin
from loopbreak.cli.checks.finding import Finding, failed, passed
from loopbreak.dialects import wire
from loopbreak.proxy.browsers import is_loopback
from loopbreak.server import listen
from loopbreak.settings.model import Settings
from loopbreak.store.base import StoreError
from loopbreak.store.open import open_store, sqlite_path
from loopbreak_detectors import ConfigError

_SECONDS = 3


async def check_store(settings: Settings) -> Finding:
    path = sqlite_path(settings)
    try:
        with _stand_in(path) as other:
            store = await open_store(settings.model_copy(update={"store": str(other or settings.store)}))
            try:
                await store.put("doctor", "check", b"1", ttl=60)
                await store.delete("doctor", ["check"])
            finally:
                await store.close()
    except (ConfigError, StoreError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).removeprefix("store: ")
        fix = "Start Redis, or correct the settings `store` and `store_password`."
        if path:
            fix = "Set LOOPBREAK_STORE to a new file in a folder that this user may write."
        return failed("store", f"{path or 'Redis'} cannot be used: {reason}", fix)
    return passed("store", f"{path or 'Redis'} can be written")


@contextlib.contextmanager
def _stand_in(path: Path | None) -> Iterator[Path | None]:
    """Yields a file to try in place of a store that is not there yet, which would belong to this user."""
    if path is None or os.path.lexists(path):
        yield None
        return
    with tempfile.TemporaryDirectory(dir=next(filter(os.path.lexists, path.parents))) as folder:
        yield Path(folder, path.name)


async def check_port(settings: Settings) -> Finding:
    try:
        listen(settings).close()
    except ConfigError as error:
        state = await readiness_at(our_origin(settings))
        if state is None:
            return failed(
                "port", str(error), "Stop the program that has it, or give another --port or --host."
            )
        if not state["ready"] or state["store"] != "ok":
            problem = "cannot use its store" if state["ready"] else "is shutting down"
            return failed("port", f"the loopbreak on port {settings.port} {problem}", "Read its log.")
        return passed("port", f"loopbreak is running on port {settings.port}")
    return passed("port", f"{settings.port} is free for `loopbreak serve`")


def is_our_address(url: httpx.URL, settings: Settings) -> bool:
    """Tells whether this URL has the host and port on which the proxy listens, or will."""
    port = url.port or (443 if url.scheme == "https" else 80)
    takes_any = settings.host in ("0.0.0.0", "::", "")
    is_either_name = "localhost" in (url.host, settings.host) or takes_any
    is_local = is_either_name and is_loopback(url.host) and (takes_any or is_loopback(settings.host))
    return port == settings.port and (url.host == settings.host or is_local)


async def readiness_at(url: httpx.URL) -> wire.Json | None:
    """Returns what the loopbreak at this URL's host and port says of itself, or None if none is there."""
    # This sends no secret and asks only who is there, so any certificate will do.
    address = httpx.URL(scheme=url.scheme, host=url.host, port=url.port, path="/loopbreak/ready")
    with contextlib.suppress(httpx.HTTPError, ValueError):
        async with httpx.AsyncClient(verify=False, timeout=_SECONDS, trust_env=False) as client:
            state = wire.as_object((await client.get(address)).json())
        return state if state.keys() >= {"ready", "store"} else None
    return None
