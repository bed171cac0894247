"""Stands in front of llama-server, keeps each reply by its request, and lists the calls of each task."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import httpx
from aiohttp import web

from benchmarks.agents.agent import Json
from benchmarks.recovery.relay import ROUTE, digest


@dataclass(frozen=True)
class ModelCall:
    request: Json
    reply: Json
    purpose: str

    @property
    def tokens(self) -> int:
        return int(self.reply["usage"]["total_tokens"]) if "usage" in self.reply else 0


class CachedModel:
    """A task is known by its API key, which the proxy passes on with its own questions too."""

    def __init__(self, client: httpx.AsyncClient, cache: Path) -> None:
        self.calls: dict[str, list[ModelCall]] = defaultdict(list)
        self.errors: list[Exception] = []
        """A proxy may hide a failed call from its client, and the figures would be wrong."""
        self._client, self._cache = client, cache

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path != ROUTE:
            return web.Response(status=404)
        body = await request.json()
        try:
            reply = await self._reply(body)
        except Exception as error:
            self.errors.append(error)
            raise
        purpose = request.headers.get("x-loopbreak-purpose", "")
        self.calls[request.headers["authorization"].split()[-1]].append(ModelCall(body, reply, purpose))
        return web.json_response(
            reply, status=500 if "error" in reply else 200, headers={"Server": "llama.cpp"}
        )

    async def _reply(self, request: Json) -> Json:
        key = digest(request | {"messages": [_without_ids(message) for message in request["messages"]]})
        if not (path := self._cache / f"{key}.json").exists():
            # The proxy streams its retries, and also takes a whole reply for one.
            whole = {name: value for name, value in request.items() if not name.startswith("stream")}
            response = await self._client.post(ROUTE, json=whole | {"seed": zlib.crc32(key.encode())})
            # The server answers 500 if it cannot parse what the model wrote, and would do so each time.
            is_reply = response.status_code == 500 and "Failed to parse" in response.text
            path.write_bytes((response if is_reply else response.raise_for_status()).content)
        return dict(json.loads(path.read_bytes()))


def _without_ids(message: Json) -> Json:
    """The ids of calls are random, and are no part of the prompt."""
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return message | {"tool_call_id": "", "tool_calls": calls}
