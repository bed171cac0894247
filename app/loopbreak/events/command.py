"""The command hook: a program that gets each event as its last argument."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from loopbreak.events.outbox import Delivery, SinkError
from loopbreak_detectors import ConfigError


def is_batch_file(program: str) -> bool:
    """Windows hands such a file's arguments to cmd.exe, which reads them as commands."""
    return sys.platform == "win32" and program.lower().rstrip(". ").endswith((".bat", ".cmd"))


def split_command(command: str) -> list[str]:
    """Splits a command into words, which quotes group. Windows keeps backslashes. Raises ConfigError."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape, lexer.quotes = "", '"'
    try:
        words = list(lexer)
    except ValueError as error:
        raise ConfigError(f"hook_cmd: {str(error).lower()}") from None
    if words and is_batch_file(words[0]):
        raise ConfigError("hook_cmd: a batch file would run the model's text as commands; name a program")
    return words


class CommandSink:
    """This sink runs the operator's command for each event, with the event as its last argument."""

    name = "command"
    workers = 4

    def __init__(self, command: str, timeout: float) -> None:
        self._words = split_command(command)
        self._timeout = timeout
        # Starting a process on the event loop would hold up every stream.
        self._threads = ThreadPoolExecutor(self.workers, "loopbreak-hook")
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    async def send(self, item: Delivery) -> None:
        await asyncio.wrap_future(self._threads.submit(self._run, item.body.decode()))

    async def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in list(self._running):
            _kill(process)

    def _run(self, event: str) -> None:
        program = self._words[0]
        try:
            process = subprocess.Popen(
                [*self._words, event],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={k: v for k, v in os.environ.items() if not k.upper().startswith("LOOPBREAK_")},
                start_new_session=True,
            )
        except OSError as error:
            raise SinkError(f"cannot run {program}: {error.strerror}") from None
        self._running.add(process)
        try:
            if status := process.wait(0 if self._closed else self._timeout):
                raise SinkError(f"{program} exited with status {status}")
        except subprocess.TimeoutExpired:
            _kill(process)
            process.wait()
            raise SinkError(f"{program} was killed after {self._timeout:g} s") from None
        finally:
            self._running.discard(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and whatever it started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        elif process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
