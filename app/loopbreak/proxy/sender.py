"""An exchange's calls to the upstream."""

from __future__ import annotations

import contextlib
import logging
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable, Iterator
from urllib.parse import quote

from loopbreak.dialects.base import Dialect
from loopbreak.dialects.servers import ModelServer
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import Headers, ProxyError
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
        self._end_span: Callable[[str], None] | None = None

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
        target = target.with_headers(self._traced(headers, route.model if route else self._info.model))
        # llama.cpp closes its connection just after a stream, which is just when a retry would take it.
        response = self._response = await upstreams.open(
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
        if not (response := self._response):
            raise ProxyError(
                502, "internal_error", "loopbreak failed after it had closed the upstream's reply."
            )
        try:
            yield response.body
        except BROKEN as error:
            raise response.explain(error) from None

    async def hang_up(self, how: str, server: ModelServer | None = None) -> None:
        response, end_span = self._response, self._end_span
        self._response = self._end_span = None
        if end_span:
            end_span(how)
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

    def _traced(self, headers: Headers, model: str) -> Headers:
        if not self._services.settings.otel:
            return headers
        named = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
        self._end_span = self._services.hub.attempt(self._info, self._count, model, named)
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in named]


def _type_of(start: bytes) -> bytes:
    """Some servers ignore `stream`, and some gateways give every reply one label."""
    first = start.removeprefix(BOM_UTF8).lstrip()[:1]
    return b"application/json" if first in (b"{", b"[") else b"text/event-stream" if first else b""
