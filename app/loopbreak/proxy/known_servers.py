"""Remembers which server each model is on, since some show it only at the end of a reply."""

from __future__ import annotations

from loopbreak.dialects.servers import UNKNOWN, ModelServer
from loopbreak.events.record import RequestInfo

_MOST = 1000


class KnownServers:
    """Each tenant has its own, as a reply may echo what its caller sent."""

    def __init__(self) -> None:
        self._servers: dict[tuple[str, str, str], ModelServer] = {}

    def get(self, info: RequestInfo) -> ModelServer:
        return self._servers.get(_key(info), UNKNOWN)

    def put(self, info: RequestInfo, server: ModelServer) -> None:
        self._servers[_key(info)] = server
        if len(self._servers) > _MOST:
            del self._servers[next(iter(self._servers))]


def _key(info: RequestInfo) -> tuple[str, str, str]:
    return info.tenant, info.upstream, info.model[:100]
