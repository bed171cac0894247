"""`loopbreak import`: another tool's settings as our TOML."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from loopbreak.cli.offline.terminal import BadInput, printable
from loopbreak.settings.files import read_text
from loopbreak.settings.importers.convert import convert
from loopbreak.settings.importers.sources import Found, from_environment, from_text
from loopbreak.settings.presets import PRESETS
from loopbreak_detectors import ConfigError


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(readable=False, path_type=Path))
@click.option(
    "--from",
    "tool",
    type=click.Choice(PRESETS, case_sensitive=False),
    help="Whose settings to read. By default the keys tell.",
)
def command(files: tuple[Path, ...], tool: str | None) -> None:
    """Print another tool's settings as a loopbreak TOML file, and list what could not be carried over.

    FILES are a loop-police.json, a guard.json, a dsh profile, or an env file with LOOP_* or OMA_*
    variables. With none, those variables are read from the environment.
    """
    try:
        imported = convert(_read(files, tool or ""))
    except ConfigError as error:
        raise BadInput(error) from None
    # TOML is UTF-8, whatever the terminal's encoding.
    click.echo(imported.toml().encode(), nl=False)
    if not sys.stdout.isatty():
        for key, why in imported.dropped.items():
            click.echo(printable(f"Not carried over: {key}: {why}"), err=True)


def _read(files: tuple[Path, ...], tool: str) -> Found:
    found: Found = {}
    for file in files:
        text = read_text(file)
        try:
            for owner, values in from_text(text, file.name, tool).items():
                found[owner] = found.get(owner, {}) | values
        except ConfigError as error:
            raise ConfigError(f"{file}: {error}") from None
    if not files:
        found = {
            owner: values for owner, values in from_environment(os.environ).items() if tool in ("", owner)
        }
    if not found:
        raise ConfigError("no file was given, and the environment has no LOOP_* or OMA_* variable to import")
    return found
