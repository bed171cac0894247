"""The demo's scripted model. Like a real one, it loops until something new enters its context."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

from aiohttp import web

OPENING = "```python\ndef load(path):\n    with open(path) as file:\n"
STUCK = "        # Read the whole file, and then parse it.\n"
CONCLUSION = "        return json.load(file)\n```"
WRONG_COMMAND, RIGHT_COMMAND = "python manage.py test", "python -m pytest"
RESULTS = {
    WRONG_COMMAND: "python: can't open file 'manage.py': [Errno 2] No such file or directory",
    RIGHT_COMMAND: "12 passed in 0.41s",
}
REPORT = "All 12 tests pass."
TOKEN_SECONDS = 0.001
TURN_SECONDS = 0.04


def _words(text: str) -> list[dict[str, Any]]:
    return [{"content": word} for word in re.findall(r"\s*\S+\n?", text)]


def _call(command: str) -> list[dict[str, Any]]:
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return [{"tool_calls": [call]}]


def _reply(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    messages = request["messages"]
    last = messages[-1]
    if not request.get("tools"):
        if len(messages) > 1:
            return iter(_words(CONCLUSION))
        return itertools.chain(_words(OPENING), itertools.cycle(_words(STUCK)))
    if last["content"].startswith(RESULTS[RIGHT_COMMAND]):
        return iter(_words(REPORT))
    # It reads past a note that follows the usual error. Only a different result changes its mind.
    refused = last["role"] == "tool" and not last["content"].startswith(RESULTS[WRONG_COMMAND])
    return iter(_call(RIGHT_COMMAND if refused else WRONG_COMMAND))


class ScriptedModel:
    """Streams Chat Completions, one word for each token, and counts what it is asked for and sends."""

    def __init__(self) -> None:
        self.url = ""
        self.calls = 0
        self.tokens = 0
        self.last_message = ""

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        body = await request.json()
        self.calls += 1
        self.last_message = body["messages"][-1]["content"]
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion.chunk", "model": "scripted"}
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})

        async def send(delta: dict[str, Any], finish: str | None = None) -> None:
            chunk = head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        with contextlib.suppress(ConnectionError):  # The proxy hangs up on a loop.
            await response.prepare(request)
            await asyncio.sleep(TURN_SECONDS)
            await send({"role": "assistant"})
            deltas, finish = _reply(body), "stop"
            for delta in itertools.islice(deltas, body["max_tokens"]):
                await send(delta)
                self.tokens += 1
                finish = "tool_calls" if "tool_calls" in delta else "stop"
                await asyncio.sleep(TOKEN_SECONDS)
            await send({}, "length" if next(deltas, None) else finish)
            await response.write(b"data: [DONE]\n\n")
        return response
