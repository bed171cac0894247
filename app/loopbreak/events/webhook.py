"""The webhook: a POST for each event, signed as the Standard Webhooks specification says."""

from __future__ import annotations

import base64
import hmac
import ssl
import time
from urllib.parse import urlsplit

import aiohttp

from loopbreak.events.outbox import Delivery, SinkError
from loopbreak.settings.model import Settings
from loopbreak_detectors import ConfigError


def _key(secret: str) -> bytes:
    try:
        encoded = secret.removeprefix("whsec_").rstrip("=")
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise ConfigError("webhook_secret: expected base64, with or without whsec_ before it")


class WebhookSink:
    name = "webhook"
    workers = 4

    def __init__(self, settings: Settings) -> None:
        self._url = settings.webhook_url
        try:
            parts = urlsplit(self._url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError("webhook_url: expected a URL that starts with http:// or https://")
        self._key = _key(settings.webhook_secret.get_secret_value()) if settings.webhook_secret else b""
        self._timeout = settings.hook_timeout_ms / 1000
        self._tls: ssl.SSLContext | bool = True
        if settings.ca_file and parts.scheme == "https":
            self._tls = ssl.create_default_context()
            try:
                self._tls.load_verify_locations(settings.ca_file)
            except OSError as error:
                raise ConfigError(f"ca_file: cannot read {settings.ca_file}: {error.strerror}") from None
        self._session: aiohttp.ClientSession | None = None

    async def send(self, item: Delivery) -> None:
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(self._timeout), cookie_jar=aiohttp.DummyCookieJar(), trust_env=True
        )
        now = str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": item.id, "webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{item.id}.{now}.".encode() + item.body, "sha256")
            headers["webhook-signature"] = "v1," + base64.b64encode(digest).decode()
        # No message quotes the URL, which is often a secret itself.
        try:
            async with self._session.post(
                self._url, data=item.body, headers=headers, allow_redirects=False, ssl=self._tls
            ) as response:
                if response.status >= 300:
                    raise SinkError(f"the receiver answered {response.status}")
        except TimeoutError:
            raise SinkError(f"no answer in {self._timeout:g} s") from None
        except aiohttp.ClientError as error:
            raise SinkError(f"cannot reach the receiver ({type(error).__name__})") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
