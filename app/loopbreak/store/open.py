"""Choosing and opening the store that the settings name."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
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


async def open_store(settings: Settings, latest: Callable[[], Settings] | None = None) -> Store:
    """Opens the store, which reconnects later if it is down, with the password in the `latest` settings.

    Raises ConfigError or StoreFormatError.
    """
    store: Store
    if path := sqlite_path(settings):
        from loopbreak.store.sqlite import SqliteStore

        if os.path.isdir(path):
            raise ConfigError(f"store: {path} is a folder; name a file, such as {path / 'store.db'}")
        _check_permission(path)
        store = SqliteStore(path, settings.timeouts.store, bound=settings.limits.store)
    else:
        store = _redis(settings, latest or (lambda: settings))
    try:
        await store.ping()
    except StoreFormatError:
        await store.close()
        raise
    except StoreError as error:
        logging.getLogger("loopbreak").warning("starting without the store: %s", error)
    return store


def _check_permission(path: Path) -> None:
    """Unlike a lock or a full disk this does not pass, and without a store no loop is ever mended."""
    path = Path(os.path.realpath(path))
    # SQLite makes two more files beside its own.
    needs = {Path(f"{path}{ending}"): os.R_OK | os.W_OK for ending in ("", "-wal", "-shm")}
    folder = next((each for each in path.parents if os.path.isdir(each)), path.parent)
    for place, mode in ({folder: os.W_OK | os.X_OK} | needs).items():
        allowed = os.access(place, mode, effective_ids=os.access in os.supports_effective_ids)
        if not allowed and os.path.exists(place):
            user = "this user" if sys.platform == "win32" else f"user {os.geteuid()}"
            raise ConfigError(
                f"store: cannot write {path}, since {user} has no permission to write to {place}. "
                "Make that writable (with chown, a writable volume, or fsGroup in Kubernetes), "
                "or set `store` or LOOPBREAK_STORE to another path"
            )


def _redis(settings: Settings, latest: Callable[[], Settings]) -> Store:
    scheme = settings.store.partition("://")[0].lower()
    if scheme not in ("redis", "rediss"):
        raise ConfigError("store: expected a file path, or a URL that starts with redis:// or rediss://")
    ca_file = settings.store_ca_file
    if ca_file and scheme == "redis":
        raise ConfigError("store_ca_file: TLS needs a store URL that starts with rediss://")
    if ca_file and not ca_file.is_file():
        raise ConfigError(f"store_ca_file: no such file: {ca_file}")
    from loopbreak.store.redis import RedisStore

    def password() -> str | None:
        return secret.get_secret_value() if (secret := latest().store_password) else None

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
