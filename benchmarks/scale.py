"""Many open streams, and what can hold them up.

    python -m benchmarks.scale [--streams 1000] [--seconds 30]

Every event carries the time at which the model sent it. The delay is the time until the caller has it, and
the same run without a relay gives the part that is the benchmark's own. A lost byte is an error.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import io
import random
import sqlite3
from collections.abc import AsyncIterator, Awaitable

from benchmarks.support.relays import allow_many_sockets, running
from benchmarks.support.traffic import (
    END,
    HELLO,
    Traffic,
    body_of,
    event,
    fixed,
    history,
    prose,
    timed_stream,
    traffic,
)
from rig.corpus import percentile
from rig.process import ServerProcess, free_port
from rig.proxy import ProxyProcess

NAMES = ("plain relay", "loopbreak")
LOOP = event({"content": "The same sentence, over and over again. " * 100})


async def crowd(both: Traffic, url: str, streams: int, rate: float, seconds: float) -> list[float]:
    """Sorted delays in milliseconds. The streams open over a sixth of the time."""
    delays: list[float] = []

    async def later(number: int) -> None:
        await asyncio.sleep(seconds / 6 * number / streams)
        await timed_stream(both, url, rate, seconds, delays)

    await asyncio.gather(*map(later, range(streams)))
    return sorted(delay * 1e3 for delay in delays)


async def open_streams(both: Traffic, port: int, streams: int, seconds: float) -> None:
    # The first crowd pays for this process's own memory, so it is not counted.
    for _ in range(2):
        gc.collect()
        direct = await crowd(both, f"http://127.0.0.1:{port}/v1", streams, 5, seconds)
    print(f"{streams} streams at 5 events a second; with no relay, p99 is {percentile(direct, 99):.1f} ms")
    for name in NAMES:
        with running(name, port) as relay:
            await crowd(both, relay.url, 10, 50, 1)
            gc.collect()
            idle, cpu = relay.rss_mb(), relay.cpu_seconds()
            work = asyncio.ensure_future(crowd(both, relay.url, streams, 5, seconds))
            await asyncio.sleep(seconds * 0.9)
            each = (relay.rss_mb() - idle) * 1024 / streams
            delays = await work
            cost = (relay.cpu_seconds() - cpu) * 1e6 / len(delays)
        added = [percentile(delays, share) - percentile(direct, share) for share in (50, 99)]
        print(
            f"  {name}: {len(delays)} events, none lost; {each:.0f} KB a stream over {idle:.0f} MB;", end=" "
        )
        print(f"{cost:.0f} µs an event; added delay p50 {added[0]:.1f} ms, p99 {added[1]:.1f} ms")


async def beside(both: Traffic, relay: ServerProcess, title: str, disturbance: Awaitable[object]) -> None:
    gc.collect()
    delays, _ = await asyncio.gather(crowd(both, relay.url, 20, 50, 8), disturbance)
    print(f"  {title}: other streams' delay p99 {percentile(delays, 99):.1f} ms, worst {delays[-1]:.0f} ms")


async def send(both: Traffic, relay: ServerProcess, body: bytes, reply: bytes, times: int) -> None:
    for _ in range(times):
        await asyncio.sleep(6 / times)
        async with both.ask(relay.url, io.BytesIO(body), fixed(reply, END)) as response:
            await response.read()


async def locked_store(both: Traffic, relay: ProxyProcess) -> None:
    with contextlib.closing(sqlite3.connect(relay.store)) as store:
        store.execute("BEGIN EXCLUSIVE")
        await send(both, relay, body_of(HELLO), LOOP, 4)


async def stopped_reader(both: Traffic, relay: ServerProcess) -> None:
    offered, before = [0], relay.rss_mb()
    block = b"".join(event({"content": token}) for token in prose(random.Random(), 20_000))

    async def flood(attempt: int) -> AsyncIterator[bytes]:
        while offered[0] < 1 << 30:
            for start in range(0, len(block), 1 << 16):
                offered[0] += 1 << 16
                yield block[start : start + (1 << 16)]
            await asyncio.sleep(0)

    async with both.ask(relay.url, body_of(HELLO), flood):
        await asyncio.sleep(7)
        grown = relay.rss_mb() - before
    print(f"  a reader that stops: its model got {offered[0] / 2**20:.0f} MB out, memory grew {grown:.0f} MB")


async def disturbances(both: Traffic, port: int) -> None:
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * (5 << 20)}}
    large = {"image": body_of([{"role": "user", "content": [image]}]), "history": body_of(history(1, 9500))}
    for name in NAMES:
        print(f"{name}, with 20 streams at 50 events a second")
        # These streams' made-up text repeats enough to be held now and then, which is not what is measured.
        with running(name, port, *["--set", "hold=none"] * (name == "loopbreak")) as relay:
            await beside(both, relay, "undisturbed", asyncio.sleep(0))
            await beside(both, relay, "meanwhile", stopped_reader(both, relay))
            for kind, body in large.items():
                title = f"a {len(body) / 2**20:.0f} MB {kind}"
                await beside(both, relay, title, send(both, relay, body, event({"content": "Yes."}), 2))
            if name == "loopbreak":
                await beside(both, relay, "a locked store", locked_store(both, relay))


async def main(options: argparse.Namespace) -> None:
    port = free_port()
    async with traffic(port) as both:
        if options.streams:
            await open_streams(both, port, options.streams, options.seconds)
        await disturbances(both, port)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=1000, help="0 skips this part")
    parser.add_argument("--seconds", type=float, default=30)
    allow_many_sockets()
    gc.disable()  # This process's own pauses would hide a relay's.
    asyncio.run(main(parser.parse_args()))
