"""Shares the processor between the analysis of requests and the streams that are open.

Short work runs on the event loop, a slice at a time. Long work runs in a thread, one job at a time: Python
runs only one thread at once, so more would gain nothing and leave the event loop a smaller share.
"""

from __future__ import annotations

import asyncio
import gc
import heapq
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from loopbreak.dialects.cache import MessageCache, RationedCache, TooMuchIsNew

T = TypeVar("T")
LARGE_BODY, LARGE_REPLY = 1 << 20, 64 << 10
"""Bytes from which work goes to a thread: of a request, even if most of it is known, and of a reply."""
_NEW_BYTES = 48 << 10
"""Of messages not seen before. More take longer to analyse than a slice."""
_HUGE_BODY = 4 << 20
"""These have a thread of their own, since one may take seconds."""
_SLICE_SECONDS = 0.005
_UPLOADS_A_TURN = 4
_RARELY = 3000
"""Collections of young objects between two full ones, while jobs are waiting."""
_SECONDS_A_BYTE = 20 / (1 << 20)
"""A smaller request overtakes a larger one that came up to this much earlier."""


class _Job:
    def __init__(self, work: Callable[[], Any], rank: float) -> None:
        self._work, self._rank = work, rank
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.started = False
        self._value: Any = None
        self._error: Exception | None = None

    def __lt__(self, other: _Job) -> bool:
        return self._rank < other._rank

    def attempt(self) -> None:
        try:
            self._value = self._work()
        except Exception as error:
            self._error = error

    def deliver(self) -> None:
        if not self.result.done():
            self.result.set_exception(self._error) if self._error else self.result.set_result(self._value)
        # An error leads back to this job, and that circle would keep the request until a collection.
        del self._work, self._value, self._error, self.result


class _Slices:
    """Runs short jobs on the event loop, in their order, and lets the streams in after each slice."""

    def __init__(self) -> None:
        self._waiting: deque[_Job] = deque()
        self._used = 0.0
        """Jobs have taken this many seconds since the streams last had their turn."""

    @property
    def has_time(self) -> bool:
        return self._used < _SLICE_SECONDS

    def run(self, work: Callable[[], T]) -> T:
        """Runs a job at once, which is allowed while the slice `has_time`."""
        began = time.perf_counter()
        try:
            return work()
        finally:
            self._used += time.perf_counter() - began
            if not self.has_time:
                asyncio.get_running_loop().call_soon(self._next_slice)

    def add(self, job: _Job) -> None:
        self._waiting.append(job)

    def _next_slice(self) -> None:
        self._used = 0.0
        while self._waiting and self.has_time:
            if not (job := self._waiting.popleft()).result.done():
                self.run(job.attempt)
            job.deliver()


class _Lane:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "loopbreak-analysis")
        self._waiting: list[_Job] = []
        self._running: _Job | None = None
        self._thresholds: tuple[int, int, int] | None = None

    def add(self, job: _Job) -> None:
        heapq.heappush(self._waiting, job)
        self._next()

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _next(self) -> None:
        while self._waiting and not self._running:
            if (job := heapq.heappop(self._waiting)).result.done():
                job.deliver()
            else:
                job.started, self._running = True, job
                attempt = asyncio.get_running_loop().run_in_executor(self._thread, job.attempt)
                attempt.add_done_callback(self._finish)

    def _finish(self, _: asyncio.Future[None]) -> None:
        assert self._running
        self._running.deliver()
        self._put_off_collections(bool(self._waiting))
        # Before the next job, the event loop gets a turn to itself, in which streams catch up.
        asyncio.get_running_loop().call_later(0.001, self._rest_is_over)

    def _put_off_collections(self, busy: bool) -> None:
        """A full one walks the whole cache, and stops all streams meanwhile. A burst would cause many."""
        if busy and (usual := gc.get_threshold())[2] != _RARELY:
            self._thresholds = usual
            gc.set_threshold(*usual[:2], _RARELY)
        elif self._thresholds and not busy:
            gc.set_threshold(*self._thresholds)
            self._thresholds = None

    def _rest_is_over(self) -> None:
        self._running = None
        self._next()


class Scheduler:
    def __init__(self, cache: MessageCache) -> None:
        self.cache = cache
        self.slices, self.lane, self.huge_lane = _Slices(), _Lane(), _Lane()
        self._unpacker = ThreadPoolExecutor(2, "loopbreak-unpacking")
        self._uploads = asyncio.Semaphore(_UPLOADS_A_TURN)

    async def pace_upload(self) -> None:
        """Before more of a large body is read. Hundreds at once would fill a turn of the event loop."""
        await self._uploads.acquire()
        asyncio.get_running_loop().call_soon(self._uploads.release)

    async def unpack(self, work: Callable[[], T]) -> T:
        """For work on a body that has no room yet. Few run at once, as a decompressor has a large window."""
        return await asyncio.get_running_loop().run_in_executor(self._unpacker, work)

    def close(self) -> None:
        self._unpacker.shutdown(wait=False, cancel_futures=True)
        self.lane.close()
        self.huge_lane.close()


class Workload:
    """Is the exchange's `Work`. Its later jobs keep the place of its first, so a burst is served in order."""

    def __init__(self, scheduler: Scheduler, size: int) -> None:
        self._scheduler, self.size = scheduler, size
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._arrived = time.monotonic()
        self.is_new = False
        """Much of its history has not been analysed before."""
        self.busy = False

    async def run(self, job: Callable[[], T]) -> T:
        """Runs a job on the whole request."""
        slices, is_long = self._scheduler.slices, self.is_new or self.size > LARGE_BODY
        if slices.has_time and not is_long:
            return slices.run(job)
        rank = self._arrived + self.size * _SECONDS_A_BYTE
        return await self._wait(self._lane_for(self.size) if is_long else slices, job, rank)

    async def step(self, job: Callable[[], T], reply_size: int = 0) -> T:
        """A job on a large reply goes before all requests that have yet to be sent."""
        if reply_size > LARGE_REPLY:
            return await self._wait(self._lane_for(reply_size), job, 0)
        return await self.run(job) if self.size > LARGE_BODY else job()

    async def parse(self, job: Callable[[MessageCache], T]) -> T:
        """Runs a job that reads messages, which shows whether they are new."""
        cache = self._scheduler.cache
        if not (self.is_new or self.size > LARGE_BODY):
            try:
                return await self.run(lambda: job(RationedCache(cache, _NEW_BYTES)))
            except TooMuchIsNew:
                self.is_new = True
        return await self.run(lambda: job(cache))

    def on_loop(self, call: Callable[[], object]) -> None:
        if threading.get_ident() == self._thread:
            call()
        else:
            self._loop.call_soon_threadsafe(call)

    def _lane_for(self, size: int) -> _Lane:
        return self._scheduler.huge_lane if size > _HUGE_BODY else self._scheduler.lane

    async def _wait(self, queue: _Slices | _Lane, work: Callable[[], T], rank: float) -> T:
        job = _Job(work, rank)
        result: asyncio.Future[T] = job.result
        self.busy = True
        try:
            queue.add(job)
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            if job.started:  # A thread cannot be cancelled, and nothing else may touch the request meanwhile.
                await asyncio.wait([result])
                result.exception()
            result.cancel()
            raise
        finally:
            self.busy = False
            del result  # The job's error would lead back here.
