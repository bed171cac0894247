"""CPU for each request in every API, streamed and whole, small and ten times as large, beside a plain relay.

    python -m benchmarks.apis [--api NAME...] [--form streamed] [--size large] [--rounds 3] [--seconds 0.6]

A request is an agent's history, of which the proxy has seen all but the last turn. A reply has reasoning,
text and a call, and a stream brings them a token at a time. The relays take each case in turn, in every
round. CPU is the relay's own process time, and the figures are medians over the rounds. Linux only.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import ctypes
import itertools
import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import aiohttp

from benchmarks.support.relays import running
from benchmarks.support.traffic import prose
from rig.formats import chat, completions, gemini, messages, ollama, responses
from rig.process import ServerProcess
from rig.upstream import Asked, Raw, Say, Upstream, stream_type, streams

Json = dict[str, Any]
RELAYS = ("loopbreak", "plain relay")
SIZES = {"small": (20, 40), "large": (200, 400)}
"""Turns of about 2 KB in the history, and tokens in the reply."""
FORMS = ("streamed", "whole")
CALLERS = 8
PAUSE = 0.002
"""Seconds between a stream's events. Without it they would arrive in a few reads, as no model's do."""
TASK = "Fix the build."
HEADERS = {"content-type": "application/json", "authorization": "Bearer test"}


class Turn(NamedTuple):
    """What the model said and called, and the call's result."""

    said: str
    id: str
    tool: str
    arguments: Json
    result: str


def turn(number: int) -> Turn:
    rng, tool = random.Random(number), ("read_file", "edit_file", "bash")[number % 3]
    arguments = {"command": f"pytest t{number}"} if tool == "bash" else {"path": f"f{number}.py"}
    return Turn("".join(prose(rng, 40)), f"call_{number}", tool, arguments, "".join(prose(rng, 300)))


def chat_body(turns: list[Turn]) -> Json:
    items: list[Json] = [{"role": "user", "content": TASK}]
    for said, id, tool, arguments, result in turns:
        call = {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        items.append({"role": "assistant", "content": said, "tool_calls": [call]})
        items.append({"role": "tool", "tool_call_id": id, "content": result})
    return {"messages": items}


def completions_body(turns: list[Turn]) -> Json:
    return {"prompt": "\n".join([TASK, *(f"{each.said}\n{each.result}" for each in turns)])}


def messages_body(turns: list[Turn]) -> Json:
    items: list[Json] = [{"role": "user", "content": TASK}]
    for said, id, tool, arguments, result in turns:
        call = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": id, "content": result}
        items.append({"role": "assistant", "content": [{"type": "text", "text": said}, call]})
        items.append({"role": "user", "content": [answer]})
    return {"max_tokens": 4096, "messages": items}


def responses_body(turns: list[Turn]) -> Json:
    items: list[Json] = [{"role": "user", "content": TASK}]
    for said, id, tool, arguments, result in turns:
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
        )
        items.append(
            {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(arguments)}
        )
        items.append({"type": "function_call_output", "call_id": id, "output": result})
    return {"store": False, "input": items}


def gemini_body(turns: list[Turn]) -> Json:
    items: list[Json] = [{"role": "user", "parts": [{"text": TASK}]}]
    for said, _, tool, arguments, result in turns:
        call = {"functionCall": {"name": tool, "args": arguments}}
        answer = {"functionResponse": {"name": tool, "response": {"output": result}}}
        items += [{"role": "model", "parts": [{"text": said}, call]}, {"role": "user", "parts": [answer]}]
    return {"contents": items}


def ollama_body(turns: list[Turn]) -> Json:
    items: list[Json] = [{"role": "user", "content": TASK}]
    for said, _, tool, arguments, result in turns:
        call = {"function": {"name": tool, "arguments": arguments}}
        items.append({"role": "assistant", "content": said, "tool_calls": [call]})
        items.append({"role": "tool", "tool_name": tool, "content": result})
    return {"messages": items}


APIS: dict[str, tuple[ModuleType, str, Callable[[list[Turn]], Json]]] = {
    "chat": (chat, "/v1/chat/completions", chat_body),
    "completions": (completions, "/v1/completions", completions_body),
    "messages": (messages, "/v1/messages", messages_body),
    "responses": (responses, "/v1/responses", responses_body),
    "gemini": (gemini, "/v1beta/models/m:", gemini_body),
    "ollama": (ollama, "/api/chat", ollama_body),
}


