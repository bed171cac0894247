"""Choosing and opening the store that the settings name."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path

from loopbreak.settings.model import Settings
from loopbreak.store.base import Store, StoreError, StoreFormatError
from loopbreak_detectors import ConfigError

__all__ = ["StoreFormatError", "open_store", "sqlite_path"]


def sqlite_path(settings: Settings) -> Path | None:
    """Returns the store's file, or None if the store is a URL."""
    if "://" in settings.store:
        return None
    if settings.store:
        return Path(settings.store).expanduser().absolute()
    folder = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME", "")
    state = Path(folder) if os.path.isabs(folder) else Path(os.path.expanduser("~/.local/state"))
    return state / "loopbreak" / "store.db"


async def open_store(settings: Settings) -> Store:
    """Opens the store, which reconnects later if it is down. Raises ConfigError or StoreFormatError."""
    store: Store
    if path := sqlite_path(settings):
        from loopbreak.store.sqlite import SqliteStore

        if os.path.isdir(path):
            raise ConfigError(f"store: {path} is a folder; name a file, such as {path / 'store.db'}")
        store = SqliteStore(path, settings.timeouts.store, bound=settings.limits.store)
    else:
        store = _redis(settings)
    try:
        await store.ping()
    except StoreFormatError:
        await store.close()
        raise
    except StoreError as error:
        logging.getLogger("loopbreak").warning("starting without the store: %s", error)
    return store


def _redis(settings: Settings) -> Store:
    scheme = settings.store.partition("://")[0].lower()
    if scheme not in ("redis", "rediss"):
        raise ConfigError("store: expected a file path, or a URL that starts with redis:// or rediss://")
    ca_file = settings.store_ca_file
    if ca_file and scheme == "redis":
        raise ConfigError("store_ca_file: TLS needs a store URL that starts with rediss://")
    if ca_file and not ca_file.is_file():
        raise ConfigError(f"store_ca_file: no such file: {ca_file}")
    from loopbreak.store.redis import RedisStore

    password = settings.store_password.get_secret_value() if settings.store_password else ""
    try:
        return RedisStore(
            settings.store,
            settings.timeouts.store,
            bound=settings.limits.store,
            password=password,
            ca_file=ca_file,
        )
    except ValueError:
        # The parser's own message may quote part of a password.
        raise ConfigError(
            "store: the Redis URL has a wrong port or option; put a password with special characters "
            "in `store_password`"
        ) from None
