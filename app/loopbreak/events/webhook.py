"""The webhook: a POST for each event, signed as the Standard Webhooks specification says."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hmac
import time

import httpx

from loopbreak import __version__
from loopbreak.events.outbox import Delivery, SinkError
from loopbreak.outbound import proxy_for, tls_context
from loopbreak.settings.model import Settings
from loopbreak_detectors import ConfigError


def _signing_key(secret: str) -> bytes:
    with contextlib.suppress(ValueError):
        encoded = secret.removeprefix("whsec_").rstrip("=")
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    raise ConfigError("webhook_secret: expected base64, with or without whsec_ before it")


def _receiver_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        if (url := httpx.URL(text)).host and url.port != 0:
            return url
    raise ConfigError("webhook_url: the URL's host or port is not valid")


class WebhookSink:
    """This sink posts each event once. No message of its quotes the URL, which is often a secret itself."""

    name = "webhook"
    workers = 4

    def __init__(self, settings: Settings) -> None:
        self.use_secrets(settings)
        self._timeout = settings.hook_timeout_ms / 1000
        self._tls = tls_context(settings.ca_file)

    def use_secrets(self, settings: Settings) -> None:
        """Raises ConfigError, and then changes nothing."""
        secret = settings.webhook_secret
        key = _signing_key(secret.get_secret_value()) if secret else b""
        self._url, self._key = _receiver_url(settings.webhook_url), key

    async def send(self, item: Delivery) -> None:
        # httpx's client class would log the URL. The answer's body is never read, so it may have any size.
        try:
            async with (
                httpx.AsyncHTTPTransport(self._tls, proxy=proxy_for(self._url)) as transport,
                asyncio.timeout(self._timeout),
            ):
                response = await transport.handle_async_request(self._request(item))
                await response.aclose()
        except TimeoutError:
            raise SinkError(f"no answer in {self._timeout:g} s") from None
        except (httpx.TransportError, OSError) as error:
            raise SinkError(f"cannot reach the receiver ({type(error).__name__})") from None
        if response.status_code >= 300:
            raise SinkError(f"the receiver answered {response.status_code}")

    async def close(self) -> None:
        """Nothing stays open between two calls."""

    def _request(self, item: Delivery) -> httpx.Request:
        now = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "user-agent": f"loopbreak/{__version__}",
            "webhook-id": item.id,
            "webhook-timestamp": now,
        }
        if self._key:
            digest = hmac.digest(self._key, f"{item.id}.{now}.".encode() + item.body, "sha256")
            headers["webhook-signature"] = "v1," + base64.b64encode(digest).decode()
        return httpx.Request("POST", self._url, headers=headers, content=item.body)
