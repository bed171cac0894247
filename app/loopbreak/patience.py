"""A time limit on someone else, which our own delay does not use up."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

_STEPS = 20


@contextlib.asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[None]:
    """As `asyncio.timeout`, but counted in steps: however long this process stalls, that is one step."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        countdown = _Countdown(loop, limit, seconds / _STEPS)
        try:
            yield
        finally:
            countdown.timer.cancel()


class _Countdown:
    def __init__(self, loop: asyncio.AbstractEventLoop, limit: asyncio.Timeout, step: float) -> None:
        self._loop, self._limit, self._step, self._left = loop, limit, step, _STEPS
        self.timer = loop.call_later(step, self._tick)

    def _tick(self) -> None:
        self._left -= 1
        if self._left:
            self.timer = self._loop.call_later(self._step, self._tick)
        else:
            self._limit.reschedule(self._loop.time())
