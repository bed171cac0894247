"""The `loopbreak` command. Each subcommand is a module of that name with a click `command`."""

from __future__ import annotations

import importlib

import click

from loopbreak import __version__

COMMANDS = ("serve", "run", "doctor", "demo", "analyze", "rules", "import", "control", "report")


class _Lazy(click.Group):
    """Imports only the subcommand that runs, which keeps the server's memory small."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Flags with no subcommand are for `serve`, since `docker run IMAGE --mode watch` drops that word."""
        for_serve = args and args[0].startswith("--") and args[0] not in ("--", "--help", "--version")
        return super().parse_args(ctx, ["serve", *args] if for_serve else args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="loopbreak")
def main() -> None:
    """Get LLM agents out of loops."""
