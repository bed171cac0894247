"""Runs the agent on our own terminal, and passes signals on to it."""

from __future__ import annotations

import asyncio
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

import click

from loopbreak.events.command import is_batch_file

_TYPED = ("SIGINT", "SIGQUIT")
_PASSED = (*_TYPED, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_CMD_SYNTAX = frozenset("%^&|<>\r\n")


async def run_child(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Runs the agent, and returns its exit status or minus the signal that ended it."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        # The terminal gave the agent that key press too, and many agents quit on a second one.
        elif not (signal.Signals(number).name in _TYPED and _in_foreground()):
            process.send_signal(number)

    for name in _PASSED:
        # A signal that we were told to ignore, as by nohup, stays ignored for the agent.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), pass_on)
    try:
        process = subprocess.Popen(located(command), env=environ, close_fds=False)
    except OSError as error:
        click.echo(f"Error: cannot run {command[0]!r}: {error.strerror}", err=True)
        raise click.exceptions.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    for number in early:
        process.send_signal(number)
    return await asyncio.to_thread(process.wait)


def located(command: Sequence[str]) -> Sequence[str]:
    """Windows itself looks only for `NAME.exe`, and npm installs an agent as `NAME.cmd`. Raises OSError."""
    program = shutil.which(command[0]) or command[0]
    if is_batch_file(program) and not _CMD_SYNTAX.isdisjoint("".join(command[1:])):
        problem = "cmd.exe would act on % ^ & | < > or a line end in its arguments; use a file or stdin"
        raise OSError(errno.EINVAL, problem)
    return [program, *command[1:]]


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
