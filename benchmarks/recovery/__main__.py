"""How many of a real model's answers are right, with and without the proxy. See docs/accuracy.md.

    .ci/rig/model/install.sh granite
    python -m benchmarks.recovery [--model 360m] [--cache FOLDER] [--proxy COMMAND] [--set KEY=VALUE ...]

Each job's first attempt is recorded once, so all rows start from the same replies. Retries go to the model.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.recovery.jobs import Job, all_jobs
from benchmarks.recovery.relay import ROUTE, CountingRelay, text_of
from benchmarks.support.real_model import add_proxy_options, model_server, show
from benchmarks.support.relays import running
from rig.model.server import LARGER

HEADINGS = "Through", "Streamed", "Right", "Wrong", "Unfinished", "Spoiled", "Loops that end right", "Tokens"


@dataclass(frozen=True)
class Answer:
    text: str
    finish: str

    def verdict(self, job: Job) -> str:
        return "unfinished" if self.finish != "stop" else "right" if job.is_right(self.text) else "wrong"


async def ask(session: aiohttp.ClientSession, port: int, job: Job, *, stream: bool) -> Answer:
    request, key = job.request() | {"stream": stream}, {"Authorization": "Bearer sk-benchmark"}
    async with session.post(f"http://127.0.0.1:{port}{ROUTE}", json=request, headers=key) as response:
        body = await response.text()
    if not response.ok:
        return Answer(body, f"HTTP {response.status}")
    if not stream:
        choice = json.loads(body)["choices"][0]
        return Answer(choice["message"]["content"] or "", choice["finish_reason"])
    events = [json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: {")]
    chunks = [event for event in events if "choices" in event]
    endings = [choice.get("finish_reason") for chunk in chunks for choice in chunk["choices"]]
    return Answer(text_of(chunks), next(filter(None, endings), "error"))


async def measure(options: argparse.Namespace, session: aiohttp.ClientSession, relay: CountingRelay) -> None:
    jobs = [job for job in all_jobs() if job.name.startswith(tuple(options.jobs))]
    slots, alone = asyncio.Semaphore(options.slots), list[str]()

    async def answer(port: int, job: Job, name: str, stream: bool) -> str:
        async with slots:
            given = await ask(session, port, job, stream=stream)
        if relay.errors:
            raise RuntimeError("the relay could not get an answer") from relay.errors[0]
        if options.replies:
            about = {"job": job.name, "through": name, "stream": stream, "verdict": given.verdict(job)}
            print(json.dumps(about | vars(given)), file=options.replies, flush=True)
        return given.verdict(job)

    async def row(port: int, name: str, *, stream: bool) -> None:
        relay.begin(options.seed)
        verdicts = await asyncio.gather(*(answer(port, job, name, stream) for job in jobs))
        alone[:] = alone or verdicts
        pairs = list(zip(alone, verdicts, strict=True))
        spoiled = alone.count("right") - pairs.count(("right", "right"))
        mended = f"{pairs.count(('unfinished', 'right'))} of {alone.count('unfinished')}"
        counts = map(verdicts.count, ("right", "wrong", "unfinished"))
        tokens = sum(attempt.tokens for attempt in relay.attempts)
        show(name, "Yes" if stream else "No", *counts, spoiled, mended, f"{tokens:,}")

    show(*HEADINGS)
    show(*["---"] * len(HEADINGS))
    flags = [word for setting in options.set for word in ("--set", setting)]
    async with relay.listening() as port:
        await row(port, "No proxy", stream=False)
        for stream in (False, True) if options.proxy else ():
            with running("loopbreak", port, *flags, program=shlex.split(options.proxy)) as proxy:
                await row(proxy.port, "loopbreak", stream=stream)


async def connect(options: argparse.Namespace, origin: str, cache: Path) -> None:
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), connector=connector) as session:
        await measure(options, session, CountingRelay(origin, session, cache))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("jobs", nargs="*", default=[""], help="use only the jobs whose names begin so")
    add("--model", choices=list(LARGER), default="granite")
    add_proxy_options(parser)
    add("--server", metavar="ORIGIN", help="a llama-server that is running already")
    add("--slots", type=int, default=8, help="requests at a time")
    add("--seed", type=int, default=1, help="of the retries")
    add("--cache", type=Path, help="folder that keeps what the model wrote, for later runs")
    add("--replies", type=argparse.FileType("w"), help="JSONL file that gets every answer")
    options = parser.parse_args()
    with model_server(options, context=6144) as (origin, cache):
        asyncio.run(connect(options, origin, cache))


if __name__ == "__main__":
    main()
