"""How calls to other hosts leave this machine: through which HTTP proxy, and trusting which certificates."""

from __future__ import annotations

import ssl
import urllib.request
from pathlib import Path

import httpx

from loopbreak_detectors import ConfigError


def host_and_port(url: httpx.URL) -> str:
    return f"{url.host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """Returns the proxy that `HTTP_PROXY` or `HTTPS_PROXY` names for a URL, unless `NO_PROXY` exempts it."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme)
    bypass = urllib.request.proxy_bypass_environment(host_and_port(url), proxies)  # type: ignore[attr-defined]
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy and not bypass else None


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Returns a context that trusts the system's authorities and those in the file. Raises ConfigError."""
    context = ssl.create_default_context()
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise ConfigError(f"ca_file: {ca_file} holds no PEM certificate ({error})") from None
    return context
