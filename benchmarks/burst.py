"""Many long histories that were never seen before, all at once, as after a restart.

    python -m benchmarks.burst [--histories 500] [--streams 20] [--redis MILLISECONDS] [--workers N]

Meanwhile other streams run at 50 events a second, and 20 conversations that each have an edit take turns.
The burst comes from a process of its own, so that its work does not delay the clock of those streams.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import io
import multiprocessing
import time
from collections import Counter
from collections.abc import AsyncIterator
from multiprocessing.connection import Connection

from benchmarks.support.relays import allow_many_sockets, redis_store, running
from benchmarks.support.traffic import (
    END,
    YES,
    Traffic,
    body_of,
    event,
    history,
    timed_stream,
    traffic,
)
from rig.corpus import percentile
from rig.process import free_port
from rig.proxy import ProxyProcess

EDITED = 20


async def burst(url: str, port: int, count: int, parent: Connection) -> None:
    bodies = [body_of(history(seed, 200)) for seed in range(count)]
    async with traffic(port) as both:

        async def resume(body: bytes) -> int:
            async with both.ask(url, io.BytesIO(body), YES) as response:
                return response.status if (await response.read()).endswith(END) else -response.status

        parent.send(len(bodies[0]))
        parent.recv()
        parent.send(Counter(await asyncio.gather(*map(resume, bodies))))


def run_burst(url: str, port: int, count: int, parent: Connection) -> None:
    asyncio.run(burst(url, port, count, parent))


async def loops_once(attempt: int) -> AsyncIterator[bytes]:
    yield event(
        {"reasoning_content": "Let me check the config again. " * 80} if attempt == 1 else {"content": "Yes."}
    )
    yield END


async def keeps_its_edit(both: Traffic, relay: ProxyProcess, number: int) -> bool:
    said = [("user", f"Question {number}."), ("assistant", "Yes."), ("user", "Go on.")]
    body = body_of([{"role": role, "content": text} for role, text in said])
    async with both.ask(relay.url, body, YES) as response:
        await response.read()
        return response.status == 200 and int(response.headers["x-request-size"]) > len(body) + 50


async def measure(relay: ProxyProcess, port: int, child: Connection, streams: int) -> None:
    async with traffic(port) as both:
        for number in range(EDITED):
            async with both.ask(
                relay.url, body_of([{"role": "user", "content": f"Question {number}."}]), loops_once
            ) as r:
                await r.read()
        size, delays, edits = child.recv(), list[float](), Counter[bool]()

        async def listen() -> None:
            while not child.poll():
                await timed_stream(both, relay.url, 50, 2, delays)

        async def take_turns(number: int) -> None:
            while not child.poll():
                edits[await keeps_its_edit(both, relay, number)] += 1
                await asyncio.sleep(1)

        others = asyncio.gather(*(listen() for _ in range(streams)), *map(take_turns, range(EDITED)))
        await asyncio.sleep(0.5)
        began, cpu, peak = time.monotonic(), relay.cpu_seconds(), 0.0
        child.send(None)
        while not child.poll():
            await asyncio.sleep(0.2)
            peak = max(peak, relay.rss_mb())
        took, cpu = time.monotonic() - began, relay.cpu_seconds() - cpu
        await others
    statuses, ordered = child.recv(), sorted(delay * 1e3 for delay in delays)
    print(
        f"{statuses[200]} of {statuses.total()} histories of {size >> 10} KB answered in {took:.0f} s",
        end="; ",
    )
    print(f"CPU {cpu:.0f} s, peak {peak:.0f} MB; statuses {dict(statuses)}")
    print(f"{edits[False]} of {edits.total()} turns lost their edit")
    lags = (percentile(ordered, 50), percentile(ordered, 99), ordered[-1])
    print(
        "{} streams lag {:.0f} ms at the median, {:.0f} ms at p99, {:.0f} ms at worst".format(streams, *lags)
    )


def main(options: argparse.Namespace) -> None:
    port, far = free_port(), free_port()
    flags = ["--set", f"upstreams.far.url=http://127.0.0.1:{far}/v1", "--workers", options.workers]
    with contextlib.ExitStack() as stack:
        if options.redis is not None:
            flags += ["--set", f"store={stack.enter_context(redis_store(options.redis / 1000))}"]
        relay = stack.enter_context(running("loopbreak", port, *flags))
        child, parent = multiprocessing.Pipe()
        url = relay.url.replace("/v1", "/loopbreak/to/far/v1")
        arguments = (url, far, options.histories, parent)
        multiprocessing.get_context("spawn").Process(target=run_burst, args=arguments, daemon=True).start()
        gc.disable()  # This process's own pauses would count as the proxy's.
        asyncio.run(measure(relay, port, child, options.streams))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--histories", type=int, default=500)
    parser.add_argument("--streams", type=int, default=20)
    parser.add_argument("--redis", type=float, help="use a Redis that is this many milliseconds away")
    parser.add_argument("--workers", default="1")
    allow_many_sockets()
    main(parser.parse_args())
