"""Says why an upstream call failed, in our own words: a library's may quote a URL with a key in it."""

from __future__ import annotations

import os
import socket
import ssl
import traceback
from collections.abc import Iterator

import aiohttp
import httpx

from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.endpoints import Endpoint
from loopbreak.settings.model import Timeouts

BROKEN = (httpx.RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
"""What an upstream call can raise. Some aiohttp errors come untranslated. A timeout is an OSError."""


def explain(endpoint: Endpoint, timeouts: Timeouts, error: BaseException) -> ProxyError:
    # The libraries' errors lie in circles with their frames, which would keep the request until a collection.
    for each in (error, *_causes(error)):
        traceback.clear_frames(each.__traceback__)
        each.__traceback__ = None
    where = f"loopbreak: the upstream at {endpoint.host}"
    if isinstance(error, httpx.ConnectTimeout):
        return ProxyError(
            504,
            "upstream_timeout",
            f"{where} took no connection in {timeouts.connect:g} seconds (timeouts.connect).",
        )
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return ProxyError(
            504,
            "upstream_timeout",
            f"{where} timed out: it was silent for {timeouts.read:g} seconds (timeouts.read).",
        )
    if cause := _unreachable(endpoint, error):
        return ProxyError(502, "upstream_unreachable", f"{where} {cause}.")
    if isinstance(error, httpx.DecodingError):
        return ProxyError(
            502, "upstream_broken", f"{where} sent a body that is not valid in its content-encoding."
        )
    if isinstance(error, aiohttp.ClientResponseError):
        return ProxyError(502, "upstream_broken", f"{where} did not answer with valid HTTP.")
    return ProxyError(502, "upstream_broken", f"{where} closed the connection before its reply was complete.")


def _unreachable(endpoint: Endpoint, error: BaseException) -> str:
    """Why no connection was made, or nothing if one was."""
    cause = error.__cause__
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        return f"cannot be reached: the outbound proxy answered {cause.status}"
    # The transport also gives ConnectError for a connection that aiohttp made and then lost.
    lost = isinstance(cause, aiohttp.ClientError) and not isinstance(cause, aiohttp.ClientConnectorError)
    if lost or not isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return ""
    root = [error, *(each for each in _causes(error) if isinstance(each, OSError))][-1]
    if isinstance(root, ssl.SSLCertVerificationError):
        return f"has a certificate that is not trusted ({root.verify_message}); for a private CA, set ca_file"
    return f"cannot be reached{' through the outbound proxy' if endpoint.proxy else ''}: {_in_words(root)}"


def _causes(error: BaseException) -> Iterator[BaseException]:
    while cause := error.__cause__ or error.__context__:
        yield (error := cause)


def _in_words(error: BaseException) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    return (
        os.strerror(error.errno).lower()
        if isinstance(error, OSError) and error.errno
        else type(error).__name__
    )
