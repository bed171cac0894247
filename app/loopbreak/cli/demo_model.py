"""The demo's scripted model. Like a real one, it loops until something new enters its context."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import re
import socket
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response, StreamingResponse

OPENING = "```python\ndef load(path):\n    with open(path) as file:\n"
STUCK = "        # Read the whole file, and then parse it.\n"
CONCLUSION = "        return json.load(file)\n```"
WRONG_COMMAND, RIGHT_COMMAND = "python manage.py test", "python -m pytest"
RESULTS = {
    WRONG_COMMAND: "python: can't open file 'manage.py': [Errno 2] No such file or directory",
    RIGHT_COMMAND: "12 passed in 0.41s",
}
ADVICE = f"There is no manage.py, so run {RIGHT_COMMAND}."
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
    # It reads past a plain note, as small models do.
    return iter(_call(RIGHT_COMMAND if ADVICE in last["content"] else WRONG_COMMAND))


class ScriptedModel:
    """Streams Chat Completions, one word for each token, and counts what it is asked for and sends."""

    def __init__(self) -> None:
        self.url = ""
        self.calls = 0
        self.tokens = 0
        self.last_messages: list[dict[str, Any]] = []
        """These were in the last request that was not for advice."""

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = FastAPI(openapi_url=None)
        app.post("/v1/chat/completions")(self._answer)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            # In its own thread the server leaves Ctrl-C to us.
            serving = asyncio.create_task(asyncio.to_thread(asyncio.run, server.serve([listener])))
            try:
                yield
            finally:
                server.should_exit = True
                await asyncio.wait([serving])

    async def _answer(self, body: dict[str, Any]) -> Response:
        self.calls += 1
        if not body.get("stream"):  # Only the proxy's request for advice is not streamed.
            self.tokens += len(_words(ADVICE))
            message = {"role": "assistant", "content": ADVICE}
            return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
        self.last_messages = body["messages"]
        return StreamingResponse(self._events(body), media_type="text/event-stream")

    async def _events(self, body: dict[str, Any]) -> AsyncIterator[str]:
        """Yields the reply's events. It is cancelled when the proxy hangs up on a loop."""
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion.chunk", "model": "scripted"}

        def event(delta: dict[str, Any], finish: str | None = None) -> str:
            chunk = head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            return f"data: {json.dumps(chunk)}\n\n"

        await asyncio.sleep(TURN_SECONDS)
        yield event({"role": "assistant"})
        deltas, finish = _reply(body), "stop"
        for delta in itertools.islice(deltas, body["max_tokens"]):
            yield event(delta)
            self.tokens += 1
            finish = "tool_calls" if "tool_calls" in delta else "stop"
            await asyncio.sleep(TOKEN_SECONDS)
        yield event({}, "length" if next(deltas, None) else finish)
        yield "data: [DONE]\n\n"
