"""Keeps long work off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_LARGE = 1 << 20


def is_large(size: int) -> bool:
    """Work on a large body goes to a thread, so that other streams keep their turn."""
    return size > _LARGE


async def compute(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if is_large(size) else work()
