"""Which headers cross, in each direction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from loopbreak.exchange.errors import Headers
from loopbreak.exchange.errors import without as without

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"expect", b"content-length"}
_PORTABLE = frozenset(
    {b"accept", b"content-type", b"user-agent", b"anthropic-version", b"anthropic-beta", b"traceparent"}
)


def _named_in_connection(headers: Iterable[tuple[bytes, bytes]]) -> set[bytes]:
    return {
        word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")
    }


def outgoing(headers: Headers) -> Headers:
    dropped = _NOT_FORWARDED | _named_in_connection(headers)
    return [pair for pair in headers if pair[0] not in dropped and not pair[0].startswith(b"x-loopbreak-")]


def portable(headers: Headers) -> Headers:
    """For an upstream that the caller did not address. Any other header might be a credential."""
    return [pair for pair in headers if pair[0] in _PORTABLE]


def incoming(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers = [(name.lower(), value) for name, value in raw]
    dropped = _HOP_BY_HOP | _named_in_connection(headers)
    return [pair for pair in headers if pair[0] not in dropped]


def key_header(name: bytes, key: str) -> tuple[bytes, bytes]:
    return name, (f"Bearer {key}" if name == b"authorization" else key).encode()


def with_list_items(headers: Headers, items: Mapping[str, str]) -> Headers:
    """Add to headers whose values are comma-separated lists."""
    for name, item in items.items():
        key = name.lower().encode()
        values = [value for each, value in headers if each == key]
        headers = [*without(headers, key), (key, b",".join([*values, item.encode()]))]
    return headers
