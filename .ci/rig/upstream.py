"""A scripted, strict model server on loopback."""

import asyncio
import importlib
import json
import pkgutil
import threading
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from rig import formats
from rig.server_kinds import ServerKind

LOOP = "I should check the config again, then decide. " * 200


@dataclass
class Say:
    """A model reply, in whichever API and form the request asks for."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) or (name, arguments, id). Arguments are an object, or text as the model wrote it."""
    truncated: bool = False
    delta: int = 16
    """Characters in each event."""
    pause: float = 0
    """Seconds between events."""
    stop: str = ""
    """The server gives up on a loop: `silent` with no ending, with an `error`, or for `repetition`."""
    call_fields: dict = field(default_factory=dict)
    """More for each call, such as its `caller`."""
    phase: str = ""
    usage: dict = field(default_factory=dict)
    """These counts, in the API's own shape, replace the usual ones."""

    def tool_calls(self):
        """(id, name, argument text) of each call, with fresh ids where the script gives none."""
        return [
            (
                call[2] if len(call) > 2 else f"call_1a2b3c4{uuid.uuid4().hex[:17]}",
                call[0],
                call[1] if isinstance(call[1], str) else json.dumps(call[1]),
            )
            for call in self.calls
        ]

    def whole_calls(self):
        """The same with the arguments as an object, for APIs that send only complete calls."""
        return [(id, name, json.loads(arguments)) for id, name, arguments in self.tool_calls()]

    def split(self, text):
        return [text[start : start + self.delta] for start in range(0, len(text), self.delta)]


@dataclass
class Raw:
    """These very bytes. A number among the chunks is a pause in seconds."""

    chunks: list
    status: int = 200
    headers: list = field(default_factory=lambda: [("content-type", "text/event-stream")])
    reset: bool = False
    """Drop the connection in place of ending the body."""
    wait: float = 0
    """Seconds before the headers."""


def refusal(status, message="refused", headers=()):
    body = json.dumps({"type": "error", "error": {"message": message, "type": "invalid_request_error"}})
    return Raw([body.encode()], status, [("content-type", "application/json"), *headers])


@dataclass
class Asked:
    """One request as the upstream saw it."""

    method: str
    path: str
    """With the query, undecoded."""
    headers: object
    body: bytes
    problem: str | None = None
    """Why a strict upstream refused it."""
    finished: bool = False
    abandoned: bool = False
    """The connection closed before the reply was all sent."""

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_for_advice(self):
        return self.headers.get("x-loopbreak-purpose") == "advice"


def format_for(path):
    """Modules are tried by name, so `chat` comes before `completions`, whose path is the end of its own."""
    for module in pkgutil.iter_modules(formats.__path__):
        found = importlib.import_module(f"{formats.__name__}.{module.name}")
        if path.endswith(getattr(found, "PATH", ())):
            return found
    return None


def streams(format, asked):
    return format.streams(asked) if hasattr(format, "streams") else bool(asked.json.get("stream"))


def stream_type(format, asked):
    return format.stream_type(asked) if hasattr(format, "stream_type") else "text/event-stream"


class Upstream:
    """Plays a script: each request takes the next step, and the last step repeats.

    A step is a Say, a Raw, or a function from the Asked to one of those.
    """

    def __init__(self, *script, strict=True, ssl=None, host="127.0.0.1", port=0):
        self.asked = []
        self.advice, self.questions = refusal(400, "no advice"), []
        """A request for advice gets this step and is listed here, so that the script keeps its order."""
        self.strict = strict
        self.kind = ServerKind()
        self.memory = {}
        """For the formats: what a real server would remember, such as signatures and stored responses."""
        self._script = list(script) or [Say("Hello.")]
        self._ssl, self.host, self.port = ssl, host, port
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def play(self, *script):
        self._script = list(script)

    @property
    def url(self):
        return f"{'https' if self._ssl else 'http'}://{self.host}:{self.port}/v1"

    @property
    def problems(self):
        return [asked.problem for asked in (*self.asked, *self.questions) if asked.problem]

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._ssl, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        asked = Asked(request.method, request.raw_path, request.headers, await request.content.read())
        (self.questions if asked.is_for_advice else self.asked).append(asked)
        try:
            response = await self._send(request, self._answer(asked, format_for(request.path)))
        except (asyncio.CancelledError, ConnectionError):
            asked.abandoned = True
            raise asyncio.CancelledError from None
        asked.finished = True
        return response

    def _answer(self, asked, format):
        step, kind = self.advice if asked.is_for_advice else self._script[0], self.kind
        if asked.method == "DELETE" and kind.header:
            return Raw([], kind.stop_job(asked))
        if self.strict and format and not isinstance(step, Raw):
            self.memory["takes"] = kind.takes
            asked.problem = format.problem(asked, self.memory) or kind.problem(asked)
            if asked.problem:
                return self._refusal(asked, format)
        if len(self._script) > 1 and not asked.is_for_advice:
            self._script.pop(0)
        step = step(asked) if callable(step) else step
        if isinstance(step, Raw):
            return step
        if not streams(format, asked):
            body, status = format.whole(step, asked, self.memory), 500 if step.stop == "error" else 200
            return Raw([json.dumps(body).encode()], status, [("content-type", "application/json")])
        events = format.events(step, asked, self.memory)
        chunks = [each for event in events for each in (event, step.pause)] if step.pause else events
        return Raw(chunks, headers=[("content-type", stream_type(format, asked))])

    def _refusal(self, asked, format):
        if not self.kind.in_200:
            return refusal(400, asked.problem)
        error = json.dumps({"error": {"code": 400, "message": asked.problem}}).encode()
        if self.kind.in_200 == "json" or not streams(format, asked):
            return Raw([error], headers=[("content-type", "application/json")])
        return Raw([b": PROCESSING\n\n", b"data: %b\n\n" % error])

    async def _send(self, request, raw):
        await asyncio.sleep(raw.wait)
        response = web.StreamResponse(status=raw.status, headers=raw.headers)
        if self.kind.header:
            response.headers["server"] = self.kind.header
        await response.prepare(request)
        for chunk in raw.chunks:
            await (response.write(chunk) if isinstance(chunk, bytes) else asyncio.sleep(chunk))
        if raw.reset:
            request.transport.abort()
        return response