class Case:
    """One row of the table: its requests, and the model's reply to them."""

    _last_turns = itertools.count(10_000)

    def __init__(self, api: str, form: str, size: str) -> None:
        self.names, self._streamed = (api, form, size), form == "streamed"
        self._format, self.path, self._body = APIS[api]
        if self._format is gemini:
            self.path += "streamGenerateContent?alt=sse" if self._streamed else "generateContent"
        turns, tokens = SIZES[size]
        self._history = [turn(number) for number in range(turns - 1)]
        text = "".join(prose(random.Random(-1), tokens))[: 4 * tokens]
        half = 0 if self._format is completions else len(text) // 2
        calls = [] if self._format is completions else [("read_file", {"path": "new.py"})]
        self.reply = self._on_the_wire(Say(text[half:], text[:half], calls, delta=4))
        self.expected = b"".join(chunk for chunk in self.reply.chunks if isinstance(chunk, bytes))

    def request(self) -> bytes:
        return self._encoded([*self._history, turn(next(self._last_turns))])

    def _encoded(self, turns: list[Turn]) -> bytes:
        fields = {} if self._format is gemini else {"model": "m", "stream": self._streamed}
        return json.dumps(fields | self._body(turns)).encode()

    def _on_the_wire(self, say: Say) -> Raw:
        asked = Asked("POST", self.path, {}, self._encoded([]))
        if not streams(self._format, asked):
            body = json.dumps(self._format.whole(say, asked, {})).encode()
            return Raw([body], headers=[("content-type", "application/json")])
        chunks = [each for event in self._format.events(say, asked, {}) for each in (event, PAUSE)]
        return Raw(chunks, headers=[("content-type", stream_type(self._format, asked))])


def exact_cpu_seconds(relay: ServerProcess) -> float:
    """Reads the process's own clock, since psutil counts in steps that are too coarse for so short a run."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(relay.process.pid, ctypes.byref(clock)):
        raise SystemExit(f"The relay has ended:\n{relay.output.read_text()}")
    return time.clock_gettime(clock.value)


async def cost(http: aiohttp.ClientSession, relay: ServerProcess, case: Case, seconds: float) -> float:
    """Milliseconds of the relay's CPU for each request, while the callers keep asking for this long."""
    count = 0

    async def keep_asking() -> None:
        nonlocal count
        while time.monotonic() < deadline:
            await ask(http, relay, case)
            count += 1

    before, deadline = exact_cpu_seconds(relay), time.monotonic() + seconds
    await asyncio.gather(*(keep_asking() for _ in range(CALLERS)))
    return (exact_cpu_seconds(relay) - before) * 1e3 / count


async def ask(http: aiohttp.ClientSession, relay: ServerProcess, case: Case) -> None:
    async with http.post(relay.origin + case.path, data=case.request()) as response:
        if (received := await response.read()) != case.expected:
            raise SystemExit(f"{' '.join(case.names)} did not arrive as it was sent: {received[-300:]!r}")


async def measure(cases: list[Case], rounds: int, seconds: float) -> dict[tuple[Case, str], list[float]]:
    """The cost in each round, by case and relay."""
    costs = defaultdict(list)
    with Upstream(strict=False) as model, contextlib.ExitStack() as stack:
        relays = {name: stack.enter_context(running(name, model.port)) for name in RELAYS}
        connector = aiohttp.TCPConnector(keepalive_timeout=3)
        async with aiohttp.ClientSession(connector=connector, headers=HEADERS) as http:
            for number, case in itertools.product(range(rounds), cases):
                model.play(case.reply)
                if not number:  # The first request of a case pays for its whole history.
                    await asyncio.gather(*(ask(http, relay, case) for relay in relays.values()))
                for name in reversed(RELAYS) if number % 2 else RELAYS:
                    costs[case, name].append(await cost(http, relays[name], case, seconds))
                    model.asked.clear()
        stats = relays["loopbreak"].stats()
    spoilt = {name: stats[name] for name in ("uninspected", "passed", "internal_errors")}
    spoilt["detections"] = stats["detections"]["total"]
    if any(spoilt.values()):
        raise SystemExit(f"Not all of this was healthy traffic that the proxy inspected: {spoilt}")
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, choices in (("--api", list(APIS)), ("--form", FORMS), ("--size", list(SIZES))):
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each case and relay in a round")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds < 0.1:
        parser.error("--rounds must be at least 1, and --seconds at least 0.1")
    cases = [Case(*names) for names in itertools.product(options.api, options.form, options.size)]
    costs = asyncio.run(measure(cases, options.rounds, options.seconds))
    ratios = {
        case: [own / plain for own, plain in zip(*(costs[case, name] for name in RELAYS), strict=True)]
        for case in cases
    }
    print("| API | Form | Size | loopbreak | Plain relay | Ratio | Over the rounds |")
    print("|---|---|---|--:|--:|--:|--:|")
    for case in sorted(cases, key=lambda case: -statistics.median(ratios[case])):
        times = (f"{statistics.median(costs[case, name]):.2f} ms" for name in RELAYS)
        ratio, spread = statistics.median(ratios[case]), f"{min(ratios[case]):.2f} to {max(ratios[case]):.2f}"
        print("|", " | ".join([*case.names, *times, f"**{ratio:.2f}**", spread]), "|")


if __name__ == "__main__":
    main()
