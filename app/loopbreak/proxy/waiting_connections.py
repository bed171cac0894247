"""Bounds the connections that have no request open, which uvicorn would keep for as long as they like."""

from __future__ import annotations

import asyncio
import sys
from typing import Any

from loopbreak.dialects import wire
from loopbreak.settings.model import MB, Settings

_ROOM = 32 * MB
"""For the unfinished headers of all connections."""


class WaitingConnections:
    """Knows the connections that wait for a request. Past a limit, the one that has waited longest goes."""

    def __init__(self, settings: Settings) -> None:
        self.seconds = min(settings.timeouts.upload, settings.timeouts.read)
        self._sizes: dict[BoundedConnection, int] = {}
        self._bytes = self._most = 0

    def add(self, connection: BoundedConnection, size: int) -> None:
        self._most = self._most or _descriptors() // 2
        self._sizes[connection] = self._sizes.get(connection, 0) + size
        self._bytes += size
        while self._bytes > _ROOM:
            max(self._sizes, key=self._sizes.__getitem__).give_up()
        if len(self._sizes) > self._most:
            next(iter(self._sizes)).give_up()

    def remove(self, connection: BoundedConnection) -> int:
        """Returns the bytes that it has sent while it waited."""
        self._bytes -= (size := self._sizes.pop(connection, 0))
        return size


class BoundedConnection(asyncio.Protocol):
    """Goes before one of uvicorn's protocols, and closes a connection that waits too long for a head."""

    cycle: Any
    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop
    _timer: asyncio.TimerHandle | None = None

    def __init__(self, waiting: WaitingConnections, arguments: dict[str, Any]) -> None:
        super().__init__(**arguments)
        self.waiting, self.arguments = waiting, arguments

    def is_in_body(self) -> bool:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wait(0)

    def data_received(self, data: bytes) -> None:
        # The rest of a body that was refused is thrown away as it comes.
        size = 0 if self.is_in_body() else len(data)
        super().data_received(data)
        if self.cycle and not self.cycle.response_complete:
            self.stop_waiting()
        else:
            self._wait(size)

    def on_response_complete(self) -> None:
        super().on_response_complete()  # type: ignore[misc]
        if self.cycle.response_complete and not self.transport.is_closing():
            self.waiting.add(self, 0)  # Until its next byte, uvicorn's own timer runs.

    def connection_lost(self, exc: Exception | None) -> None:
        self.stop_waiting()
        super().connection_lost(exc)

    def give_up(self) -> None:
        if self.stop_waiting() and not self.transport.is_closing():
            words = "loopbreak: the request's headers took too long (timeouts.upload)."
            body = wire.dumps(wire.openai_error(408, "upload_timeout", words))
            head = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json\r\n"
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
        self.transport.close()

    def _wait(self, size: int) -> None:
        self._timer = self._timer or self.loop.call_later(self.waiting.seconds, self.give_up)
        self.waiting.add(self, size)

    def stop_waiting(self) -> int:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        return self.waiting.remove(self)


def _descriptors() -> int:
    if sys.platform == "win32":
        return 512
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] & sys.maxsize
