"""The admin token: the operator's, or one that is made once and kept in the store."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import hmac
import logging
import os
import secrets
import time

from loopbreak.settings.model import Settings
from loopbreak.store.base import Store, StoreError
from loopbreak.store.open import open_store, sqlite_path

_SPACE, _KEY = "meta", "admin-token"


def _given(settings: Settings) -> bytes:
    return settings.admin_token.get_secret_value().strip().encode() if settings.admin_token else b""


async def _stored(store: Store) -> bytes:
    return (await store.get(_SPACE, [_KEY])).get(_KEY, b"")


async def find_token(settings: Settings) -> str:
    """Returns the token of a proxy with these settings, and makes no store or token. Raises StoreError."""
    token, path = _given(settings), sqlite_path(settings)
    if not token and (path is None or os.path.exists(path)):
        store = await open_store(settings)
        try:
            token = await _stored(store)
        finally:
            await store.close()
    if not token:
        raise StoreError(
            f"{path or 'the store'} holds no admin token: start the proxy first, "
            "and run this with the same LOOPBREAK_STORE or --config"
        )
    return token.decode()


class AdminToken:
    """The admin token is the one in the settings, or else one that all replicas share through the store."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._token = _given(settings)
        self._given = bool(self._token)
        self._fresh_until = 0.0

    def use_secrets(self, settings: Settings) -> None:
        self._token = _given(settings) or self._token

    async def keep_stored(self) -> None:
        """Gives the token to a store that starts late or loses its data. It runs until it is cancelled."""
        while not self._given:
            await asyncio.sleep(10 if self._token else 0.5)
            with contextlib.suppress(StoreError):
                await self.refresh()

    async def refresh(self) -> None:
        """Adopt the stored token, or store ours if Redis lost it. Raises StoreError if none is known."""
        if self._given or time.monotonic() < self._fresh_until:
            return
        try:
            token = await _stored(self._store)
            if not token:
                offer = self._token or b"lbadmin_" + secrets.token_urlsafe(32).encode()
                token = await self._store.claim(_SPACE, _KEY, offer)
                if token == offer != self._token:
                    logging.getLogger("loopbreak").info(
                        "made an admin token: `loopbreak control token` prints it"
                    )
            self._token = token
        except StoreError:
            if not self._token:
                raise
        self._fresh_until = time.monotonic() + 1

    async def admits(self, authorization: str) -> bool:
        """Tells whether this Authorization header holds the token. Raises StoreError."""
        await self.refresh()
        scheme, _, given = authorization.partition(" ")
        # Digests have one length, so the time taken tells nothing of the token's.
        digests = (hashlib.sha256(each).digest() for each in (given.strip().encode("latin-1"), self._token))
        return hmac.compare_digest(*digests) and scheme.lower() == "bearer"
