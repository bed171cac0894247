"""`loopbreak run`."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click
from pydantic import SecretStr

from loopbreak.budget.accounts import MEASURES
from loopbreak.cli import serve
from loopbreak.cli.launch.agents import AgentCommand, main_api, recognise
from loopbreak.cli.launch.child import run_child
from loopbreak.cli.launch.routes import HOST, Routes
from loopbreak.cli.launch.summary import Summary, summarise
from loopbreak.server import Server, listen
from loopbreak.settings.load import load_settings, parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.store.open import StoreFormatError
from loopbreak_detectors import ConfigError


@click.command(
    context_settings={"allow_interspersed_args": False},
    params=[
        param for param in serve.command.params if param.name not in ("upstream", "host", "port", "workers")
    ],
)
@click.option("--upstream", metavar="URL", help="The model server's base URL. [default: the agent's own]")
@click.option("--port", metavar="PORT", default="0", help="Loopback port to listen on. [default: a free one]")
@click.option("--budget-tokens", metavar="N", help="Most input and output tokens for the whole run.")
@click.option("--budget-requests", metavar="N", help="Most upstream calls for the whole run.")
@click.option("--budget-seconds", metavar="N", help="Most seconds with a request open, for the whole run.")
@click.option("--budget-cost", metavar="USD", help="Most US dollars for the whole run.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one line of JSON.")
@click.option(
    "--summary",
    "summary_file",
    type=click.File("w", encoding="utf-8", lazy=False),
    metavar="FILE",
    help="Also write the summary to this file, as JSON.",
)
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    words: Sequence[str],
    as_json: bool,
    summary_file: TextIO | None,
    config: Path | None,
    assignments: Sequence[str],
    **flags: str | None,
) -> None:
    """Run an agent through a proxy of its own, and print a summary to stderr.

    The exit status is the agent's, except 123 if a budget was spent, 122 if it was halted, and 121 if it
    succeeded but no request was inspected.
    """
    try:
        given = {name: value for name, value in flags.items() if value is not None}
        limits = [
            f"run_budget.{each}={given.pop(f'budget_{each}')}"
            for each in MEASURES
            if f"budget_{each}" in given
        ]
        settings = load_settings(parse_assignments([*assignments, *limits]) | given, config)
        routes = Routes(_private(settings), os.environ, main_api(words))
        agent = recognise(words, routes, os.environ)
        serve.prepare_process(routes.settings)
        for warning in routes.warnings:
            click.echo(f"loopbreak: {warning}", err=True)
        summary = serve.run_loop(_run(routes, agent, has_own_token=bool(settings.admin_token)))
    except (ConfigError, StoreFormatError) as error:
        raise serve.CannotStart(str(error)) from None
    line = json.dumps(dataclasses.asdict(summary))
    if summary_file:
        click.echo(line, summary_file)
    click.echo(line if as_json else summary.text(), err=True)
    sys.exit(summary.status)


def _private(settings: Settings) -> Settings:
    """Returns settings for plain HTTP on loopback, whatever a shared settings file says."""
    # A token that the proxy made would be in the store, where the agent could ask for it.
    token = settings.admin_token or SecretStr(secrets.token_urlsafe(32))
    values = {"host": HOST, "tls_cert": None, "tls_key": None, "admin_token": token, "workers": 1}
    if "log_level" not in settings.model_fields_set:  # Our lines would tear an agent's full-screen display.
        values["log_level"] = "error" if sys.stderr.isatty() else "warning"
    if sys.stderr.isatty():
        values["request_log"] = "off"
    return settings.model_copy(update=values)


def _dashboard(origin: str, made: SecretStr | None) -> str:
    """Says where the dashboard is, and how to sign in if the run `made` its own token."""
    line = f"loopbreak: dashboard at {origin}/loopbreak/"
    if made is None:
        return line
    # A file or a CI log would keep the token where the agent, or anyone, could read it.
    if not sys.stderr.isatty():
        return f"{line} (to sign in, start the run with admin_token set)"
    return f"{line} (token for this run: {made.get_secret_value()})"


async def _run(routes: Routes, agent: AgentCommand, *, has_own_token: bool) -> Summary:
    listeners = {name: listen(routes.settings.model_copy(update={"port": 0})) for name in routes.ports}
    routes.ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
    server = Server(routes.settings, list(listeners.values()), routes.choose)
    serving = asyncio.create_task(server.serve())
    try:
        while not server.ready():
            if (await asyncio.wait([serving], timeout=0.01))[0]:
                raise serving.exception() or ConfigError("the proxy stopped before it was ready")
        origin = f"http://{HOST}:{server.port}"
        words, variables = agent.aim(origin)
        click.echo(_dashboard(origin, None if has_own_token else routes.settings.admin_token), err=True)
        returncode = await run_child(words, routes.environment(os.environ, origin) | variables)
    finally:
        server.stop(wait=False)
        await serving
    halt = server.hub.last_halt
    return summarise(server.hub.stats.own, returncode, halt.state if halt else "")
