"""`loopbreak doctor`."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click

from loopbreak.cli import serve
from loopbreak.cli.admin_client import plain
from loopbreak.cli.checks.base_url import check_base_url
from loopbreak.cli.checks.finding import Finding, failed
from loopbreak.cli.checks.machine import check_port, check_store
from loopbreak.cli.checks.probe import KEY_VARIABLES, Probe, secrets_of
from loopbreak.cli.checks.streaming import check_streaming
from loopbreak.cli.checks.upstream import check_upstream
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.load import load_settings, parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.store.redact import redact
from loopbreak_detectors import ConfigError

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}
_OF_SERVE = ("upstream", "host", "port", "config", "assignments")


@click.command(params=[param for param in serve.command.params if param.name in _OF_SERVE])
@click.option("--model", default="", metavar="NAME", help="Also stream a few tokens from this model.")
@click.option(
    "--api",
    type=click.Choice(list(KEY_VARIABLES)),
    help="The API that your agent speaks. [default: chat, or Anthropic's or Google's own at their hosts]",
)
def command(
    config: Path | None, assignments: Sequence[str], model: str, api: str | None, **flags: str | None
) -> None:
    """Check the way from your agent to its model, and name the fix for each fault.

    Run it with the settings of `loopbreak serve`, in the shell that starts your agent. It spends no tokens
    unless it is given a model. The exit status is 0 if all is well, and 1 if not.
    """
    logging.getLogger("loopbreak").addHandler(silence := logging.NullHandler())  # The findings say it all.
    try:
        given = {name: value for name, value in flags.items() if value is not None}
        settings = load_settings(parse_assignments(assignments) | given, config)
        faults = asyncio.run(_report(settings, model, api))
    except ConfigError as error:
        _show(failed("settings", str(error), "Correct that setting, and run this again."), ())
        faults = 1
    finally:
        logging.getLogger("loopbreak").removeHandler(silence)
    click.echo(f"\n{faults} to fix." if faults else "\nNo fault found.")
    sys.exit(1 if faults else 0)


async def _report(settings: Settings, model: str, api: str | None) -> int:
    """Prints each finding as it is made, and returns the number of faults."""
    faults, secrets = 0, secrets_of(settings, os.environ)
    async for finding in _findings(settings, model, api):
        _show(finding, secrets)
        faults += finding.state == "FAIL"
    return faults


async def _findings(settings: Settings, model: str, api: str | None) -> AsyncIterator[Finding]:
    upstreams = Upstreams(settings)
    try:
        if not upstreams.named:
            yield failed("upstream", "none is set", "Give your model server's base URL with --upstream.")
        for number, name in enumerate(upstreams.named):
            # The options describe the agent's own model, which is at the first upstream.
            own_model, own_api = (model, api) if number == 0 else ("", None)
            probe, works = Probe.of(settings, upstreams, name, own_api, os.environ), True
            async for finding in check_upstream(probe, own_model):
                works &= finding.state != "FAIL"
                yield finding
            if works and number == 0:
                yield await check_streaming(probe, own_model)
    finally:
        await upstreams.close()
    yield await check_store(settings)
    yield await check_port(settings)
    yield await check_base_url(settings, api, os.environ)


def _show(finding: Finding, secrets: Sequence[str]) -> None:
    state = click.style(f"{finding.state:<4}", fg=_COLOURS[finding.state])
    click.echo(f"{state}  {finding.subject:<9} {plain(redact(finding.text, secrets))}")
    if finding.advice:
        click.echo(f"{'':<16}{plain(redact(finding.advice, secrets))}")
