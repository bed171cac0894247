"""Made-up Chat Completions traffic, a scripted model, and a caller for it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import random
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
from aiohttp import web

Script = Callable[[int], AsyncIterator[bytes]]
"""From the number of the attempt to the body's chunks."""
HELLO = [{"role": "user", "content": "Hello."}]
_letters = random.Random(0)
WORDS = ["".join(_letters.choices("etaoinshrdlucm", k=_letters.randint(2, 7))) for _ in range(3000)]


def prose(rng: random.Random, words: int) -> list[str]:
    """Tokens of text that never repeats, with sentence and paragraph ends."""
    ends = ("", ".", ".\n\n")
    return [" " + rng.choice(WORDS) + rng.choices(ends, (60, 4, 1))[0] for _ in range(words)]


def history(seed: int, turns: int) -> list[dict[str, Any]]:
    """A healthy agent conversation of about 2 KB a turn."""
    rng = random.Random(seed)
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Task {seed}"}]
    for turn in range(turns):
        name = ("read_file", "edit_file", "bash")[turn % 3]
        arguments = {"command": f"pytest t{turn}"} if name == "bash" else {"path": f"f{turn}.py"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{turn}", "type": "function", "function": function}
        said, result = "".join(prose(rng, 40)), "".join(prose(rng, 300))
        messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{turn}", "content": result})
    return messages


def event(delta: dict[str, Any], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return b"data: " + json.dumps(chunk | {"choices": [choice]}).encode() + b"\n\n"


END = event({}, "stop") + b"data: [DONE]\n\n"


def call_event(arguments: str, id: str = "") -> bytes:
    opening = {"id": id, "type": "function"} if id else {}
    function = {"name": "run", "arguments": arguments} if id else {"arguments": arguments}
    return event({"tool_calls": [{"index": 0, **opening, "function": function}]})


def body_of(messages: list[Any]) -> bytes:
    return json.dumps({"model": "m", "stream": True, "messages": messages}).encode()


def fixed(*chunks: bytes) -> Script:
    async def script(attempt: int) -> AsyncIterator[bytes]:
        for chunk in chunks:
            yield chunk

    return script


YES = fixed(event({"content": "Yes."}), END)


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
async def serving(
    model: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], port: int
) -> AsyncIterator[None]:
    """Has `model` answer every request to this loopback port."""
    server = web.Server(model, access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    try:
        yield
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def traffic(port: int) -> AsyncIterator[Traffic]:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=300)) as http:
        both = Traffic(http)
        async with serving(both.model, port):
            yield both


async def timed_stream(both: Traffic, url: str, rate: float, seconds: float, delays: list[float]) -> None:
    """Adds the delay of each event, from the model to the caller, to `delays`. A lost byte is an error."""
    tokens, sent = prose(random.Random(), int(rate * seconds)), []

    async def paced(attempt: int) -> AsyncIterator[bytes]:
        for token in tokens:
            await asyncio.sleep(1 / rate)
            sent.append((time.perf_counter(), event({"content": token})))
            yield sent[-1][1]
        yield END

    received, count = b"", 0
    async with both.ask(url, body_of(HELLO), paced) as response:
        async for chunk in response.content.iter_any():
            now, complete = time.perf_counter(), chunk.count(b"\n\n")
            delays += [now - at for at, _ in sent[count : count + complete]]
            received, count = received + chunk, count + complete
    if received != b"".join(frame for _, frame in sent) + END or len(sent) != len(tokens):
        raise SystemExit(f"a stream through {url} did not arrive as it was sent")
