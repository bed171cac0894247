"""A time limit on someone else, which our own delay does not use up."""

from __future__ import annotations

import asyncio
from types import TracebackType

_STEPS = 20


class TimeLimit:
    """Works as `asyncio.timeout` does, but in steps: however long this process stalls, that is one step."""

    __slots__ = ("_left", "_step", "_timeout", "_timer")

    def __init__(self, seconds: float) -> None:
        self._step, self._left, self._timeout = seconds / _STEPS, _STEPS, asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._timer = asyncio.get_running_loop().call_later(self._step, self._tick)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._timer.cancel()
        del self._timer  # It leads back here, and so would keep the task until a collection.
        await self._timeout.__aexit__(kind, error, trace)

    def _tick(self) -> None:
        loop, self._left = asyncio.get_running_loop(), self._left - 1
        if self._left:
            self._timer = loop.call_later(self._step, self._tick)
        else:
            self._timeout.reschedule(loop.time())
