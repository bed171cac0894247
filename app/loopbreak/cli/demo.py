"""`loopbreak demo`: two loops, each without and then with the real proxy."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import click
import httpx
from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from loopbreak.cli.demo_agent import MAX_TOKENS, MAX_TURNS, DemoAgent, DemoTurn
from loopbreak.cli.demo_model import RESULTS, STUCK, ScriptedModel
from loopbreak.server import Server
from loopbreak.settings.load import load_settings

WIDTH = 100


@dataclass(frozen=True, slots=True)
class Scene:
    title: str
    task: str
    uses_tools: bool


SCENES = (
    Scene("Stream loop", "Write a function that loads a JSON file.", uses_tools=False),
    Scene("Tool loop", "Run the tests.", uses_tools=True),
)


@dataclass(slots=True)
class DemoRun:
    """A run is one scene, played with or without the proxy. Calls and tokens are counted at the model."""

    scene: Scene
    proxied: bool
    agent: DemoAgent
    notes: dict[int, str] = field(default_factory=dict)
    """Each turn's note is what the model was last given, less what the agent sent."""
    calls: int = 0
    tokens: int = 0
    seconds: float = 0

    @property
    def ending(self) -> Text:
        if self.agent.finished:
            return Text("done", "bold green")
        endings = {"length": "out of tokens", "tool_calls": "out of turns"}
        return Text(endings.get(self.agent.turns[-1].finish, "halted"), "bold red")


@contextlib.asynccontextmanager
async def _proxy(upstream: str) -> AsyncIterator[str]:
    """Runs the real server with default settings, whatever the user's are, and a temporary store."""
    with tempfile.TemporaryDirectory(prefix="loopbreak-demo-") as folder:
        flags = {"upstream": upstream, "port": 0, "store": Path(folder, "store.db")}
        server = Server(load_settings(flags, environ={}))
        # In its own thread the server leaves Ctrl-C to us.
        serving = asyncio.create_task(asyncio.to_thread(asyncio.run, server.serve()))
        try:
            while not (server.ready() or serving.done()):
                await asyncio.sleep(0.01)
            if serving.done():
                raise click.ClickException(f"the proxy did not start: {serving.exception()}")
            yield f"http://127.0.0.1:{server.port}/v1"
        finally:
            server.stop(wait=False)
            await asyncio.wait([serving])


async def _play(console: Console, model: ScriptedModel, run: DemoRun) -> None:
    calls, tokens, started = model.calls, model.tokens, time.monotonic()
    sent = run.scene.task
    with Live(console=console, get_renderable=lambda: _transcript(run), refresh_per_second=20):
        async for turn in run.agent.work():
            seen, earlier = model.last_messages, len(run.agent.turns) - 1
            if note := seen[-1]["content"].removeprefix(sent).strip():
                shown = sum(message["role"] == "tool" for message in seen)
                fold = f"The model is shown {shown} of its {earlier} turns, and this note:\n"
                run.notes[earlier] = (fold if shown < earlier else "") + note.replace("\n\n", "\n")
            sent = RESULTS.get(turn.command, "")
    console.print(end="\n" if console.is_terminal else "\n\n")
    run.calls, run.tokens, run.seconds = (
        model.calls - calls,
        model.tokens - tokens,
        time.monotonic() - started,
    )


def _times(count: int) -> tuple[str, str]:
    return f" x{count}" if count > 1 else "", "bold yellow"


def _rows(turn: DemoTurn, note: str, count: int) -> list[tuple[str, Text]]:
    """Returns the rows of a turn that came `count` times in a row, with the proxy's part first."""
    rows = []
    opening, stuck, _ = turn.text.partition(STUCK)
    rest = turn.text.rpartition(STUCK)[2] if turn.finish != "length" else ""
    if turn.intervention:
        verdict = f"{turn.intervention['rule']}: {turn.intervention['action']}"
        rows.append(("proxy", Text.assemble((verdict, "bold cyan"), (f"\n{note}" if note else "", "cyan"))))
    if stuck:
        copies = _times(turn.text.count(STUCK))
        rows.append(
            ("model", Text.assemble(opening, (STUCK.rstrip(), "yellow"), copies, rest and "\n", rest))
        )
    elif rest.strip():
        rows.append(("model", Text(rest.strip())))
    if turn.command:
        rows.append(("model", Text.assemble(f"$ {turn.command}", _times(count))))
        rows.append(("tool", Text(RESULTS[turn.command], "dim")))
    return rows


def _transcript(run: DemoRun) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", justify="right", min_width=7)
    table.add_column(overflow="fold")
    table.add_row("user", Text(run.scene.task))
    turns = [(turn, run.notes.get(index, "")) for index, turn in enumerate(run.agent.turns)]
    for _, alike in itertools.groupby(turns, lambda each: (each[0].text, each[0].command, each[1])):
        group = list(alike)
        for row in _rows(*group[0], len(group)):
            table.add_row(*row)
    return table


def _summary(runs: list[DemoRun]) -> Table:
    table = Table("", "Proxy", "Ending", box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for heading in ("Tokens", "Model calls", "Tool runs", "Seconds"):
        table.add_column(heading, justify="right")
    for run in runs:
        tools = sum(bool(turn.call) for turn in run.agent.turns)
        figures = (f"{run.tokens:,}", str(run.calls), str(tools), f"{run.seconds:.1f}")
        title, proxy = ("", "on") if run.proxied else (run.scene.title, "off")
        table.add_row(title, proxy, run.ending, *figures)
    return table


async def _demo(console: Console) -> list[DemoRun]:
    model, runs = ScriptedModel(), []
    async with model.serving(), _proxy(model.url) as proxy_url:
        for scene, proxied in itertools.product(SCENES, (False, True)):
            run = DemoRun(
                scene, proxied, DemoAgent(proxy_url if proxied else model.url, scene.task, scene.uses_tools)
            )
            title = f"{scene.title}, {'with' if proxied else 'without'} loopbreak"
            console.rule(Text(title, "bold"), align="left", style="green" if proxied else "red")
            await _play(console, model, run)
            runs.append(run)
    return runs


@click.command("demo")
def command() -> None:
    """Show two loops, without and with the proxy. Needs no key or network."""
    console = Console(highlight=False)
    console.width = min(console.width, WIDTH)
    console.print(
        "A scripted model gets stuck. The proxy is the real one, with default settings.\n"
        f"The agent allows {MAX_TOKENS:,} tokens a reply, and {MAX_TURNS} turns.\n"
    )
    os.environ["no_proxy"] = "*"  # The user's HTTP_PROXY could not reach our model.
    logger = logging.getLogger("loopbreak")
    level = logger.level
    logger.setLevel(logging.ERROR)  # Detections are shown in their place in the transcript.
    try:
        runs = asyncio.run(_demo(console))
    except (OSError, httpx.HTTPError) as error:
        raise click.ClickException(f"the demo could not run: {error}") from None
    finally:
        logger.setLevel(level)
    console.print(_summary(runs))
    if not all(run.agent.finished for run in runs if run.proxied):
        raise click.ClickException("the proxy did not get the model out of its loop")
    console.print("\nFor your own agent:\n  loopbreak serve --upstream https://api.openai.com/v1")
    console.print("  export OPENAI_BASE_URL=http://127.0.0.1:8787/v1")
