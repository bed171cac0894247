"""Throughput and CPU with one worker and with two, on each store, and Redis's load for each request.

    python -m benchmarks.workers [--seconds 8]

32 callers send short requests, and then growing histories of 150 to 200 turns, as fast as they are answered.
The callers and the model run on the same machine, and take CPU from the workers.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Sequence

from redis import Redis

from benchmarks.support.relays import redis_store, running
from benchmarks.support.traffic import (
    END,
    HELLO,
    YES,
    Traffic,
    body_of,
    history,
    traffic,
)
from rig.process import free_port
from rig.proxy import ProxyProcess

CALLERS = 32


async def hammer(
    both: Traffic, relay: ProxyProcess, bodies: Sequence[Sequence[bytes]], seconds: float
) -> int:
    deadline = time.monotonic() + seconds

    async def caller(own: Sequence[bytes]) -> int:
        for count, body in enumerate(itertools.cycle(own)):
            if time.monotonic() > deadline:
                return count
            async with both.ask(relay.url, body, YES) as response:
                if not (await response.read()).endswith(END):
                    raise SystemExit(f"a request got {response.status}")
        return 0

    return sum(await asyncio.gather(*map(caller, bodies)))


def redis_load(url: str) -> Counter[str]:
    with Redis.from_url(url) as redis:
        info = dict(redis.info())  # type: ignore[arg-type]
    return Counter(
        commands=info["total_commands_processed"],
        microseconds=round((info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6),
        bytes=info["total_net_input_bytes"] + info["total_net_output_bytes"],
    )


async def main(seconds: float) -> None:
    port, long = free_port(), [history(seed, 200) for seed in range(CALLERS)]
    loads = {
        "short": [[body_of(HELLO)]] * CALLERS,
        "long": [[body_of(each[: len(each) - 2 * less]) for less in range(50, -1, -1)] for each in long],
    }
    async with traffic(port) as both:
        for store, workers in itertools.product(("SQLite", "Redis"), "12"):
            with contextlib.ExitStack() as stack:
                url = stack.enter_context(redis_store()) if store == "Redis" else ""
                flags = ["--workers", workers, *(["--set", f"store={url}"] if url else [])]
                relay = stack.enter_context(running("loopbreak", port, *flags))
                for name, bodies in loads.items():
                    await hammer(both, relay, bodies, 4)
                    cpu, before = relay.cpu_seconds(), redis_load(url) if url else Counter()
                    count = await hammer(both, relay, bodies, seconds)
                    cpu, used = relay.cpu_seconds() - cpu, (redis_load(url) if url else Counter()) - before
                    line = f"{store}, {workers} workers, {name}: {count / seconds:.0f} a second, "
                    line += (
                        f"{cpu * 1e3 / count:.2f} ms each, {cpu / seconds:.2f} cores, {relay.rss_mb():.0f} MB"
                    )
                    print(line, *(f"{amount / count:.2f} {unit}" for unit, amount in used.items()), sep="; ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=8)
    asyncio.run(main(parser.parse_args().seconds))
