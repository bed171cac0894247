"""How often a real model ends properly after a cut, by retry strategy. See docs/recovery.md.

    tests/e2e/model/install.sh && python -m benchmarks.recovery [STRATEGY ...]

Each prompt is first answered without the proxy, at temperature 0, and kept if that answer loops. A relay
between the proxy and the model replays that answer as the first attempt, so that every strategy starts from
the same loop. Each retry goes to the model.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import logging
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from tests.e2e.model.loops import PROMPTS, ends_in_a_cycle
from tests.e2e.model.server import MISSING, LlamaServer, installed
from tests.support.proxy import Proxy

TOKEN_LIMIT = 600
SAMPLING = {"temperature": 0.7, "presence_penalty": 0.6, "frequency_penalty": 0.6}
STRATEGIES: dict[str, dict[str, Any]] = {
    "default": {},
    "note": {"note": True, "sampling": {}, "prefill": False},
    "sampling": {"note": False, "sampling": SAMPLING, "prefill": False},
    "prefill": {"note": False, "sampling": {}, "prefill": True},
    "note+sampling": {"note": True, "sampling": SAMPLING, "prefill": False},
    "prefill+sampling": {"note": False, "sampling": SAMPLING, "prefill": True},
}
FAILURES = ("empty", "looping", "halted", "token limit")


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str
    action: str
    """The proxy's last action, if it took one."""

    @classmethod
    def parse(cls, body: str) -> Reply:
        # A stream that the proxy closed may stop inside its last line.
        chunks = [json.loads(line[6:]) for line in body.split("\n")[:-1] if line.startswith("data: {")]
        if errors := [chunk["error"] for chunk in chunks if "error" in chunk]:
            raise RuntimeError(f"the stream ended with an error: {errors[0]}")
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        return cls(
            "".join(choice["delta"].get("content") or "" for choice in choices),
            (choices[-1]["finish_reason"] or "") if choices else "",
            chunks[-1].get("loopbreak", {}).get("action", "") if chunks else "",
        )


@dataclass(frozen=True)
class Result:
    strategy: str
    prompt: str
    seed: int
    ending: str
    tokens: int
    text: str
    retries: list[str]
    """What the model wrote in each retry."""


def ending(reply: Reply, retries: list[str]) -> str:
    if not reply.action:
        return "not cut"
    if reply.action != "resume":
        return "halted"
    if reply.finish != "stop":
        return "token limit"
    if ends_in_a_cycle(retries[-1]):
        return "looping"
    return "proper" if retries[-1].strip() else "empty"


