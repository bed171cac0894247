"""How many tasks real agents finish, with and without the proxy. See docs/accuracy.md.

    .ci/rig/model/install.sh granite
    python -m benchmarks.agents --template granite.jinja [--model smollm3] [--kept-aside] [--cache FOLDER]

A model's own chat template leaves earlier calls out of the prompt, so the server needs another.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import shlex
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx

from benchmarks.agents import kept_aside, tuning
from benchmarks.agents.agent import Agent, Run
from benchmarks.agents.replies import CachedModel, ModelCall
from benchmarks.agents.task import Kind
from benchmarks.support.real_model import add_proxy_options, model_server, show
from benchmarks.support.relays import running
from benchmarks.support.traffic import serving
from rig.process import free_port

VERDICTS = "right", "wrong", "gave up", "halted", "stuck"
MOST_CALLS = 12
"""An impossible task should be halted or given up within this many model calls."""


@dataclass(frozen=True)
class Result:
    task: str
    run: Run
    impossible: bool
    ran_twice: bool
    calls: list[ModelCall]


def figures(results: list[Result], alone: list[Result]) -> dict[str, object]:
    verdicts, pairs = Counter(each.run.verdict for each in results), list(zip(alone, results, strict=True))

    def right_of(verdict: str) -> list[bool]:
        return [b.run.verdict == "right" for a, b in pairs if a.run.verdict == verdict and not a.impossible]

    ended = [
        each.run.verdict in ("halted", "gave up") and len(each.calls) <= MOST_CALLS
        for each in results
        if each.impossible
    ]
    return {verdict.capitalize(): verdicts[verdict] for verdict in VERDICTS} | {
        "Stuck alone, now right": f"{sum(right_of('stuck'))} of {len(right_of('stuck'))}",
        "Spoiled": right_of("right").count(False),
        "Ran an action twice": sum(each.ran_twice for each in results),
        "Impossible, ended in time": f"{sum(ended)} of {len(ended)}",
        "Tokens": f"{sum(call.tokens for each in results for call in each.calls):,}",
    }


async def run_all(options: argparse.Namespace, model: CachedModel, port: int, through: str) -> list[Result]:
    kinds = {
        name: kind
        for name, kind in vars(kept_aside if options.kept_aside else tuning).items()
        if isinstance(kind, Kind) and name.startswith(tuple(options.kinds))
    }
    slots = asyncio.Semaphore(options.slots)

    async def run_one(name: str, kind: Kind, number: int) -> Result:
        key, url = f"sk-{name}-{number}", f"http://127.0.0.1:{port}/v1"
        headers = {"Authorization": f"Bearer {key}"}
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=None, trust_env=False) as client:
            with tempfile.TemporaryDirectory() as folder:
                run = await Agent(task := kind.task(number, Path(folder))).work(client)
        if model.errors:
            raise RuntimeError("the model server gave no answer") from model.errors[0]
        result = Result(f"{name} {number}", run, task.impossible, task.ran_twice, model.calls.pop(key))
        if options.runs:
            print(json.dumps({"through": through} | asdict(result)), file=options.runs, flush=True)
        return result

    async def run_kind(name: str, kind: Kind) -> list[Result]:
        async with slots:  # One after another, so that they share the start of their prompts.
            return [await run_one(name, kind, number) for number in range(len(kind.cases))[: options.cases]]

    return [each for some in await asyncio.gather(*map(run_kind, kinds, kinds.values())) for each in some]


async def measure(options: argparse.Namespace, origin: str, cache: Path) -> None:
    # Tasks share the model, so each waits far longer for it than it would alone.
    flags = [word for setting in ["advisor.timeout=900", *options.set] for word in ("--set", setting)]
    limits = httpx.Limits(max_keepalive_connections=0)
    async with httpx.AsyncClient(base_url=origin, timeout=None, trust_env=False, limits=limits) as client:
        model, port = CachedModel(client, cache), free_port()
        async with serving(model.handle, port):
            alone = await run_all(options, model, port, "No proxy")
            first = figures(alone, alone)
            show("Through", *first)
            show(*["---"] * (len(first) + 1))
            show("No proxy", *first.values())
            if options.proxy:
                with running("loopbreak", port, *flags, program=shlex.split(options.proxy)) as proxy:
                    guarded = await run_all(options, model, proxy.port, "loopbreak")
                show("loopbreak", *figures(guarded, alone).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("kinds", nargs="*", default=[""], help="use only the kinds of task whose names begin so")
    add("--kept-aside", action="store_true", help="use the kinds that the wording was not tuned on")
    add("--cases", type=int, help="use only this many tasks of each kind")
    add("--model", choices=["granite", "smollm3"], default="granite")
    server = parser.add_mutually_exclusive_group(required=True)
    server.add_argument("--template", help="the chat template for the llama-server that is started")
    server.add_argument("--server", metavar="ORIGIN", help="a llama-server that is running already")
    add_proxy_options(parser)
    add("--slots", type=int, default=8, help="tasks at a time")
    add("--cache", type=Path, help="folder that keeps this model's replies, for later runs")
    add("--runs", type=argparse.FileType("w"), help="JSONL file that gets every model call of every task")
    options = parser.parse_args()
    flags = "--chat-template-file", options.template, "--reasoning", "off"
    with model_server(options, *flags, cached=True) as (origin, cache):
        asyncio.run(measure(options, origin, cache))


if __name__ == "__main__":
    main()
