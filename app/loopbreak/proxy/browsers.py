"""Keeps web pages from using a model through us, and lets the pages that may do so read our errors.

A page can send a request to any address, and names itself in `Origin`. It can also point its own name at our
address, which only `Host` shows. Since we replace `Host`, an upstream's check of it would see nothing.
"""

from __future__ import annotations

import functools
import ipaddress
import socket
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from loopbreak.events.payload import printable
from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.downstream import Downstream
from loopbreak.settings.model import Settings

_PRIVATE_ENDINGS = (".local", ".internal")
"""Nobody can register a name under these."""
_DESKTOP_SCHEMES = ("app", "file", "tauri", "vscode-webview", "vscode-file")


class BrowserGuard:
    def __init__(self, settings: Settings) -> None:
        self._allowed = [each.lower().rstrip("/") for each in settings.allowed_hosts]
        # Under TLS, a browser refuses our certificate for a page's own name.
        on_loopback = is_loopback(settings.host.lower()) and settings.host not in ("0.0.0.0", "::")
        self._checks_host = bool(self._allowed) or (on_loopback and not settings.tls_cert)
        self._own_name = socket.gethostname().lower()
        self._takes_host = functools.lru_cache(maxsize=16)(self._is_our_name)

    def admit(self, client: Downstream, *, relayed: bool) -> None:
        """Raises ProxyError, or else notes which page may read the errors that we answer with."""
        host, origin = client.header(b"host"), client.header(b"origin")
        if self._checks_host and not self._takes_host(host[:300]):
            raise _forbidden("host", host)
        if origin and not self._is_allowed_page(origin.lower(), client, relayed):
            raise _forbidden("origin", origin)
        client.page = origin

    def _is_our_name(self, host: str) -> bool:
        name = _name_in("//" + host)
        try:
            local = not ipaddress.ip_address(name).is_global
        except ValueError:
            # A name with no dot is a container's, or the one that nginx gives its upstream.
            local = is_loopback(name) or name.endswith(_PRIVATE_ENDINGS) or "." not in name
        return local or name == self._own_name or self._lists(name, host.lower())

    def _is_allowed_page(self, origin: str, client: Downstream, relayed: bool) -> bool:
        name, host = _name_in(origin), client.header(b"host").lower()
        scheme, _, address = origin.partition("://")
        # A gateway may change `Host`, or drop its port.
        own = client.header(b"sec-fetch-site") == "same-origin" or host in (name, address)
        if own and relayed and scheme == "http":
            # With no certificate to check, any page can have pointed its name at us.
            own = self._is_our_name(address)
        local = is_loopback(name) or scheme in _DESKTOP_SCHEMES
        return own or local or self._lists(name, origin, address)

    def _lists(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._allowed for name in names)


def _name_in(url: str) -> str:
    """What cannot be parsed gets a name that is not local."""
    try:
        return (urlsplit(url).hostname or "").removesuffix(".") if "@" not in url else ".invalid"
    except ValueError:
        return ".invalid"


def is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _forbidden(header: str, value: str) -> ProxyError:
    problem = f"the {header} '{printable(value, 100)}' is not local. If it is yours, add it to allowed_hosts"
    return ProxyError(403, f"forbidden_{header}", f"loopbreak: {problem}.")