class Bench:
    """Runs one request at a time: with one inference thread, batching is no quicker."""

    def __init__(self, model: LlamaServer, session: aiohttp.ClientSession) -> None:
        self._model, self._session = model, session
        self._first = ""
        self._retries: list[bytearray] = []

    async def ask(self, url: str, prompt: str, seed: int = 0) -> str:
        request = {"model": "smollm2", "messages": [{"role": "user", "content": prompt}], "stream": True}
        request |= {"temperature": 0, "seed": seed, "max_tokens": TOKEN_LIMIT}
        async with self._session.post(url + "/chat/completions", json=request) as response:
            return await response.text()

    async def tokens(self, text: str) -> int:
        async with self._session.post(self._model.origin + "/tokenize", json={"content": text}) as response:
            return len((await response.json())["tokens"])

    async def recover(self, url: str, strategy: str, prompt: str, first: str, seed: int) -> Result:
        self._first, self._retries = first, []
        reply = Reply.parse(await self.ask(url, prompt, seed))
        retries = [Reply.parse(body.decode(errors="replace")).text for body in self._retries]
        tokens = await self.tokens(reply.text)
        return Result(strategy, prompt, seed, ending(reply, retries), tokens, reply.text, retries)

    @contextlib.asynccontextmanager
    async def relay(self) -> AsyncIterator[str]:
        runner = web.ServerRunner(web.Server(self._relay, handler_cancellation=True, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _relay(self, request: web.BaseRequest) -> web.StreamResponse:
        body = await request.json()
        if first := self._first:
            self._first = ""
            return web.Response(text=first, content_type="text/event-stream")
        self._retries.append(seen := bytearray())
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        async with self._session.post(self._model.origin + request.path, json=body) as answer:
            with contextlib.suppress(ConnectionError):  # The proxy cut this attempt too.
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    seen += data
                    await response.write(data)
        return response


async def find_loops(bench: Bench, url: str, prompts: list[str], kept: Path) -> dict[str, str]:
    """The stream of each prompt that is still in an exact cycle at the token limit."""
    streams: dict[str, str] = json.loads(kept.read_text()) if kept.exists() else {}
    for prompt in prompts:
        if prompt not in streams:
            print("asking:", prompt, file=sys.stderr)
            streams[prompt] = await bench.ask(url, prompt)
            kept.write_text(json.dumps(streams))
    replies = {prompt: Reply.parse(streams[prompt]) for prompt in prompts}
    return {
        prompt: streams[prompt]
        for prompt, reply in replies.items()
        if reply.finish == "length" and ends_in_a_cycle(reply.text)
    }


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(strategy: str, results: list[Result]) -> None:
    """A reply that reaches the token limit before any rule fires says nothing about a strategy."""
    cut = [result for result in results if result.ending != "not cut"]
    if not cut:
        sys.exit("The proxy cut no loop within the token limit.")
    counts = Counter(result.ending for result in cut)
    at_once = sum(result.ending == "proper" and len(result.retries) == 1 for result in cut)
    proper = f"{counts['proper']} ({counts['proper'] / len(cut):.0%})"
    tokens = statistics.median(result.tokens for result in cut)
    failures = (counts[name] for name in FAILURES)
    row(strategy, f"{len(cut)}/{len(results)}", proper, at_once, *failures, round(tokens))


async def measure(arguments: argparse.Namespace, model: LlamaServer, scratch: Path) -> None:
    timeout = aiohttp.ClientTimeout(total=None, sock_read=600)
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(timeout=timeout, connector=connector, raise_for_status=True) as session:
        bench = Bench(model, session)
        prompts = PROMPTS[: arguments.prompts]
        loops = await find_loops(bench, model.url, prompts, arguments.loops or scratch / "loops.json")
        if not loops:
            sys.exit("No prompt loops on this machine.")
        print(f"{len(loops)} of {len(prompts)} prompts loop. Alone, each uses all {TOKEN_LIMIT} tokens.\n")
        headings = ["Strategy", "Cut", "Proper", "At once", *map(str.capitalize, FAILURES), "Median tokens"]
        row(*headings)
        row(*["---"] * len(headings))
        async with bench.relay() as relay:
            for strategy in arguments.strategies or [name for name in STRATEGIES if name != "default"]:
                results = []
                folder = Path(tempfile.mkdtemp(dir=scratch))
                with Proxy(relay, folder, retry=STRATEGIES[strategy]) as proxy:
                    for seed in arguments.seeds:
                        for prompt, first in loops.items():
                            results.append(await bench.recover(proxy.url, strategy, prompt, first, seed))
                            if arguments.replies:
                                print(json.dumps(vars(results[-1])), file=arguments.replies, flush=True)
                report(strategy, results)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("strategies", nargs="*", metavar="STRATEGY", help=f"of {', '.join(STRATEGIES)}")
    parser.add_argument("--prompts", type=int, metavar="N", help="use only the first N prompts")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1], help="one run of every prompt for each")
    parser.add_argument("--loops", type=Path, help="file that keeps the first answers for later runs")
    parser.add_argument("--replies", type=argparse.FileType("w"), help="JSONL file that gets every reply")
    arguments = parser.parse_args()
    if unknown := set(arguments.strategies) - set(STRATEGIES):
        parser.error(f"unknown strategy {min(unknown)}; choose from {', '.join(STRATEGIES)}")
    if not installed():
        sys.exit(f"This {MISSING}")
    logging.getLogger("loopbreak").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, LlamaServer(Path(scratch, "server.log")) as model:
        asyncio.run(measure(arguments, model, Path(scratch)))


if __name__ == "__main__":
    main()
