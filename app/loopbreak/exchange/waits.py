"""The waits of a request, in which its clock ticks and it can be interrupted."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Self

from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import End, Stopped

_BURST = 1 << 14
"""A read this large means that more is waiting, so other streams get a turn first."""
_LARGE_EVENT = 64 << 10


class _EndedByClock(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


class Waits:
    """One timer for each request does the work of a timeout on each read, at a fraction of the cost.

    Inside `with waits.ticking(on_tick)`, that function is called about once a second. If it raises Stopped,
    or the operator stops the request, what was awaited is cancelled and the `with` raises that.
    """

    def __init__(self, context: Context) -> None:
        """Make it in the request's own task."""
        self._context, self._task = context, asyncio.current_task()
        self._period = min(1.0, context.timeouts.keepalive / 2, context.timeouts.read / 2)
        self._timer = context.clock.call_later(self._period, self._tick)
        self._on_tick: Callable[[], object] | None = None
        self._reason: Exception | None = None
        self._cancelled = False
        self._keepalive: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._timer.cancel()
        if self._keepalive:
            self._keepalive.cancel()

    def ticking(self, on_tick: Callable[[], object] = tuple) -> Self:
        """Returns the context of a wait. An interruption that came since the last one is raised here."""
        self._raise_reason()
        self._on_tick = on_tick
        return self

    def interrupt(self, reason: Exception) -> None:
        """Makes the request's current wait raise this, or else its next one."""
        self._reason = self._reason or reason
        if self._task and self._on_tick and not self._cancelled:
            self._cancelled = self._task.cancel()

    async def read_body(
        self,
        take: Callable[[bytes], End | None],
        on_tick: Callable[[], End | None] = lambda: None,
        pending: Callable[[], int] = int,
    ) -> End | None:
        """Gives the upstream's bytes to `take`, and flushes the client, until either function has an end.

        Returns None at the end of the body. `pending` is the size of an event that is not yet complete.
        Raises ProxyError or Stopped.
        """
        context, silence = self._context, 0.0
        client, work, unsent, size = context.client, context.work, context.client.unsent, 0

        def tick() -> None:
            nonlocal silence
            silence += self._period
            if silence > context.timeouts.read:
                raise TimeoutError
            if end := on_tick():
                raise _EndedByClock(end)

        try:
            with context.upstream.body() as body, self.ticking(tick):
                await client.flush()
                async for data in body:  # This runs for every token.
                    silence = 0.0
                    end = await work.step(partial(take, data), size) if size > _LARGE_EVENT else take(data)
                    if end:
                        return end
                    if unsent:
                        size = 0
                        await client.flush()
                    else:
                        size = pending()
                    if len(data) >= _BURST:
                        await asyncio.sleep(0)
        except _EndedByClock as ended:
            return ended.end
        return None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, _: object, __: TracebackType | None) -> None:
        cancelled, self._cancelled, self._on_tick = self._cancelled, False, None
        # A task that is still being cancelled has lost its client, which counts for more.
        if cancelled and self._task and not self._task.uncancel() and kind is asyncio.CancelledError:
            self._raise_reason()

    def _raise_reason(self) -> None:
        try:
            if self._reason:
                raise self._reason from None
        finally:
            self._reason = None

    def _tick(self) -> None:
        context, client = self._context, self._context.client
        self._timer = context.clock.call_later(self._period, self._tick)
        if not self._on_tick or self._reason or client.blocked or context.work.busy:
            return
        try:
            self._on_tick()
        except (Stopped, TimeoutError, _EndedByClock) as reason:
            self.interrupt(reason.with_traceback(None))
        except Exception as error:
            context.report_fault("stream", error)
        if client.unsent and not self._reason:
            self._keepalive = asyncio.create_task(self._send_keepalive())

    async def _send_keepalive(self) -> None:
        if not self._context.work.busy:  # A job may be adding to the client's bytes.
            await self._context.client.flush()
