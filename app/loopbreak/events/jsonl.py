"""The JSONL log: a line for each event."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopbreak.events.outbox import Delivery, SinkError

# Without O_NONBLOCK a pipe that nobody reads would hold the thread, and the process's exit, for ever.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)


class JsonlSink:
    """This sink appends each event to a file, as one line of JSON."""

    name = "log"
    workers = 1

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        self._thread = ThreadPoolExecutor(1, "loopbreak-log")
        self._torn = False

    async def send(self, item: Delivery) -> None:
        try:
            await asyncio.wrap_future(self._thread.submit(self._append, item.body))
        except OSError as error:
            raise SinkError(f"{self._path}: {error.strerror}") from None

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _append(self, body: bytes) -> None:
        """Opens the file for this one write, so that it can be rotated and replicas can share it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        line = b"\n" * self._torn + body + b"\n"
        file = os.open(self._path, _FLAGS, 0o600)
        try:
            self._torn = os.write(file, line) < len(line)
        finally:
            os.close(file)
        if self._torn:
            raise SinkError(f"{self._path}: only part of a line could be written")
