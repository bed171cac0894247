"""A limit on the sum of all request bodies, so that too many get a clear 503 and no process is killed."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from loopbreak.exchange.errors import ProxyError
from loopbreak.settings.model import MB, Settings
from loopbreak.time_limit import TimeLimit

_LEAST, _MOST = 32 * MB, 2048 * MB
_TIMES_ITS_SIZE = 6
"""The memory that a request takes at most: its bytes, its text, the analysis, and a copy with our edits."""
_IDLE = 192 * MB
"""What a process takes besides."""
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class BodyRoom:
    """This process's share of `limits.bodies`."""

    def __init__(self, settings: Settings) -> None:
        self.limit = settings.limits.bodies // settings.workers or _automatic_limit(settings.workers)
        self._seconds = settings.timeouts.queue
        self._used = 0
        self._waiting: dict[asyncio.Future[None], tuple[Reservation, int]] = {}

    async def grow(self, reserved: Reservation, size: int) -> None:
        """Makes a reservation hold this many bytes in all. Raises ProxyError."""
        if size <= reserved.size or self._grant(reserved, size):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = reserved, size
        try:
            with contextlib.suppress(TimeoutError):
                async with TimeLimit(self._seconds):
                    await turn
        finally:
            del self._waiting[turn]
        if reserved.size < size:
            raise overloaded(f"the open requests together are at limits.bodies ({self.limit} bytes)")

    def leave(self, reserved: Reservation) -> None:
        self._used, reserved.size = self._used - reserved.size, 0
        for turn, wanted in self._waiting.items():
            if not turn.done() and self._grant(*wanted):
                turn.set_result(None)

    def _grant(self, reserved: Reservation, size: int) -> bool:
        """A request that is alone always fits, and large ones leave room for those of the usual size."""
        others = self._used - reserved.size
        if others and others + size > (self.limit if size <= MB else self.limit * 7 // 8):
            return False
        self._used, reserved.size = others + size, size
        return True


class Reservation:
    """One request's part of the room."""

    size = 0


def overloaded(cause: str) -> ProxyError:
    return ProxyError(
        503, "overloaded", f"loopbreak: {cause}. Try again shortly.", headers=[(b"retry-after", b"2")]
    )


def _automatic_limit(workers: int) -> int:
    if sys.platform == "win32":
        return _MOST // 4 // workers
    import resource

    shared = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # With no limit it says "max".
            shared.append(int(Path(path).read_text()))
    # Threads reserve address space that they never use.
    own = {resource.RLIMIT_DATA: 0, resource.RLIMIT_AS: 512 * MB}
    caps = [cap - unused for kind, unused in own.items() if (cap := resource.getrlimit(kind)[0]) > 0]
    return max(
        _LEAST, min(_MOST, (min(min(shared) // workers, *caps, sys.maxsize) - _IDLE) // _TIMES_ITS_SIZE)
    )
