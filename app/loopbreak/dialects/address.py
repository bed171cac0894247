"""The addresses that hold a request's model: Google's, which also say whether to stream, and Azure's."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

_SSE = "alt=sse"
_COLON = re.compile(":|%3a", re.IGNORECASE)
_DEPLOYMENT = re.compile(r"\A[^?]*/deployments/([^/?]+)(?=(?:/chat)?/completions)")


@dataclass(frozen=True, slots=True)
class GoogleAddress:
    """The path and query of a request to the Gemini API or to Vertex AI, in parts."""

    folder: str
    name: str
    method: str
    query: tuple[str, ...]

    @staticmethod
    def of(path_and_query: str) -> GoogleAddress:
        path, _, query = path_and_query.partition("?")
        folder, _, last = path.rstrip("/").rpartition("/")
        *name, method = _COLON.split(last)
        return GoogleAddress(folder, ":".join(name), ":" + method, tuple(query.split("&")) if query else ())

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}{self.method}" + ("?" + "&".join(self.query) if self.query else "")

    @property
    def model(self) -> str:
        return unquote(self.name)

    @property
    def streams(self) -> bool:
        return self.method.startswith(":stream")

    @property
    def sse(self) -> bool:
        """Tells whether a stream is asked for as SSE, and not as one JSON array."""
        return any(unquote(each).removeprefix("$") == _SSE for each in self.query)

    def asking(self, model: str, method: str, *, sse: bool = False) -> str:
        """Returns the address of this method of this model, or of the same model if that is empty."""
        name = quote(model.removeprefix("models/"), safe="@") or self.name
        others = [each for each in self.query if not unquote(each).removeprefix("$").startswith("alt=")]
        return str(replace(self, name=name, method=method, query=(*others, *[_SSE] * sse)))


def deployment(address: str) -> str:
    """Returns the Azure deployment that an address names, if any."""
    found = _DEPLOYMENT.search(address)
    return unquote(found[1]) if found else ""


def at_deployment(address: str, name: str) -> str:
    """Returns the address with this Azure deployment in place of its own, if it has one."""
    found = _DEPLOYMENT.search(address)
    return address[: found.start(1)] + quote(name, safe="") + address[found.end(1) :] if found else address
