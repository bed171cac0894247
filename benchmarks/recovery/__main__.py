"""How often a program can use a real model's answer after a loop, and at what cost. See docs/recovery.md.

    .ci/rig/model/install.sh
    python -m benchmarks.recovery report [--proxy COMMAND] [--set KEY=VALUE ...]
    python -m benchmarks.recovery choose [STRATEGY ...]

`report` measures a proxy. `choose` compares ways to retry, on other prompts. A prompt counts if the model
alone, at temperature 0, is in a loop at the token limit. Every run starts from that same recorded loop.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import shlex
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from benchmarks.recovery.client import VERDICTS, Bench, Reply, headings, row, tally
from benchmarks.recovery.prompts import CHOOSE, REPORT, Prompt
from benchmarks.recovery.relay import CountingRelay
from benchmarks.recovery.strategies import STRATEGIES, compare
from benchmarks.support.relays import running
from rig.model.server import FOLDER, PROGRAM, LlamaServer
from rig.proxy import LOOPBREAK

REPEATABLE = ["--ubatch-size", "31"]
"""Batches of 32 tokens go to BLAS, which rounds differently: an answer would depend on the other slots."""


@dataclass
class Run:
    """One row of the report."""

    bench: Bench
    name: str
    stream: bool
    verdicts: Counter[str] = field(default_factory=Counter)
    untouched: int = 0
    tokens: int = 0

    async def add(self, port: int, loops: dict[Prompt, Reply], seed: int) -> None:
        relay = self.bench.relay
        relay.begin(seed)

        async def ask(prompt: Prompt) -> bool:
            reply = await self.bench.ask(port, prompt, self.stream)
            untouched = len(relay.attempts_at(prompt.text)) == 1 and reply == loops[prompt]
            self.verdicts[self.bench.judge(prompt, reply, run=self.name, stream=self.stream, seed=seed)] += 1
            self.untouched += untouched
            return untouched

        # A proxy treats unstreamed requests differently once it has seen a loop, so none may overtake that.
        waiting = list(loops)
        while waiting and not self.stream and await ask(waiting.pop(0)):
            pass
        await self.bench.each(ask, waiting)
        self.tokens += sum(attempt.tokens for attempt in relay.attempts)

    def show(self) -> None:
        row(
            self.name,
            "yes" if self.stream else "no",
            *tally(self.verdicts),
            self.untouched,
            f"{self.tokens:,}",
        )


async def report(bench: Bench, loops: dict[Prompt, Reply], arguments: argparse.Namespace) -> None:
    headings("Through", "Streamed", "Answers", *VERDICTS, "Never intervened", "Tokens generated")
    flags = [word for setting in arguments.set for word in ("--set", setting)]
    for stream in {"yes": [True], "no": [False], "both": [True, False]}[arguments.streamed]:
        run = Run(bench, arguments.name or ("no proxy" if arguments.no_proxy else "loopbreak"), stream)
        for seed in arguments.seeds:
            if arguments.no_proxy:
                await run.add(bench.port, loops, seed)
                continue
            # A new process each time, since a proxy may refuse a request that it has seen loop.
            with running("loopbreak", bench.port, *flags, program=shlex.split(arguments.proxy)) as proxy:
                await run.add(proxy.port, loops, seed)
        run.show()


async def measure(arguments: argparse.Namespace, origin: str, cache: Path) -> None:
    timeout = aiohttp.ClientTimeout(total=None)
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(timeout=timeout, connector=connector) as session:
        relay = CountingRelay(origin, session, cache)
        async with relay.listening() as port:
            model = f"smollm2-{arguments.model}"
            bench = Bench(session, relay, port, model, arguments.slots, arguments.replies)
            prompts = CHOOSE if arguments.mode == "choose" else REPORT
            loops = await bench.find_loops(prompts[: arguments.prompts])
            if not loops:
                sys.exit("There is nothing to measure.")
            if arguments.mode == "choose":
                await compare(bench, loops, arguments.strategies or list(STRATEGIES), arguments.seeds)
            else:
                await report(bench, loops, arguments)


def parse() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("--model", choices=["135m", "360m"], default="135m", help="the size of SmolLM2")
    add(
        "--server",
        metavar="ORIGIN",
        help=f"a llama-server that runs that model with {shlex.join(REPEATABLE)}",
    )
    add("--slots", type=int, default=8, help="requests at a time")
    add("--cache", type=Path, help="folder that keeps what the model wrote, for later runs")
    add("--prompts", type=int, metavar="N", help="use only the first N prompts")
    add("--seeds", nargs="+", type=int, default=[1], help="one run of every prompt for each")
    add("--replies", type=argparse.FileType("w"), help="JSONL file that gets every reply")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    add = modes.add_parser("report", parents=[shared]).add_argument
    add("--proxy", metavar="COMMAND", default=shlex.join(LOOPBREAK), help="what comes before `serve`")
    add("--no-proxy", action="store_true", help="measure the model alone")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the proxy")
    add("--streamed", choices=["yes", "no", "both"], default="both")
    add("--name", help="of the rows")
    add = modes.add_parser("choose", parents=[shared]).add_argument
    add("strategies", nargs="*", metavar="STRATEGY", help=f"of {', '.join(STRATEGIES)}")
    arguments = parser.parse_args()
    if unknown := set(getattr(arguments, "strategies", [])) - set(STRATEGIES):
        parser.error(f"unknown strategy {min(unknown)}; choose from {', '.join(STRATEGIES)}")
    if arguments.slots < 1:
        parser.error("--slots must be at least 1")
    return arguments


def main() -> None:
    arguments = parse()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (origin := arguments.server):
            weights = FOLDER / f"smollm2-{arguments.model}.gguf"
            if not (PROGRAM.exists() and weights.exists()):
                sys.exit(f"This needs the model: run .ci/rig/model/install.sh {arguments.model}")
            server = LlamaServer(scratch / "server.log", *REPEATABLE, slots=arguments.slots, weights=weights)
            origin = stack.enter_context(server).origin
        cache = arguments.cache or scratch
        cache.mkdir(parents=True, exist_ok=True)
        asyncio.run(measure(arguments, origin, cache))


if __name__ == "__main__":
    main()
