"""Who is calling: their token, their tenant, their session, and the settings that they may change."""

from __future__ import annotations

import hashlib
import hmac
import json
import secrets
import time
from typing import Any
from urllib.parse import parse_qs, unquote_plus, unquote_to_bytes

from loopbreak.dialects.base import Dialect, Request
from loopbreak.events.payload import printable
from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.proxy import headers as header_rules
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target
from loopbreak.settings.load import parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.store.base import Store
from loopbreak_detectors import ConfigError

_SESSION_HEADERS = (
    b"x-loopbreak-session",
    b"x-claude-code-session-id",
    b"session-id",
    b"session_id",
    b"x-session-id",
    b"x-opencode-session-id",
    b"x-opencode-session",
)
_THREAD_HEADERS = (b"x-claude-code-agent-id", b"thread-id", b"thread_id")
"""Sub-agents share their parent's session id, and differ in these."""
_KEY_PARAMETERS = ("key", "api_key", "api-key", "apikey", "access_token", "token", "subscription-key")
_SECRET_HEADERS = (b"x-loopbreak-token", *header_rules.CREDENTIALS)
_RECHECK_SECONDS = 10


def _bare(value: bytes) -> bytes:
    return value[7:].strip() if value[:7].lower() == b"bearer " else value


class Callers:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._tenant_header = settings.tenant_header.lower().encode()
        self._secret = secrets.token_hex(32).encode()
        self._checked = -float("inf")
        self.use_secrets(settings)

    def use_secrets(self, settings: Settings) -> None:
        self._tokens = [token.get_secret_value().encode() for token in settings.client_tokens]
        self._owners = {
            hashlib.sha256(key.get_secret_value().encode()).digest(): name
            for name, tenant in settings.tenants.items()
            for key in tenant.get("keys", ())
        }

    def admit(self, client: Downstream) -> Headers:
        """The headers that may go upstream. Our own token is never among them. Raises ProxyError."""
        headers = header_rules.outgoing(client.headers)
        if not self._tokens:
            return headers
        ours = [
            pair for pair in client.headers if pair[0] in _SECRET_HEADERS and self._is_token(_bare(pair[1]))
        ]
        if not ours and self.query(client) == client.query:
            message = "loopbreak: give a client token as the API key, or in the x-loopbreak-token header."
            raise ProxyError(401, "invalid_client_token", message)
        return [pair for pair in headers if pair not in ours]

    def query(self, client: Downstream, *, keyless: bool = False) -> bytes:
        """The query that may go upstream. Gemini's clients may give a key there, and so a token of ours."""

        def stays(parameter: bytes) -> bool:
            name, _, value = parameter.partition(b"=")
            return name != b"key" or not (keyless or self._is_token(unquote_to_bytes(value)))

        return b"&".join(each for each in client.query.split(b"&") if stays(each))

    async def share_secret(self) -> None:
        """Agree with other replicas on the key of the tenant hash. Raises StoreError.

        It is claimed again now and then, so that it comes back to a store that lost its data.
        """
        if time.monotonic() - self._checked > _RECHECK_SECONDS:
            self._secret = await self._store.claim("secrets", "tenant", self._secret)
            self._checked = time.monotonic()

    def tenant(self, client: Downstream) -> str:
        keys = self._credentials(client)
        return self._given_tenant(client, keys) or self._tenant_of(keys)

    def payer(self, client: Downstream, dialect: Dialect, target: Target) -> tuple[str, str]:
        """Returns whose budgets a request is charged to, and as much of that as outlasts an upstream's key.

        Only credentials that are checked count: our token, and the one key that the upstream's API reads.
        """
        keys = self._credentials(client)
        if given := self._given_tenant(client, keys):
            return given, given
        token = [key for key in keys if self._is_token(key)][:1]
        own = [] if target.endpoint.has_key else _key_that_is_read(client, dialect, target)
        return self._tenant_of(sorted({*token, *own})), self._tenant_of(token)

    def overrides(self, client: Downstream) -> list[dict[str, Any]]:
        """Returns the settings in `x-loopbreak-set`. Raises ConfigError, also for one that is not allowed."""
        given = client.header(b"x-loopbreak-set")
        if not given:
            return []
        items = [item.strip() for item in given.split(",") if item.strip()]
        for key in (item.partition("=")[0] for item in items):
            if not self._allows(key):
                raise ConfigError(f"the proxy's override_headers does not allow '{printable(key, 100)}'")
        return [parse_assignments(items)] if items else []

    def _given_tenant(self, client: Downstream, keys: list[bytes]) -> str:
        settings = self._settings
        for key in keys if self._owners else ():
            if owner := self._owners.get(hashlib.sha256(key).digest()):
                return owner
        named = client.header(self._tenant_header) if self._tenant_header else ""
        # Any caller can send the header, so it cannot claim a tenant that has keys.
        if (name := named.strip().lower()) in settings.tenants and not settings.tenants[name].get("keys"):
            return name
        return settings.tenant or (self._hashed(b"header:" + named.encode()) if named else "")

    def _tenant_of(self, keys: list[bytes]) -> str:
        return self._hashed(b"key:" + b"\0".join(keys))

    def _hashed(self, source: bytes) -> str:
        return hmac.digest(self._secret, source, "sha256").hex()[:24]

    def _allows(self, key: str) -> bool:
        def plain(text: str) -> str:
            return text.strip().lower().replace("-", "_") + "."

        return any(plain(key).startswith(plain(prefix)) for prefix in self._settings.override_headers)

    def _is_token(self, value: bytes) -> bool:
        return any(hmac.compare_digest(value, token) for token in self._tokens)

    @staticmethod
    def _credentials(client: Downstream) -> list[bytes]:
        # All of them: beside a shared gateway token there may be a key that tells callers apart.
        found = {_bare(value) for name, value in client.headers if name in _SECRET_HEADERS}
        return sorted(found.union(_keys_in_query(client)) if client.query else found)


