"""A scripted model, and a caller for it, for the benchmarks of scale, limits and endurance."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
from aiohttp import web
from load import event

Script = Callable[[int], AsyncIterator[bytes]]
"""From the number of the attempt to the body's chunks."""
END = event({}, "stop") + b"data: [DONE]\n\n"
HELLO = [{"role": "user", "content": "Hello."}]


def call_event(arguments: str, id: str = "") -> bytes:
    opening = {"id": id, "type": "function"} if id else {}
    function = {"name": "run", "arguments": arguments} if id else {"arguments": arguments}
    delta: Any = {"tool_calls": [{"index": 0, **opening, "function": function}]}
    return event(delta)


def body_of(messages: list[Any]) -> bytes:
    return json.dumps({"model": "m", "stream": True, "messages": messages}).encode()


def fixed(*chunks: bytes) -> Script:
    async def script(attempt: int) -> AsyncIterator[bytes]:
        for chunk in chunks:
            yield chunk

    return script


class Traffic:
    """Both ends. A script is found by the request's path, which every relay passes on."""

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._scripts: dict[str, tuple[Script, list[int]]] = {}

    @contextlib.asynccontextmanager
    async def ask(
        self, url: str, body: Any, script: Script, **headers: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        name = uuid.uuid4().hex
        self._scripts[name] = script, [0]
        try:
            async with self._http.post(
                f"{url}/{name}/chat/completions", data=body, headers=headers
            ) as response:
                yield response
        finally:
            del self._scripts[name]

    async def model(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with contextlib.suppress(ConnectionError, KeyError):
            script, attempts = self._scripts[request.path.split("/")[2]]
            attempts[0] += 1
            async for _ in request.content.iter_any():
                pass
            response.headers["x-request-size"] = str(request.content.total_bytes)
            await response.prepare(request)
            async for chunk in script(attempts[0]):
                await response.write(chunk)
        return response


@contextlib.asynccontextmanager
async def traffic(port: int) -> AsyncIterator[Traffic]:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=300)) as http:
        both = Traffic(http)
        runner = web.ServerRunner(
            web.Server(both.model, access_log=None, auto_decompress=False), shutdown_timeout=0.1
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
        try:
            yield both
        finally:
            await runner.cleanup()
