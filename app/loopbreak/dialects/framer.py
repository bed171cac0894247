"""Splits an SSE body into frames without changing a byte."""

from __future__ import annotations

import re

# Only CR and LF end a line. U+2028 and its kin are legal inside JSON strings.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_CR = ord("\r")


class Framer:
    """Any split of the input gives the same frames, and the frames and `rest` join up to the input."""

    __slots__ = ("_buffer", "_has_cr", "pending")

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._has_cr = False
        self.pending = 0
        """Bytes of the frame that is not yet complete."""

    def feed(self, data: bytes) -> list[bytes]:
        """The frames that `data` completes, each with its blank line."""
        buffer = self._buffer
        if _CR in data:
            self._has_cr = True
        elif not buffer and data.find(b"\n\n") == len(data) - 2 >= 0:
            return [data]
        searched = max(0, len(buffer) - 3)
        buffer += data
        frames, start = [], 0
        while (end := self._next_end(max(start, searched))) > 0:
            frames.append(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        self.pending = len(buffer)
        return frames

    def rest(self) -> bytes:
        """At the end of the body, whatever lacks its blank line."""
        rest = bytes(self._buffer)
        self._buffer.clear()
        self.pending = 0
        return rest

    def _next_end(self, start: int) -> int:
        if not self._has_cr:
            found = self._buffer.find(b"\n\n", start)
            return found + 2 if found >= 0 else 0
        match = _BLANK_LINE.search(self._buffer, start)
        if match is None or (match.end() == len(self._buffer) and self._buffer.endswith(b"\r")):
            return 0  # A last CR may be the first half of a CRLF.
        return match.end()
