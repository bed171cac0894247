"""A time limit on store calls, and quick failure while the store is down."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from loopbreak.store.base import StoreError
from loopbreak.time_limit import TimeLimit

T = TypeVar("T")
PROBE_SECONDS = 0.25
logger = logging.getLogger("loopbreak")


class Outage(StoreError):
    """An outage is a failure that the next call would meet too. The breaker logs it."""


class Breaker:
    """After an outage or a timeout, calls fail at once until a probe in the background succeeds."""

    def __init__(
        self, name: str, timeout: float, probe: Callable[[], Awaitable[object]], at_once: int
    ) -> None:
        """Past `at_once` calls, others wait here. That wait is ours, and says nothing of the store."""
        self._turns = asyncio.Semaphore(at_once)
        self._name = name
        self._timeout = timeout
        self._probe = probe
        self._cause = ""
        self._prober: asyncio.Task[None] | None = None

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._cause:
            raise Outage(self._cause)
        try:
            async with self._turns:
                if self._cause:
                    raise Outage(self._cause)
                return await self._limited(work)
        except Outage as error:
            if not self._cause:
                self._cause = str(error)
                logger.warning("%s is unavailable, and traffic flows without it: %s", self._name, error)
                self._prober = asyncio.create_task(self._recover())
            raise

    async def close(self) -> None:
        if self._prober:
            self._prober.cancel()
            await asyncio.wait([self._prober])
        self._cause = "the store is closed"

    async def _limited(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            async with TimeLimit(self._timeout):
                return await work()
        except TimeoutError:
            raise Outage(f"the store gave no answer in {self._timeout:g} s") from None

    async def _recover(self) -> None:
        # Checking for cancellation covers client libraries that turn it into an error of their own.
        while (task := asyncio.current_task()) and not task.cancelling():
            try:
                await self._limited(self._probe)
            except StoreError as error:
                self._cause = str(error)
                if not task.cancelling():
                    await asyncio.sleep(PROBE_SECONDS)
            else:
                self._cause = ""
                logger.info("%s is available again", self._name)
                return
