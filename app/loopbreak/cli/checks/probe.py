"""Asks an upstream through the proxy's own client, with the key that it would get from the agent."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import httpx

from loopbreak.dialects import wire
from loopbreak.dialects.base import Dialect, Unreadable
from loopbreak.dialects.registry import DIALECTS
from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.proxy.endpoints import Endpoint
from loopbreak.proxy.headers import key_header
from loopbreak.proxy.upstream import UpstreamResponse, Upstreams
from loopbreak.settings.model import Settings, Upstream

KEY_VARIABLES = {
    "chat": "OPENAI_API_KEY",
    "responses": "OPENAI_API_KEY",
    "messages": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
"""The clients of each API read their key from this variable."""
MAKERS = {
    "api.openai.com": "chat",
    "api.anthropic.com": "messages",
    "generativelanguage.googleapis.com": "gemini",
}
_MOST_BYTES = 8 << 20


def api_at(url: str) -> str:
    """Returns the API that an agent most likely speaks to this base URL."""
    parts = httpx.URL(url)
    return "chat" if "/openai" in parts.path else MAKERS.get(parts.host, "chat")


def secrets_of(settings: Settings, environ: Mapping[str, str]) -> list[str]:
    """Returns the keys that an upstream might quote back. A short one is a stand-in such as `none`."""
    keys = [environ.get(name, "").strip() for name in KEY_VARIABLES.values()]
    for each in settings.all_upstreams.values():
        keys += [each.api_key.get_secret_value()] if each.api_key else []
    return [key for key in keys if len(key) >= 8]


class Answer(NamedTuple):
    """An answer is an upstream's response, read to its end."""

    status: int
    headers: Headers
    body: bytes

    def header(self, name: bytes) -> str:
        return dict(self.headers).get(name, b"").decode("latin-1")

    @property
    def models(self) -> list[wire.Json] | None:
        """These are the entries, if the answer is a list of models."""
        with contextlib.suppress(Unreadable):
            found = wire.loads(self.body) if self.status == 200 else None
            table = wire.as_object(found)
            found = table.get("data", table.get("models", found))
            # Ollama lists null while it has no model.
            if isinstance(found, list) or table.get("object") == "list":
                return wire.objects(found)
        return None

    @property
    def in_words(self) -> str:
        is_page = "html" in self.header(b"content-type")
        words = "a web page" if is_page else " ".join(wire.error_message(self.body).split())
        # A cut inside a word could leave part of a key, which the masker would not know.
        words = words if len(words) <= 300 else words[:300].rpartition(" ")[0] + " …"
        return f"{self.status} ({words})" if words else str(self.status)


@dataclass(frozen=True, slots=True)
class Probe:
    """A probe stands for one upstream, as one API's client would reach it through the proxy."""

    settings: Settings
    upstreams: Upstreams
    name: str
    upstream: Upstream
    dialect: Dialect
    key_name: str
    """The key comes from this variable or setting. It is empty where we cannot know the agent's."""
    agents_key: str

    @classmethod
    def of(
        cls, settings: Settings, upstreams: Upstreams, name: str, api: str | None, environ: Mapping[str, str]
    ) -> Probe:
        upstream = settings.all_upstreams[name]
        # Nothing says which of the agent's keys a named upstream gets, unless it is that key's own maker.
        is_meant = name == "default" or api or httpx.URL(upstream.url).host in MAKERS
        api = api or api_at(upstream.url)
        key_name = KEY_VARIABLES[api] if is_meant else ""
        if upstream.api_key:
            key_name = "upstream_api_key" if name == "default" else f"upstreams.{name}.api_key"
        key = "" if upstream.api_key else environ.get(key_name, "").strip()
        return cls(settings, upstreams, name, upstream, DIALECTS[api], key_name, key)

    @property
    def url(self) -> httpx.URL:
        return httpx.URL(self.upstream.url)

    @property
    def has_key(self) -> bool:
        return bool(self.upstream.api_key or self.agents_key)

    @property
    def shown(self) -> str:
        """This is the base URL without its query, which may hold a key."""
        return self.upstream.url.partition("?")[0].rstrip("/")

    def use(self, url: str) -> str:
        """Returns the sentence that tells the user to change this upstream's base URL."""
        flag = "--upstream " if self.name == "default" else f"--set upstreams.{self.name}.url="
        return f"Use {flag}{url}"

    def at(self, url: httpx.URL) -> Probe:
        return replace(self, upstream=self.upstream.model_copy(update={"url": str(url)}))

    def keyless(self) -> Probe:
        return replace(self, upstream=Upstream(url=self.upstream.url), agents_key="")

    @contextlib.asynccontextmanager
    async def open(self, method: str, address: str, body: bytes = b"") -> AsyncIterator[UpstreamResponse]:
        """Sends a request to an address that a client would give the proxy. Raises ProxyError."""
        endpoint = Endpoint(self.name, self.upstream)
        headers = [(b"user-agent", b"loopbreak-doctor"), (b"accept-encoding", b"identity")]
        headers += [(b"content-type", b"application/json")] if body else []
        headers += [(b"anthropic-version", b"2023-06-01")] if self.dialect.name == "messages" else []
        headers += [key_header(self.dialect.key_header, self.agents_key)] if self.agents_key else []
        path, _, query = address.partition("?")
        target = endpoint.target(path, endpoint.with_key(headers, self.dialect), query.encode())
        response = await self.upstreams.open(method, target, body, decode=True, fresh=True)
        try:
            yield response
        finally:
            await response.close()

    async def get(self, path: str) -> Answer:
        """Raises ProxyError. Nothing here generates, so it waits only as long as for a connection."""
        seconds = self.settings.timeouts.connect
        try:
            async with asyncio.timeout(seconds + 1), self.open("GET", path) as response:
                return await answer_of(response)
        except TimeoutError:
            words = f"the upstream took the connection, and gave no answer in {seconds:g} seconds."
            raise ProxyError(504, "upstream_timeout", words) from None

    async def list_models(self) -> Answer:
        """Raises ProxyError."""
        is_gemini = self.dialect.name == "gemini"
        return await self.get("/v1beta/models?pageSize=1000" if is_gemini else "/v1/models")


async def answer_of(response: UpstreamResponse) -> Answer:
    """Raises ProxyError."""
    return Answer(response.status, response.headers, await response.read_up_to(_MOST_BYTES))
