"""An exchange's calls to the upstream."""

from __future__ import annotations

import contextlib
import logging
import time
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from urllib.parse import quote

from loopbreak.dialects.base import Dialect
from loopbreak.dialects.servers import ModelServer
from loopbreak.events.record import AttemptInfo, RequestInfo
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head, UpstreamRequest
from loopbreak.proxy import headers as header_rules
from loopbreak.proxy.endpoints import Target, helper_target
from loopbreak.proxy.services import Services
from loopbreak.proxy.upstream import UpstreamResponse
from loopbreak.proxy.upstream_errors import BROKEN
from loopbreak.time_limit import TimeLimit

log = logging.getLogger("loopbreak")
_ERROR_BYTES = 1 << 20
_ABOUT_THE_BODY = (b"content-encoding", b"content-md5", b"content-digest")


class Sender:
    """Is the exchange's `Upstream`, which has at most one response open."""

    def __init__(
        self,
        services: Services,
        info: RequestInfo,
        dialect: Dialect,
        target: Target,
        received: bytes,
        *,
        stream: bool,
    ) -> None:
        """`received` is the client's body before any decompression, and `stream` is what that asks for."""
        self._stream = stream
        self._services, self._info, self._dialect, self._received = services, info, dialect, received
        plain = [*header_rules.without(target.headers, b"accept-encoding"), (b"accept-encoding", b"identity")]
        self.addressed = self._target = target.with_headers(plain)
        self._response: UpstreamResponse | None = None
        self._count = 0
        self._attempt: AttemptInfo | None = None

    async def send(self, request: UpstreamRequest) -> Head:
        await self.hang_up("abandoned")
        upstreams, route = self._services.upstreams, request.route
        target = helper_target(
            self.addressed, upstreams.named.get(route.upstream) if route else None, self._dialect
        )
        if route or request.streams:
            model, like = route.model if route else "", self.addressed.address
            target = target.at(self._dialect.address(target.address, model, like, streams=request.streams))
        self._target = target
        headers = header_rules.with_list_items(target.headers, request.list_headers)
        body = self._received if request.body is None else request.body
        if route and request.body:
            body = self._dialect.addressed(body, target.address, route.model)
        if request.body is not None:  # A repeated idempotency key would get the same reply.
            headers = header_rules.without(
                headers, *_ABOUT_THE_BODY, b"idempotency-key" if self._count else b""
            )
        self._count += 1
        model, streams = route.model if route else self._info.model, self._stream or request.streams
        attempt = self._attempt = AttemptInfo(
            self._count, target.endpoint.name, target.endpoint.host, model, streams, time.perf_counter()
        )
        if parent := self._services.hub.attempt(self._info, attempt, headers):
            headers = [*header_rules.without(headers, b"traceparent"), (b"traceparent", parent.encode())]
        began = time.perf_counter()
        try:
            head = await self._open(target.with_headers(headers), body, request)
        except ProxyError as cause:
            attempt.error = cause.code
            raise
        finally:
            attempt.waited = time.perf_counter() - began
        attempt.status, attempt.error = head.status, str(head.status) if head.status >= 400 else ""
        return head

    async def _open(self, target: Target, body: bytes, request: UpstreamRequest) -> Head:
        # llama.cpp closes its connection just after a stream, which is just when a retry would take it.
        response = self._response = await self._services.upstreams.open(
            "POST", target, body, decode=True, fresh=request.is_retry
        )
        error = await response.read_up_to(_ERROR_BYTES) if response.status >= 400 else b""
        head = Head(response.status, response.headers, error)
        unexpected = b"application/json" if self._stream or request.streams else b"text/event-stream"
        if head.status == 200 and unexpected in head.header(b"content-type"):
            return Head(200, head.headers, true_type=_type_of(await response.peek()))
        return head

    @contextlib.contextmanager
    def body(self) -> Iterator[AsyncIterator[bytes]]:
        if not ((response := self._response) and (attempt := self._attempt)):
            raise ProxyError(
                502, "internal_error", "loopbreak failed after it had closed the upstream's reply."
            )
        began = time.perf_counter()
        try:
            yield response.body
        except BROKEN as error:
            raise _noted(response.explain(error), attempt) from None
        finally:
            attempt.waited += time.perf_counter() - began

    async def hang_up(self, how: str, server: ModelServer | None = None) -> None:
        response, attempt = self._response, self._attempt
        self._response = self._attempt = None
        if how == "failed":
            self._info.ending = "failed"
        if attempt:
            attempt.end(self._info.ending or how, time.perf_counter())
        if response:
            await response.close()
            if server and (job := dict(self._target.headers).get(server.job_header)):
                await self._stop_job(quote(job, safe=""), server)

    async def _stop_job(self, job: str, server: ModelServer) -> None:
        """It is awaited, since the retry has the same id and must not be the one that is stopped."""
        headers = header_rules.without(self._target.headers, *_ABOUT_THE_BODY, b"content-type")
        try:
            async with TimeLimit(self._services.settings.timeouts.connect):
                for address in server.job_paths:
                    path, _, query = address.format(job).partition("?")
                    target = self._target.endpoint.target(path, headers, query.encode())
                    response = await self._services.upstreams.open("DELETE", target, b"")
                    await response.close()
                    if response.status < 400:
                        return
        except (ProxyError, TimeoutError) as error:
            log.warning(
                "%s may still be generating a reply that was cut: %s", server.name, str(error) or "timeout"
            )


def _noted(cause: ProxyError, attempt: AttemptInfo) -> ProxyError:
    """Notes an error on its way out. A local variable would tie it in a circle with the request's frames."""
    attempt.error = cause.code
    return cause


def _type_of(start: bytes) -> bytes:
    """Some servers ignore `stream`, and some gateways give every reply one label."""
    first = start.removeprefix(BOM_UTF8).lstrip()[:1]
    return b"application/json" if first in (b"{", b"[") else b"text/event-stream" if first else b""