def _keys_in_query(client: Downstream) -> list[bytes]:
    return [key.encode() for key in parse_qs(client.query.decode("latin-1")).get("key", ())]


def _key_that_is_read(client: Downstream, dialect: Dialect, target: Target) -> list[bytes]:
    """Azure and Vertex AI have headers of their own for an API. The result is empty if there is no key."""
    of_host = b"api-key" if b"/openai/" in target.raw_path else b""
    of_host = b"authorization" if b"/projects/" in target.raw_path else of_host

    def given(*names: bytes) -> list[bytes]:
        return [_bare(value) for name in names for each, value in client.headers if each == name]

    in_query = _keys_in_query(client) if dialect.name == "gemini" else []
    return [*given(of_host, dialect.key_header), *in_query, *given(*header_rules.CREDENTIALS)][:1]


def credentials(client: Downstream, target: Target | None = None) -> tuple[str, ...]:
    """Every key that comes with a request or goes on with it, longest first."""
    pairs = (*client.headers, *(target.headers if target else ()))
    values = {_bare(value).decode("latin-1") for name, value in pairs if name in _SECRET_HEADERS}
    query = target.raw_path.partition(b"?")[2] if target else client.query
    for parameter in query.decode("latin-1").split("&"):
        name, _, value = parameter.partition("=")
        if name.lower() in _KEY_PARAMETERS:
            values |= {value, unquote_plus(value)}
    values = set(filter(_is_secret, values))
    values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}  # As in a call's arguments.
    return tuple(sorted(values, key=len, reverse=True))


def _is_secret(value: str) -> bool:
    """Stand-ins such as `ollama` or `not-needed` are ordinary words, which must not be masked."""
    return len(value) >= 16 or (len(value) >= 7 and any(character.isdigit() for character in value))


def session(client: Downstream, request: Request) -> str:
    """What groups requests in events and controls. It may be a cache key that many people share."""
    return session_header(client) or client.header(b"x-session-affinity") or request.session


def own_session(client: Downstream, request: Request) -> str:
    """The client's id for this one conversation, if any. Only this may stand for a history in an anchor."""
    named = session_header(client) or request.own_session
    return "\n".join([named, *map(client.header, _THREAD_HEADERS)]) if named else ""


def session_header(client: Downstream) -> str:
    return next(filter(None, map(client.header, _SESSION_HEADERS)), "")


def conversation_id(tenant: str, name: str) -> str:
    """`name` is the session id, or else names the opening messages."""
    return hashlib.sha256(f"{tenant}\0{name}".encode(errors="replace")).hexdigest()[:16]
