"""The caller's side of one request, over raw ASGI, which costs far less for each event than a framework."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from typing import Any

from loopbreak.dialects.base import Dialect
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.settings.model import Timeouts
from loopbreak.time_limit import TimeLimit

Scope = MutableMapping[str, Any]
AsgiReceive = Callable[[], Awaitable[MutableMapping[str, Any]]]
AsgiSend = Callable[[MutableMapping[str, Any]], Awaitable[None]]
_PIECE = 1 << 20
_READABLE = (
    (b"access-control-allow-credentials", b"true"),
    (b"access-control-expose-headers", b"retry-after, x-should-retry, x-loopbreak-action"),
    (b"vary", b"origin"),
)
log = logging.getLogger("loopbreak")


class Downstream:
    """Is the exchange's `Client`. Make it in the request's task, which it cancels if the caller leaves."""

    def __init__(self, scope: Scope, receive: AsgiReceive, send: AsgiSend, timeouts: Timeouts) -> None:
        self.arrived = time.perf_counter()
        self.body_began = self.last_write = 0.0
        """The response's first and last bytes were ready at these readings of the same clock."""
        self.uploading = 0.0
        """We waited this many seconds for the request's body."""
        self.address: str = peer[0] if (peer := scope.get("client")) else ""
        self.info: RequestInfo | None = None
        """A model request has this once it has been read."""
        self.status: int | None = None
        self.error = ""
        """The response is an error of our own, with this code."""
        self.method: str = scope["method"]
        self.headers: Headers = scope["headers"]
        self.query: bytes = scope["query_string"]
        self.started = self.finished = self.left = False
        self.only_blank = False
        """The head has gone out for the sake of heartbeats, and the body has not begun."""
        self.page = ""
        """The origin of the web page that sent the request, if it is an allowed one."""
        self.stalled_upload: ProxyError | None = None
        self._timeouts = timeouts
        self.unsent: list[bytes] = []
        self._head: tuple[int, Headers] | None = None
        self.blocked = False
        self._blocked_for = 0.0
        self._named: dict[bytes, bytes] = dict(reversed(self.headers))
        self._receive, self._send, self._plain_send = receive, send, send
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None

    def header(self, name: bytes) -> str:
        return self._named.get(name, b"").decode("latin-1")

    async def chunks(self) -> AsyncIterator[bytes]:
        """The request body. From its end on, we notice at once if the caller leaves. Raises ProxyError."""
        more, seconds = True, min(self._timeouts.upload, self._timeouts.read)
        while more:
            began = time.perf_counter()
            try:
                async with TimeLimit(seconds):
                    message = await self._receive()
            except TimeoutError:
                words = f"loopbreak: no more of the request came for {seconds:g} seconds (timeouts.upload)."
                self.stalled_upload = ProxyError(
                    408, "upload_timeout", words, headers=[(b"connection", b"close")]
                )
                raise self.stalled_upload from None
            self.uploading += time.perf_counter() - began
            if message["type"] != "http.request":
                self._leave()
                raise asyncio.CancelledError
            more = message.get("more_body", False)
            if not more:
                self._watcher = asyncio.create_task(self._watch())
            if message["body"]:
                yield message["body"]

    def start(self, status: int, headers: Headers, *, own: bool = False) -> None:
        """A response that is our `own` has no upstream's headers to say which page may read it."""
        if self.only_blank:
            self.only_blank = False
            return
        if own and self.page:
            headers = [*headers, (b"access-control-allow-origin", self.page.encode("latin-1")), *_READABLE]
        self._head = status, headers

    def heartbeat(self, headers: Headers, data: bytes) -> None:
        if not (self.started or self._head):
            self.start(200, headers)
            self.only_blank = True
        self.unsent.append(data)

    async def flush(self, *, last: bool = False) -> None:
        """Waits while the caller is slow to read, which in turn slows the upstream."""
        unsent = self.unsent
        if not (unsent or self._head or last):
            return
        data, sent = b"".join(unsent), 0
        unsent.clear()
        self.blocked, self._blocked_for = True, 0.0
        try:
            if head := self._head:
                await self._send({"type": "http.response.start", "status": head[0], "headers": head[1]})
                self._head, self.started, self.status = None, True, head[0]
                self._send = self._send_first_bytes
            while len(data) > sent + _PIECE:  # In pieces, so that the socket's buffer holds no second copy.
                piece = data[sent : sent + _PIECE]
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
                sent, self._blocked_for = sent + _PIECE, 0.0
            if data or last:
                await self._send({"type": "http.response.body", "body": data[sent:], "more_body": not last})
        except asyncio.CancelledError:
            unsent.insert(0, data[sent:])
            raise
        finally:
            self.blocked = False

    async def finish(self) -> None:
        self.last_write = time.perf_counter()
        await self.flush(last=True)
        self.finished = True

    def passed(self, seconds: float) -> None:
        """One clock for all requests does the work of a timeout on each write, at a fraction of the cost."""
        if not self.blocked or self.left:
            return
        self._blocked_for += seconds
        if self._blocked_for > self._timeouts.read:
            log.warning(
                "dropped a client that read nothing for %g seconds (timeouts.read)", self._timeouts.read
            )
            self._leave()

    async def refuse(self, dialect: Dialect, failure: ProxyError) -> None:
        self.error = failure.code
        if self.page and self.method == "OPTIONS":
            # A browser asks first, with no token. It shows the page an error only if it may send the request.
            asked = (
                (b"headers", self.header(b"access-control-request-headers")),
                (b"methods", "GET, POST, DELETE"),
            )
            self.start(204, [(b"access-control-allow-" + a, b.encode("latin-1")) for a, b in asked], own=True)
            return await self.finish()
        body = dialect.error(failure.status, failure.code, failure.message, failure.info)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        self.start(failure.status, headers + failure.headers, own=True)
        self.unsent[:] = [body]
        return await self.finish()

    def close(self) -> None:
        self.finished = True
        if self._watcher:
            self._watcher.cancel()
        self._watcher = self._task = self.stalled_upload = None  # Each leads back to the request's frames.
        self._send, self.info = self._plain_send, None

    def _send_first_bytes(self, message: MutableMapping[str, Any]) -> Awaitable[None]:
        """Stands in for `_send` once, so that later events pay nothing for the timing of the first."""
        self.body_began, self._send = time.perf_counter(), self._plain_send
        return self._send(message)

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._leave()

    def _leave(self) -> None:
        if self._task and not (self.finished or self.left):
            self.left = True
            self._task.cancel()
