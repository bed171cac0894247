"""Gives each connection one of uvicorn's two HTTP parsers: httptools while that is safe, and else h11.

httptools costs much less for each event. But on it uvicorn drops the body of a request that offers HTTP/2,
as Java's client does, sends chunks to HTTP/1.0, and has no limit on a head. So it gets only the plainest
requests, and a connection that brings any other goes to h11 for good.
"""

from __future__ import annotations

import asyncio
import re
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loopbreak.proxy.waiting_connections import BoundedConnection, WaitingConnections
from loopbreak.settings.model import Settings

HEAD_BYTES = 1 << 20
_PLAIN_HEAD = re.compile(
    rb"POST /[\w/.:?&=%~-]{0,2000} HTTP/1\.1\r\n(?:(?!(?i:upgrade):)[\w-]++:[ -~]*+\r\n)*+\r\n"
)


class Protocols:
    """Makes each connection's protocol, for uvicorn."""

    def __init__(self, settings: Settings) -> None:
        self._waiting = WaitingConnections(settings)

    def __call__(self, **arguments: Any) -> asyncio.Protocol:
        return _OnHttptools(self._waiting, arguments)


class _OnH11(BoundedConnection, H11Protocol):
    def is_in_body(self) -> bool:
        return self.conn.their_state is h11.SEND_BODY


class _OnHttptools(BoundedConnection, HttpToolsProtocol):
    _part = ""
    """The parser is in the `head` or the `body` of a request, or else between two."""
    _outside_body = 0
    """This many bytes have come since a head was complete or a body went on."""

    def is_in_body(self) -> bool:
        return self._part == "body"

    def data_received(self, data: bytes) -> None:
        is_idle = not self._part and (self.cycle is None or self.cycle.response_complete)
        if is_idle and not _PLAIN_HEAD.match(data):
            return self._change_to_h11(data)
        # The head of a pipelined request, or a body's trailers, could otherwise grow without end.
        if self._outside_body > HEAD_BYTES:
            return self.transport.close()
        self._outside_body += len(data)
        return super().data_received(data)

    def on_message_begin(self) -> None:
        self._part = "head"
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._part, self._outside_body = "body", 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._part = ""
        super().on_message_complete()

    def _change_to_h11(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        self.connections.discard(self)
        self.stop_waiting()
        other = _OnH11(self.waiting, self.arguments)
        other.connection_made(self.transport)
        self.transport.set_protocol(other)
        if self.flow.write_paused:
            other.pause_writing()
        other.data_received(data)
