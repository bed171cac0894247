"""A Gemini URL, which has the model and the choice to stream."""

from __future__ import annotations

from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

WHOLE, STREAM = ":generateContent", ":streamGenerateContent"
_SSE = "alt=sse"


@dataclass(frozen=True, slots=True)
class Address:
    """The path and query of a Gemini request, in parts."""

    folder: str
    name: str
    method: str
    query: tuple[str, ...]

    @staticmethod
    def of(path_and_query: str) -> Address:
        path, _, query = path_and_query.partition("?")
        head, colon, method = path.rpartition(":")
        folder, _, name = head.rpartition("/")
        return Address(folder, name, colon + method, tuple(query.split("&")) if query else ())

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}{self.method}" + ("?" + "&".join(self.query) if self.query else "")

    @property
    def model(self) -> str:
        return unquote(self.name)

    @property
    def streams(self) -> bool:
        return self.method.startswith(STREAM)

    @property
    def sse(self) -> bool:
        """Tells whether a stream is asked for as SSE, and not as one JSON array."""
        return any(unquote(each).removeprefix("$") == _SSE for each in self.query)

    def with_model(self, model: str) -> Address:
        return replace(self, name=quote(model.removeprefix("models/"), safe="@"))

    def asking(self, *, streams: bool, sse: bool) -> Address:
        others = (each for each in self.query if not unquote(each).removeprefix("$").startswith("alt="))
        query = (*others, _SSE) if streams and sse else tuple(others)
        return replace(self, method=STREAM if streams else WHOLE, query=query)
