"""Whether memory, sockets and the store level off under healthy traffic, loops and disconnects.

    python -m benchmarks.soak [--minutes 10]

Retention is set to about 90 seconds and 500 events, so that it is reached within the run.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import psutil

from benchmarks.support.relays import running
from benchmarks.support.traffic import (
    END,
    Script,
    Traffic,
    body_of,
    call_event,
    event,
    fixed,
    prose,
    traffic,
)
from rig.process import free_port
from rig.proxy import ProxyProcess

RETENTION = ("--set", "journal_days=0.001", "--set", "event_limit=500")
KINDS = ("healthy", "stream loop", "tool loop", "disconnect")


def talking(rng: random.Random, loops: int) -> Script:
    async def script(attempt: int) -> AsyncIterator[bytes]:
        unit = "".join(prose(rng, 8))
        for token in [unit] * 100 if attempt <= loops else prose(rng, 40):
            yield event({"content": token})
            await asyncio.sleep(0.02)
        yield END

    return script


async def tool_loop(both: Traffic, url: str, messages: list[Any], result: str) -> None:
    for _ in range(15):
        call = {"id": f"call_{uuid.uuid4().hex}", "function": {"name": "run", "arguments": "{}"}}
        async with both.ask(
            url, body_of(messages), fixed(call_event("{}", str(call["id"])), END)
        ) as response:
            if b'"halt"' in await response.read():
                return
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise SystemExit("a tool loop was not halted")


async def work(both: Traffic, url: str, seed: int, until: float, done: Counter[str]) -> None:
    rng = random.Random(seed)
    while time.monotonic() < until:
        kind, messages = rng.choice(KINDS), [{"role": "user", "content": "".join(prose(rng, 300))}]
        if kind == "tool loop":
            await tool_loop(both, url, messages, "".join(prose(rng, 300)))
        else:
            loops = 0 if kind == "healthy" else rng.randint(1, 3)
            async with both.ask(url, body_of(messages), talking(rng, loops)) as response:
                if kind == "disconnect":
                    await asyncio.sleep(rng.random())
                elif (b'"loopbreak"' in await response.read()) != bool(loops):
                    raise SystemExit(f"a {kind} reply had the wrong ending")
        done[kind] += 1


def sample(relay: ProxyProcess) -> str:
    store = sum(path.stat().st_size for path in relay.store.parent.glob("store.db*")) / 2**20
    files = psutil.Process(relay.process.pid).num_fds()
    return f"{relay.rss_mb():.0f} MB resident, {files} open files and sockets, store {store:.1f} MB"


async def main(minutes: int) -> None:
    port, done = free_port(), Counter[str]()
    with running("loopbreak", port, *RETENTION) as relay:
        async with traffic(port) as both:
            print("start:", sample(relay))
            until = time.monotonic() + minutes * 60
            workers = asyncio.gather(*(work(both, relay.url, seed, until, done) for seed in range(20)))
            for minute in range(1, minutes + 1):
                await asyncio.wait([workers], timeout=60)
                print(f"minute {minute}:", sample(relay), flush=True)
            await workers
            await asyncio.sleep(10)
        print("idle:", sample(relay), dict(done))
        stats = relay.stats()
        print({name: stats[name] for name in ("requests", "retries", "internal_errors", "store_errors")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=int, default=10)
    asyncio.run(main(parser.parse_args().minutes))
