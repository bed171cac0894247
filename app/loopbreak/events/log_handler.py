"""Writes the log to stderr, and never waits for whoever reads it."""

from __future__ import annotations

import logging
import os
import select
import sys

BACKLOG = 4 << 20
"""This many bytes of lines may wait for a reader that has stalled."""
_LAST_WAIT_SECONDS = 1


def stderr_handler() -> logging.Handler:
    """Returns the usual handler where a stream cannot be asked whether it has room."""
    is_pollable = sys.platform != "win32" and sys.stderr is not None and sys.stderr is sys.__stderr__
    return UnblockedHandler(sys.stderr.fileno()) if is_pollable else logging.StreamHandler()


class UnblockedHandler(logging.Handler):
    """A full pipe or a paused terminal would stop the event loop, and so every stream.

    What does not fit goes out with a later line. The descriptor itself stays blocking, since the agent
    of `loopbreak run` shares it.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor, self._backlog, self._dropped = descriptor, bytearray(), 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write(0)
            if len(self._backlog) > BACKLOG:
                self._dropped += 1
                return
            if self._dropped:
                words = f"{self._dropped} lines of this log were dropped, since nothing was reading it"
                self._add(logging.LogRecord("loopbreak", logging.WARNING, "", 0, words, None, None))
                self._dropped = 0
            self._add(record)
            self._write(0)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Writes what waits, for as long as the reader keeps taking it. `logging` calls this at exit."""
        self._write(_LAST_WAIT_SECONDS)

    def _add(self, record: logging.LogRecord) -> None:
        self._backlog += (self.format(record) + "\n").encode(errors="backslashreplace")

    def _write(self, seconds: float) -> None:
        while self._backlog and select.select((), (self._descriptor,), (), seconds)[1]:
            # Room is certain for only this much. Whole lines keep those of several workers apart.
            size = self._backlog.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
            del self._backlog[: os.write(self._descriptor, self._backlog[:size])]
