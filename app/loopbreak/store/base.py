"""What the proxy needs of a store. SQLite and Redis both give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

FORMAT = 1
"""This release writes data in this format, and reads none that is newer."""
TEXT_SPACES = JOURNAL, EXCERPTS = "journal/", "excerpts"
"""Spaces whose names start so hold conversation text. Past a store's bound, their oldest entries go."""
STALE = 0.95
"""A touch rewrites an expiry only when less than this share of the lifetime is left."""


class StoreError(Exception):
    """The store is down, locked, full, corrupt or too slow. The message names the cause and no secret."""


class StoreFormatError(StoreError):
    """The store holds data that this release must not touch."""


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreFormatError(
            f"the store {where} has format {found}, and this release reads up to format {FORMAT}: "
            "upgrade loopbreak, or set `store` to another place"
        )


class Store(Protocol):
    """A store holds values by space and key, counters, and ordered logs.

    No call blocks the event loop, and each fails only with StoreError. The timeout runs from a call's turn.
    A write is durable when it returns. `ttl` is in seconds, and None means for ever.
    """

    async def get(self, space: str, keys: Sequence[str], *, touch: float | None = None) -> dict[str, bytes]:
        """Return the values that exist. With `touch`, each lives about that much longer."""

    async def put(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> None:
        """Write a value, replacing any other."""

    async def put_all(self, space: str, values: Mapping[str, bytes], *, ttl: float | None = None) -> None:
        """Write several values in one call, replacing any others."""

    async def claim(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> bytes:
        """Write a value if the key has none, and return the value that it now has."""

    async def delete(self, space: str, keys: Sequence[str]) -> None:
        """Remove these keys."""

    async def scan(self, space: str) -> dict[str, bytes]:
        """Return everything in a space. This is too slow for the request path."""

    async def add(self, space: str, counts: Mapping[str, float]) -> None:
        """Add to counters, atomically."""

    async def accumulate(
        self, space: str, key: str, amounts: Mapping[str, float], *, ttl: float
    ) -> dict[str, float]:
        """Add to the numbers of a value that is a JSON object, atomically, and return them all."""

    async def counts(self, space: str) -> dict[str, float]:
        """Return every counter in a space."""

    async def append(self, log: str, value: bytes, *, limit: int, ttl: float) -> int:
        """Add a record, drop those past the limit or the age, and return its rising position."""

    async def read(
        self, log: str, *, after: int = 0, limit: int, newest: bool = False
    ) -> list[tuple[int, bytes]]:
        """Return records after a position, oldest first. With `newest`, they are the last `limit`."""

    async def ping(self) -> None:
        """Raise StoreError unless the store works."""

    async def close(self) -> None:
        """Release files, threads and sockets."""
