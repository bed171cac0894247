"""Stands in front of llama-server, counts the tokens of every attempt, and generates equal requests once.

It always asks for a stream, so that a streamed and an unstreamed request share one recording.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

Json = dict[str, Any]
ROUTE = "/v1/chat/completions"
PACE = 0.01
"""Seconds for each replayed chunk. A faster replay would run ahead of the proxy, and overcharge it."""
OWN_HEADERS = {"connection", "content-length", "content-type", "keep-alive", "transfer-encoding"}


def text_of(chunks: list[Json]) -> str:
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def prefill_of(request: Json) -> str:
    last = request["messages"][-1]
    return str(last["content"]) if last["role"] == "assistant" else ""


def digest(request: Json) -> str:
    """The same for a streamed request as for an unstreamed one, and for 0 as for 0.0."""
    kept = json.dumps({name: value for name, value in request.items() if not name.startswith("stream")})
    return hashlib.sha256(json.dumps(json.loads(kept, parse_int=float), sort_keys=True).encode()).hexdigest()


@dataclass
class Recording:
    request: Json
    headers: dict[str, str] = field(default_factory=dict)
    chunks: list[Json] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """How many had been generated at each chunk."""

    @property
    def whole(self) -> bool:
        return bool(self.chunks) and "usage" in self.chunks[-1]

    def unstreamed(self) -> Json:
        """As llama-server builds it, which puts a prefill in front."""
        message = {"role": "assistant", "content": prefill_of(self.request) + text_of(self.chunks)}
        choice = {"finish_reason": self.chunks[-2]["choices"][0]["finish_reason"], "index": 0}
        return self.chunks[-1] | {"choices": [choice | {"message": message}], "object": "chat.completion"}


@dataclass
class Attempt:
    request: Json
    tokens: int = 0
    """Generated until it ended, or until the proxy hung up."""


class CountingRelay:
    def __init__(self, origin: str, session: aiohttp.ClientSession, cache: Path) -> None:
        self.attempts: list[Attempt] = []
        self.errors: list[Exception] = []
        """A proxy may hide a failed attempt from its client, and the figures would be wrong."""
        self._origin, self._session, self._cache, self._seed = origin, session, cache, 0
        self._locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def begin(self, seed: int) -> None:
        self.attempts, self._seed = [], seed

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[int]:
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path != ROUTE:
            return web.Response(status=404)
        attempt = Attempt(await request.json())
        seeded = self._seeded(attempt.request)
        self.attempts.append(attempt)
        path = self._cache / f"{digest(seeded)}.json"
        async with self._locks[path]:
            recording = Recording(**json.loads(path.read_text())) if path.exists() else Recording(seeded)
            known = len(recording.chunks)
            try:
                async with contextlib.aclosing(self._chunks(recording, attempt)) as chunks:
                    if attempt.request.get("stream"):
                        return await _stream(request, attempt, recording, chunks)
                    async for _ in chunks:
                        pass
                    return web.json_response(recording.unstreamed(), headers=recording.headers)
            except Exception as error:
                self.errors.append(error)
                raise
            finally:
                if len(recording.chunks) > known:
                    path.with_suffix(".new").write_text(json.dumps(vars(recording)))
                    path.with_suffix(".new").replace(path)

    def _seeded(self, request: Json) -> Json:
        """A seed from the client would make a second retry repeat the first, so each gets its own here."""
        if request.get("temperature") == 0:
            return request
        earlier = sum(attempt.request["messages"] == request["messages"] for attempt in self.attempts)
        return request | {"seed": zlib.crc32(json.dumps([self._seed, earlier, request["messages"]]).encode())}

    async def _chunks(self, recording: Recording, attempt: Attempt) -> AsyncGenerator[Json]:
        for chunk, tokens in zip(recording.chunks, recording.tokens, strict=True):
            attempt.tokens = tokens
            yield chunk
            if attempt.request.get("stream"):
                await asyncio.sleep(PACE)
        if recording.whole:
            return
        # An earlier proxy hung up here. The server writes the same again, and only the rest is passed on.
        replayed = recording.chunks[::-1]
        counted = {"stream": True, "stream_options": {"include_usage": True}, "timings_per_token": True}
        async with self._session.post(self._origin + ROUTE, json=recording.request | counted) as answer:
            answer.raise_for_status()
            recording.headers = {k: v for k, v in answer.headers.items() if k.lower() not in OWN_HEADERS}
            async for line in answer.content:
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line[6:])
                if "error" in chunk:
                    raise RuntimeError(f"llama-server failed: {chunk['error']}")
                if replayed:
                    if replayed.pop()["choices"] != chunk["choices"]:
                        raise RuntimeError("the cache comes from a server that writes other text")
                    continue
                if timings := chunk.get("timings") if "usage" in chunk else chunk.pop("timings", None):
                    attempt.tokens = timings["predicted_n"]
                recording.chunks.append(chunk | {"id": (recording.chunks or [chunk])[0]["id"]})
                recording.tokens.append(attempt.tokens)
                yield recording.chunks[-1]


async def _stream(
    request: web.BaseRequest, attempt: Attempt, recording: Recording, chunks: AsyncIterator[Json]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    wants_usage = (attempt.request.get("stream_options") or {}).get("include_usage")
    with contextlib.suppress(ConnectionResetError):  # The proxy cut this attempt.
        async for chunk in chunks:
            if not response.prepared:
                response.headers.update(recording.headers)
                await response.prepare(request)
            if not wants_usage:
                # llama-server then has no chunk for the usage, and puts its timings on the ending.
                if "usage" in chunk:
                    chunk = recording.chunks[-2] | {"timings": chunk["timings"]}
                elif chunk["choices"][0]["finish_reason"]:
                    continue
            await response.write(f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
    return response
