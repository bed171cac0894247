"""Each default limit, tried under a cap on memory and time, and the cost of ten times the usual size.

    python -m benchmarks.limits

Each limit gets a fresh proxy with 2 GB of data and 60 seconds of CPU. Linux only.
"""

from __future__ import annotations

import asyncio
import contextlib
import gzip
import io
import itertools
import json
import random
import resource
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import zstandard

from benchmarks.support.relays import allow_many_sockets, running
from benchmarks.support.traffic import (
    END,
    HELLO,
    YES,
    Script,
    Traffic,
    body_of,
    call_event,
    event,
    fixed,
    history,
    prose,
    traffic,
)
from rig.process import free_port
from rig.proxy import ProxyProcess

MB = 1 << 20
Case = tuple[bytes, Script, dict[str, str]]


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (2048 * MB, 2048 * MB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def words(count: int) -> list[str]:
    return prose(random.Random(), count)


def image(size: int) -> bytes:
    url = f"data:image/png;base64,{random.random()}" + "A" * size
    return body_of([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])


def calling(events: int, padding: int = 0) -> Script:
    pad = b": " + b"-" * padding + b"\n" if padding else b""
    frames = [pad + call_event(word.replace("\n", "")) for word in words(events)]
    return fixed(call_event('{"text":"', "call_1"), b"".join(frames), call_event('"}'), END)


def over_limits() -> Iterator[tuple[str, Case]]:
    hello = body_of(HELLO)
    yield "a 100 MB image", (image(100 * MB), YES, {})
    yield "a 129 MB body", (image(129 * MB), YES, {})
    bomb = gzip.compress(bytes(64 * MB), 1) * 64
    yield "4 GB as gzip", (bomb, YES, {"content-encoding": "gzip"})
    yield "4 GB as zstd", (zstandard.compress(bytes(64 * MB)) * 64, YES, {"content-encoding": "zstd"})
    yield "JSON nested a million deep", (hello[:-1] + b',"x":' + b"[" * 10**6 + b"]" * 10**6 + b"}", YES, {})
    yield "a million messages", (body_of(HELLO * 10**6), YES, {})
    yield "an event with no end", (hello, fixed(b"data: ", *[b"x" * MB] * 200), {})
    yield "80 MB of tool call events", (hello, calling(270_000, 100), {})


async def outcome(both: Traffic, relay: ProxyProcess, case: Case) -> str:
    body, script, headers = case
    async with both.ask(relay.url, io.BytesIO(body), script, **headers) as response:
        raw = await response.read()
    if b'{"error"' not in raw:
        return f"{response.status}, relayed"
    error = json.loads(raw[raw.rindex(b'{"error"') :].partition(b"\n")[0])["error"]
    return f"{response.status}, {error['message']}"


def peak_mb(relay: ProxyProcess) -> int:
    lines = Path(f"/proc/{relay.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024


async def too_many_streams(both: Traffic, relay: ProxyProcess, limit: int) -> str:
    async def open_ended(attempt: int) -> AsyncIterator[bytes]:
        yield event({"content": "Yes."})
        await asyncio.sleep(200)

    async with contextlib.AsyncExitStack() as stack:
        for start in range(0, limit, 200):
            asks = [both.ask(relay.url, body_of(HELLO), open_ended) for _ in range(min(200, limit - start))]
            if any(
                each.status != 200 for each in await asyncio.gather(*map(stack.enter_async_context, asks))
            ):
                return "refused below the limit"
        return await outcome(both, relay, (body_of(HELLO), YES, {}))


async def try_limits(both: Traffic, port: int) -> None:
    streams = min(10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - 100)
    for title, case in itertools.chain(over_limits(), [(f"stream {streams + 1}", None)]):
        with running("loopbreak", port, "--set", f"limits.streams={streams}", preexec_fn=cap) as relay:
            before = relay.cpu_seconds()
            result = await (outcome(both, relay, case) if case else too_many_streams(both, relay, streams))
            print(f"{title}: {result} [{relay.cpu_seconds() - before:.1f} s CPU, peak {peak_mb(relay)} MB]")


async def many_large(both: Traffic, port: int, kind: int, size: int) -> None:
    """Each is kept open for two seconds, as a model would."""

    async def slowly(attempt: int) -> AsyncIterator[bytes]:
        await asyncio.sleep(2)
        yield event({"content": "Yes."}) + END

    with running("loopbreak", port, preexec_fn=lambda: resource.setrlimit(kind, (size, size))) as relay:
        case, before = (image(20 * MB), slowly, dict[str, str]()), relay.cpu_seconds()
        results = Counter(await asyncio.gather(*(outcome(both, relay, case) for _ in range(30))))
        name = "address space" if kind == resource.RLIMIT_AS else "data"
        print(f"thirty 20 MB requests in {size // MB} MB of {name}: {dict(results)}", end=" ")
        print(f"[{relay.cpu_seconds() - before:.1f} s CPU, peak {peak_mb(relay)} MB]")


def broken_commands(turns: int, stages: int) -> Case:
    messages: list[object] = [*HELLO]
    for _ in range(turns):
        id, command = (
            f"call_{random.getrandbits(96):x}",
            f"grep -E ({'|'.join(map(str.strip, words(stages)))}) f",
        )
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        messages.append({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": id, "content": id})
    return body_of(messages), YES, {}


USUAL: dict[str, Callable[[int], Case]] = {
    "a new history of 200 turns": lambda n: (body_of(history(random.getrandbits(32), 200 * n)), YES, {}),
    "20 broken shell commands of 100 stages": lambda n: broken_commands(20, 100 * n),
    "20 of those commands": lambda n: broken_commands(20 * n, 100),
    "an image of 2 MB": lambda n: (image(2 * MB * n), YES, {}),
    "that image as zstd": lambda n: (
        zstandard.compress(image(2 * MB * n)),
        YES,
        {"content-encoding": "zstd"},
    ),
    "an event of 100 KB": lambda n: (
        body_of(HELLO),
        fixed(event({"content": "".join(words(18_000 * n))}), END),
        {},
    ),
    "a call of 2,000 events": lambda n: (body_of(HELLO), calling(2_000 * n), {}),
    "a reply of 10,000 events": lambda n: (
        body_of(HELLO),
        fixed(b"".join(event({"content": word}) for word in words(10_000 * n)), END),
        {},
    ),
}


async def growth(both: Traffic, port: int) -> None:
    with running("loopbreak", port, preexec_fn=cap) as relay:
        for title, make in USUAL.items():
            costs = []
            for factor, times in ((1, 20), (10, 4)):
                before = relay.cpu_seconds()
                for _ in range(times):
                    if (result := await outcome(both, relay, make(factor))) != "200, relayed":
                        raise SystemExit(f"{title}: {result}")
                costs.append((relay.cpu_seconds() - before) * 1e3 / times)
            print(
                f"{title}: {costs[0]:.0f} ms; ten times the size costs {costs[1] / costs[0]:.1f} times that"
            )


async def main() -> None:
    port = free_port()
    async with traffic(port) as both:
        await try_limits(both, port)
        for kind, size in (
            (resource.RLIMIT_DATA, 2048),
            (resource.RLIMIT_DATA, 700),
            (resource.RLIMIT_AS, 1500),
        ):
            await many_large(both, port, kind, size * MB)
        await growth(both, port)


if __name__ == "__main__":
    allow_many_sockets()
    asyncio.run(main())
