"""Reading one of the store's logs from its end."""

from __future__ import annotations

from collections.abc import AsyncIterator

from loopbreak.store.base import Store

_PAGE = 250


async def newest_first(store: Store, log: str, before: int | None = None) -> AsyncIterator[tuple[int, bytes]]:
    """Yields the records before a position, or all, from the newest back. Raises StoreError."""
    rows = await store.read(log, limit=_PAGE, newest=True)
    while rows:
        for row in reversed(rows):
            if before is None or row[0] < before:
                yield row
        before = min(before or rows[0][0], rows[0][0])
        # Positions have no gaps, and only the oldest records are ever dropped.
        page = await store.read(log, after=max(0, before - _PAGE - 1), limit=_PAGE) if before > 1 else []
        rows = [row for row in page if row[0] < before]
