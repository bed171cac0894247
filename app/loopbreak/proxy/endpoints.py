"""The upstreams that the operator configured, which are the only hosts that a request can reach."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import httpx
from pydantic import SecretStr

from loopbreak.dialects.base import Dialect
from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.outbound import host_and_port, proxy_for
from loopbreak.proxy import headers as header_rules
from loopbreak.settings.model import Upstream

VERTEX_HOST = "aiplatform.googleapis.com"
_GOOGLE_PATH = re.compile(r"\A/v1/(?:projects|publishers)/|(?::|%3[aA])[a-z]+[A-Z]\w+$")
_LOCATION = re.compile(r"/projects/[^/]+/locations/(us|eu|[a-z]{2,16}-[a-z]{2,16}\d{1,2})/")
_MOST_LOCATIONS = 100
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;\0]|$)")


@lru_cache(maxsize=64)
def _url(base: httpx.URL, raw_path: bytes) -> httpx.URL:
    """Nearly all requests go to a few paths, and httpx is slow to parse one."""
    return base.copy_with(raw_path=raw_path)


class Endpoint:
    """One upstream: its URLs, its key and its outbound proxy."""

    def __init__(self, name: str, settings: Upstream) -> None:
        self.name, self._settings = name, settings
        self._base = base = httpx.URL(settings.url)
        self.base_path, _, self._query = base.raw_path.decode().partition("?")
        self.base_path = self.base_path.rstrip("/")
        self.host, self.proxy = host_and_port(base), proxy_for(base)
        self._locations: dict[str, Endpoint] = {}

    @property
    def has_key(self) -> bool:
        return self._settings.api_key is not None

    def use_key(self, key: SecretStr | None) -> None:
        for each in (self, *self._locations.values()):
            each._settings = each._settings.model_copy(update={"api_key": key})

    def target(self, path: str, headers: Headers, query: bytes = b"") -> Target:
        """`/v1/x` goes to `URL/x`, and another path goes under URL less a final `/v1`."""
        # A server behind us may decode the path more than once before it resolves dots.
        if not path.startswith("/") or _DOT_SEGMENT.search(unquote(unquote(unquote(path)))):
            raise ProxyError(
                400, "invalid_path", "loopbreak: the path must not leave the upstream's base path."
            )
        version = "/" + path.split("/")[1]
        # Google has the version in each request, so its URL is given with or without one.
        if version == "/v1" and (self.base_path or not self._is_google(path, headers, query)):
            path = self.base_path + path[3:]
        else:
            path = (
                self.base_path.removesuffix(version if version[:3] == "/v1" else "").removesuffix("/v1")
                + path
            )
        queries = "&".join(filter(None, (self._query, query.decode("latin-1"))))
        raw_path = (path or "/") + ("?" + queries if queries else "")
        return Target(self._at_location(path), raw_path.encode("latin-1"), headers)

    def url(self, raw_path: bytes) -> httpx.URL:
        """Raises ProxyError."""
        try:
            # A query may hold a key, which must not stay in a cache.
            return self._base.copy_with(raw_path=raw_path) if b"?" in raw_path else _url(self._base, raw_path)
        except (httpx.InvalidURL, UnicodeError):
            raise ProxyError(
                400, "invalid_path", "loopbreak: the path and query are not a valid URL."
            ) from None

    def with_key(self, headers: Headers, dialect: Dialect) -> Headers:
        """Put the operator's key, if there is one, in place of the caller's."""
        if self._settings.api_key is None:
            return headers
        name = self._settings.api_key_header.lower().encode() or dialect.key_header
        key = header_rules.key_header(name, self._settings.api_key.get_secret_value())
        return [*header_rules.without(headers, name, *header_rules.CREDENTIALS), key]

    def _is_google(self, path: str, headers: Headers, query: bytes) -> bool:
        """Behind a gateway only the request shows it."""
        is_its_client = query.startswith(b"key=") or any(name.startswith(b"x-goog-") for name, _ in headers)
        return is_its_client or self._base.host.endswith(".googleapis.com") or bool(_GOOGLE_PATH.search(path))

    def _at_location(self, path: str) -> Endpoint:
        """Vertex AI has a host for each location, which its SDKs pick only while they have no base URL."""
        if self._base.host != VERTEX_HOST or not (found := _LOCATION.search(path)):
            return self
        if (location := found[1]) not in self._locations:
            if len(self._locations) >= _MOST_LOCATIONS:
                raise ProxyError(400, "invalid_path", "loopbreak: too many Vertex AI locations are in use.")
            host = (
                f"{location}-{VERTEX_HOST}"
                if "-" in location
                else f"aiplatform.{location}.rep.googleapis.com"
            )
            settings = self._settings.model_copy(update={"url": str(self._base.copy_with(host=host))})
            self._locations[location] = Endpoint(self.name, settings)
        return self._locations[location]


class Target(NamedTuple):
    """Says where a request goes, and with which headers."""

    endpoint: Endpoint
    raw_path: bytes
    """This includes the query."""
    headers: Headers

    @property
    def address(self) -> str:
        return self.raw_path.decode("latin-1")

    def at(self, address: str) -> Target:
        return Target(self.endpoint, address.encode("latin-1"), self.headers)

    def with_headers(self, headers: Headers) -> Target:
        return Target(self.endpoint, self.raw_path, headers)


def helper_target(addressed: Target, endpoint: Endpoint | None, dialect: Dialect) -> Target:
    """Where a fallback or advisor is asked. The caller's key goes only to the upstream that it addressed."""
    if endpoint is None or endpoint.name == addressed.endpoint.name:
        return addressed
    headers = endpoint.with_key(header_rules.portable(addressed.headers), dialect)
    return usual_target(endpoint, dialect, [*headers, (b"accept-encoding", b"identity")])


def usual_target(endpoint: Endpoint, dialect: Dialect, headers: Headers) -> Target:
    """Returns an API's usual address at an upstream, for a request that was not addressed there."""
    if dialect.name == "messages" and not any(name == b"anthropic-version" for name, _ in headers):
        headers = [*headers, (b"anthropic-version", b"2023-06-01")]
    return endpoint.target(dialect.prefix + dialect.path, headers)
