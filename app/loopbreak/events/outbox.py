"""A bounded queue in front of one sink, so that the sink's trouble stays its own."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import Any, Protocol

from loopbreak.events.payload import printable
from loopbreak.events.stats import Stats

CAPACITY = 8 << 20
"""This many bytes of events may wait for one sink."""
WARN_SECONDS = 60
logger = logging.getLogger("loopbreak")


@dataclass(frozen=True, slots=True)
class Delivery:
    """A delivery is one event on its way to one sink."""

    id: str
    body: bytes
    """The body is the event, as one line of ASCII JSON."""
    size: int
    excerpt: dict[str, Any] | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """These keys of the caller are still to be masked in the excerpt."""


class SinkError(Exception):
    """A delivery failed. The message names the cause and no secret."""


class Sink(Protocol):
    """A sink is a place where events go, such as a file, a command, a webhook or the store."""

    name: str
    workers: int
    """This many deliveries run at once. With one, events keep their order."""

    async def send(self, item: Delivery) -> None: ...

    async def close(self) -> None: ...


class Outbox:
    """An outbox queues the events for one sink, and counts those that it drops or fails to deliver."""

    def __init__(self, sink: Sink, stats: Stats) -> None:
        self._sink, self.name = sink, sink.name
        self._stats = stats
        self._queue: asyncio.Queue[Delivery] = asyncio.Queue()
        self._size = 0
        self._quiet_until = 0.0
        self._workers: list[asyncio.Task[None]] = []

    @property
    def crowded(self) -> bool:
        return self._size > CAPACITY // 2

    def start(self) -> None:
        self._workers = [asyncio.create_task(self._work()) for _ in range(self._sink.workers)]

    def offer(self, item: Delivery) -> None:
        if self._size + item.size > CAPACITY:
            self._fail("sink_drops", "its queue is full, so events are dropped")
        else:
            self._size += item.size
            self._queue.put_nowait(item)

    async def close(self, seconds: float) -> None:
        try:
            await asyncio.wait_for(self._queue.join(), seconds)
        except TimeoutError:
            logger.warning("the %s sink still had events to deliver at shutdown", self._sink.name)
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await self._sink.close()

    async def _work(self) -> None:
        while self._workers:
            item = await self._queue.get()
            try:
                await self._sink.send(item)
            except Exception as error:  # No sink may stop the others, or the proxy.
                self._fail(
                    "sink_errors", str(error) if isinstance(error, SinkError) else type(error).__name__
                )
            finally:
                self._size -= item.size
                self._queue.task_done()

    def _fail(self, counter: str, cause: str) -> None:
        self._stats.add(counter, self._sink.name)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + WARN_SECONDS
            logger.warning("the %s sink failed: %s", self._sink.name, printable(cause, 300))
