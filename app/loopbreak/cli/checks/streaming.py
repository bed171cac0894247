"""Checks that a model's reply arrives as a stream that loopbreak can read, which costs a few tokens."""

from __future__ import annotations

import asyncio
import time

from loopbreak.cli.checks.finding import Finding, failed, noted, passed
from loopbreak.cli.checks.probe import Answer, Probe, answer_of
from loopbreak.cli.checks.upstream import refused_key
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Request
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.framer import SseFramer
from loopbreak.dialects.servers import recognise
from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.upstream import UpstreamResponse

_PROMPT = "Count from 1 to 12, with commas."
_TOKENS = 32
_SECONDS = 180
"""A local server may have to load the model first."""
_MOST_BYTES = 1 << 17
"""This ends the check where a server ignores the token limit."""
_HELD_SECONDS, _AT_ONCE_SECONDS, _SEVERAL = 0.5, 0.01, 4
_HELD = failed(
    "streaming",
    "the reply's pieces arrive all at once, so a loop can be cut only after the model has ended it",
    "Turn off buffering in any gateway before the server, as with `proxy_buffering off` in nginx.",
)


async def check_streaming(probe: Probe, model: str) -> Finding:
    if not model:
        return noted("streaming", "not checked, since that spends tokens", "To check it, add --model NAME.")
    try:
        async with asyncio.timeout(_SECONDS):
            found = await _ask(probe, model, {})
            # OpenAI's reasoning models refuse the usual name of the token limit.
            limit: Json = {"max_completion_tokens": _TOKENS} if "max_completion_tokens" in found.text else {}
            # A first reply may have waited for the model to load.
            return await _ask(probe, model, limit) if limit or found is _HELD else found
    except TimeoutError:
        problem = f"the reply took over {_SECONDS} seconds"
    except ProxyError as error:
        problem = error.reason.removesuffix(".")
    return failed("streaming", problem, "Read the server's log, and the timeouts of any gateway before it.")


async def _ask(probe: Probe, model: str, limit: Json) -> Finding:
    """Raises ProxyError."""
    dialect = probe.dialect
    address = dialect.address(dialect.prefix + dialect.path, model, streams=True)
    body = dialect.question(model, _PROMPT) | limit
    request = dialect.request(wire.dumps(body), MessageCache(0), address)
    body |= request.short_reply(_TOKENS, None) | ({} if dialect.name == "gemini" else {"stream": True})
    began = time.monotonic()
    async with probe.open("POST", address, wire.dumps(body)) as response:
        if response.status != 200:
            return _refused(probe, model, await answer_of(response))
        return await _read(response, request, began)


def _refused(probe: Probe, model: str, answer: Answer) -> Finding:
    if answer.status in (401, 403):
        return refused_key(probe, answer)
    fix = f"Check that the server has the model {model}, and can stream it."
    if answer.status in (404, 405):
        fix += " Its base URL most often ends in /v1. If it speaks another API, name that with --api."
    return failed("streaming", f"asked for a reply, it answers {answer.in_words}", fix)


async def _read(response: UpstreamResponse, request: Request, began: float) -> Finding:
    """Reads the stream as the proxy would. Raises ProxyError."""
    framer, reader, body = SseFramer(), request.reader(), b""
    arrivals: list[float] = []
    has_ended = False
    while len(body) < _MOST_BYTES and (chunk := await response.read()):
        body += chunk
        for event in map(reader.read, framer.feed(chunk)):
            if event.failed:
                words = Answer(200, [], wire.payload(event.raw)).in_words
                return failed("streaming", f"the stream holds an error: {words}", "Read the server's log.")
            arrivals += [time.monotonic()] if event.pieces else []
            has_ended |= event.ending
    has_ended = has_ended or reader.ends_with_body() or (bool(arrivals) and len(body) >= _MOST_BYTES)
    if not has_ended and arrivals:
        fix = "Read the server's log, and the timeouts of any gateway before it."
        return failed("streaming", "the stream stops before the reply's end", fix)
    if not has_ended:
        what = "one whole reply" if wire.is_object(body.decode(errors="replace")) else "something else"
        fix = (
            "Turn on streaming in the server, and in any gateway before it. Until then no loop is cut early."
        )
        return failed("streaming", f"asked for a stream of events, it sends {what}", fix)
    is_at_once = len(arrivals) >= _SEVERAL and arrivals[-1] - arrivals[0] < _AT_ONCE_SECONDS
    if is_at_once and arrivals[0] - began > _HELD_SECONDS:
        return _HELD
    source = f" from {server.name}" if (server := recognise(body)) else ""
    return passed("streaming", f"a reply{source} came as a stream that loopbreak can read")
