"""The upstream client: httpx, on aiohttp's connections, which cost half as much for each event as its own."""

from __future__ import annotations

from collections.abc import AsyncIterator

import httpx

from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.outbound import tls_context
from loopbreak.proxy import headers as header_rules
from loopbreak.proxy.connections import Connections
from loopbreak.proxy.endpoints import Endpoint, Target
from loopbreak.proxy.missing_version import MissingVersion
from loopbreak.proxy.upstream_errors import BROKEN, explain
from loopbreak.settings.model import Settings, Timeouts
from loopbreak.time_limit import TimeLimit

_PIECE = 1 << 20
_CODINGS = {
    "gzip": "gzip",
    "x-gzip": "gzip",
    "deflate": "deflate",
    "br": "br",
    "zstd": "zstd",
    "identity": "identity",
}
"""The content codings that httpx decodes, by the names that servers give them."""


class UpstreamResponse:
    """With `decode`, a body that came compressed is given decoded, and its headers say so."""

    def __init__(
        self, response: httpx.Response, endpoint: Endpoint, timeouts: Timeouts, *, decode: bool
    ) -> None:
        self._response, self._endpoint, self._timeouts = response, endpoint, timeouts
        self.status = response.status_code
        self.headers = header_rules.incoming(response.headers.raw)
        is_coded = decode and any(name == b"content-encoding" for name, _ in self.headers)
        names = response.headers.get_list("content-encoding", split_commas=True) if is_coded else []
        codings = [_CODINGS.get(name.lower(), "") for name in names if name]
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.body: AsyncIterator[bytes] = aiter(response.stream)
        """Raises one of BROKEN, and has no timeout of its own."""
        if names and all(codings):
            response.headers["content-encoding"] = ",".join(codings)
            self.headers = header_rules.without(self.headers, b"content-encoding", b"content-length")
            self.body = response.aiter_bytes()

    async def read(self) -> bytes:
        """The next bytes of the body, and none at its end. Raises ProxyError."""
        try:
            async with TimeLimit(self._timeouts.read):
                return await anext(self.body, b"")
        except BROKEN as error:
            raise self.explain(error) from None

    async def peek(self) -> bytes:
        """The same, but they are read again. Raises ProxyError."""
        first, rest = await self.read(), self.body

        async def again() -> AsyncIterator[bytes]:
            if first:
                yield first
            async for chunk in rest:
                yield chunk

        self.body = again()
        return first

    async def read_up_to(self, limit: int) -> bytes:
        """The body, or its start if it is over the limit. Raises ProxyError."""
        body = bytearray()
        while len(body) <= limit and (chunk := await self.read()):
            body += chunk
        return bytes(body)

    def explain(self, error: BaseException) -> ProxyError:
        return explain(self._endpoint, self._timeouts, error)

    async def close(self) -> None:
        """A connection whose body was read to the end is already back in the pool, and stays open."""
        await self._response.aclose()


class Upstreams:
    """Make it inside the event loop.

    Requests go straight to httpx's transports. Its client class would add headers of its own, keep one
    caller's cookies for the next, and log URLs that may hold a key.
    """

    def __init__(self, settings: Settings) -> None:
        self.named = {name: Endpoint(name, each) for name, each in settings.all_upstreams.items()}
        self._timeouts, self._missing_version = settings.timeouts, MissingVersion()
        self._connections = Connections(tls_context(settings.ca_file), settings.timeouts.connect)

    def use_secrets(self, settings: Settings) -> None:
        for name, each in settings.all_upstreams.items():
            self.named[name].use_key(each.api_key)

    async def close(self) -> None:
        await self._connections.close()

    async def open(
        self,
        method: str,
        target: Target,
        body: bytes | AsyncIterator[bytes],
        *,
        decode: bool = False,
        fresh: bool = False,
    ) -> UpstreamResponse:
        """Send a request, if `fresh` on a new connection, and wait for the response's head.

        Raises ProxyError, with a 502 or a 504.
        """
        endpoint, headers = target.endpoint, target.headers
        if isinstance(body, bytes) and len(body) > _PIECE:
            headers, body = [*headers, (b"content-length", b"%d" % len(body))], _in_pieces(body)
        url = endpoint.url(target.raw_path)
        extensions: dict[str, object] = {}
        if url.raw_path != target.raw_path and not endpoint.proxy:
            extensions["target"] = target.raw_path  # httpx would escape or tidy it.
        exact = "target" in extensions or not _is_plain(headers)
        # Silence is timed by the callers: a transport's own timer is set anew for every chunk.
        extensions["timeout"] = {"connect": self._timeouts.connect} if exact else {}
        request = httpx.Request(method, url, headers=headers, content=body, extensions=extensions)
        transport = self._connections.transport(endpoint, exact=exact, fresh=fresh)
        try:
            async with TimeLimit(self._timeouts.read):
                response = await transport.handle_async_request(request)
        except BROKEN as error:
            raise explain(endpoint, self._timeouts, error) from None
        if response.status_code in (404, 405):
            self._missing_version.not_found(target, response.status_code)
        self._connections.answered(endpoint, response.headers.get("keep-alive", ""))
        return UpstreamResponse(response, endpoint, self._timeouts, decode=decode)


def _is_plain(headers: Headers) -> bool:
    return all(value.isascii() for _, value in headers) and len(dict(headers)) == len(headers)


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Other streams get turns while a large body is sent."""
    for start in range(0, len(body), _PIECE):
        yield body[start : start + _PIECE]
