"""What loopbreak costs beside nginx, a plain Python relay and LiteLLM.

    python -m benchmarks.cost [--rounds 3] [--only NAME]... [--write]

Each round starts every relay afresh in front of a paced model. CPU is the relay's own process time, and
the figures are medians over the rounds.
Needs `nginx` and `litellm` on the PATH; $LITELLM names the latter if it has a venv of its own.
--write puts the table and the plot in docs/.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import re
import statistics
import sys
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.support.relays import LITELLM_KEY, running
from benchmarks.support.traffic import END, event, history, prose, serving
from rig.process import ServerProcess, free_port

DOCS = Path(__file__).parents[1] / "docs"
RELAYS = ("nginx", "loopbreak", "plain relay", "LiteLLM")
STREAMS, EVENTS = 100, 400
FIGURES = {
    "cpu_us_per_event": ("CPU per event, 100 streams", "µs"),
    "cpu_ms_per_short_request": ("CPU per short request", "ms"),
    "cpu_ms_per_long_request": ("CPU per request with 150 to 200 turns", "ms"),
    "rss_mb": ("Resident memory", "MB"),
}
Results = dict[str, dict[str, float]]


async def model(request: web.BaseRequest) -> web.StreamResponse:
    """Streams max_tokens events at 50 a second, half reasoning and half answer."""
    if request.method != "POST":  # LiteLLM asks for the list of models.
        return web.Response(status=404)
    count = json.loads(await request.content.read())["max_tokens"]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"role": "assistant", "content": ""}))
    for index, token in enumerate(prose(random.Random(), count)):
        await response.write(event({"reasoning_content" if index < count // 2 else "content": token}))
        if count > 1:
            await asyncio.sleep(0.02)
    await response.write(END)
    return response


async def load(http: aiohttp.ClientSession, relay: ServerProcess) -> dict[str, float]:
    async def ask(messages: list[Any], tokens: int = 1) -> None:
        body = {"model": "m", "stream": True, "max_tokens": tokens, "messages": messages}
        async with http.post(relay.url + "/chat/completions", json=body) as response:
            raw = await response.read()
        if response.status != 200 or raw.count(b"data:") < tokens:
            raise RuntimeError(f"incomplete stream: {response.status} {raw[-300:]!r}")

    for seed in range(5):
        await ask(history(-1 - seed, 0))
    before = relay.cpu_seconds()
    await asyncio.gather(*(ask(history(seed, 0), EVENTS) for seed in range(STREAMS)))
    figures = {"cpu_us_per_event": (relay.cpu_seconds() - before) * 1e6 / (STREAMS * EVENTS)}
    long_run = history(10**6, 200)
    await ask(long_run[:301])
    requests = {
        "short": [history(10**5 + seed, 0) for seed in range(200)],
        "long": [long_run[: 1 + 2 * turn] for turn in range(151, 201)],
    }
    for name, conversations in requests.items():
        before = relay.cpu_seconds()
        for messages in conversations:
            await ask(messages)
        figures[f"cpu_ms_per_{name}_request"] = (relay.cpu_seconds() - before) * 1e3 / len(conversations)
    return figures | {"rss_mb": relay.rss_mb()}


async def measure(name: str) -> dict[str, float]:
    port, key = free_port(), {"authorization": f"Bearer {LITELLM_KEY}"}
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with serving(model, port), aiohttp.ClientSession(connector=connector, headers=key) as http:
        with running(name, port) as relay:
            figures = await load(http, relay)
    print(name, {key: round(value, 2) for key, value in figures.items()}, file=sys.stderr)
    return figures


def table(results: Results) -> str:
    rows = [["Figure", *results, "loopbreak ÷ plain relay"], ["---", *["--:"] * (len(results) + 1)]]
    for key, (title, unit) in FIGURES.items():
        values = [f"{figures[key]:.{2 if unit == 'ms' else 0}f} {unit}" for figures in results.values()]
        ratio = results["loopbreak"][key] / results["plain relay"][key]
        rows.append([title, *values, f"**{ratio:.2f}**"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: Results) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    colours = ["#1769aa" if name == "loopbreak" else "#aab2bb" for name in results]
    for axes, (key, (title, unit)) in zip(figure.subplots(2, 2).flat, FIGURES.items(), strict=True):
        bars = axes.barh(list(results), [figures[key] for figures in results.values()], color=colours)
        axes.bar_label(bars, fmt=f"%.{2 if unit == 'ms' else 0}f {unit}", padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "cost.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=RELAYS, help="beside the two in the ratio")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    names = [name for name in RELAYS if name in ("loopbreak", "plain relay", *(options.only or RELAYS))]
    rounds = [{name: asyncio.run(measure(name)) for name in names} for _ in range(options.rounds)]
    results = {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in FIGURES}
        for name in names
    }
    print(table(results))
    if options.write:
        page = DOCS / "performance.md"
        marked = re.compile(r"(?<=<!-- cost.py -->\n).*?(?=\n<!-- end -->)", re.DOTALL)
        page.write_text(marked.sub(table(results), page.read_text(encoding="utf-8")), encoding="utf-8")
        plot(results)


if __name__ == "__main__":
    main()
