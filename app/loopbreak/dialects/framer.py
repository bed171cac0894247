"""Splits a body into frames without changing a byte."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

# Only CR and LF end a line. U+2028 and its kin are legal inside JSON strings.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_TWO_OBJECT_LINES = re.compile(rb"(?:(?:event:.*+\n)?(?:data: ?)?\{.*\}\r?\n){2}")
_LONGEST_LINES = 1 << 14
_CR = ord("\r")
_BRACE_OR_QUOTE = re.compile(rb'[{}"]')
_ESCAPE_OR_QUOTE = re.compile(rb'\\.?|"', re.DOTALL)


class Framer(ABC):
    """Any split of the input gives the same frames, and the frames and `rest` join up to the input."""

    __slots__ = ("_buffer", "pending")

    def __init__(self) -> None:
        self._buffer = bytearray()
        self.pending = 0
        """The frame that is not yet complete has this many bytes."""

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        frames, start = [], 0
        while (end := self._next_end(start, len(buffer) - len(data))) > 0:
            frames.append(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        self.pending = len(buffer)
        return frames

    def rest(self) -> bytes:
        """Returns whatever is in no frame, at the end of the body."""
        rest = bytes(self._buffer)
        self._buffer.clear()
        self.pending = 0
        return rest

    def is_misframed(self) -> bool:
        """Tells whether the pending bytes show that no frame will ever end."""
        return False

    @abstractmethod
    def _next_end(self, start: int, seen: int) -> int:
        """Returns the end of the frame that begins at `start`, or 0. Bytes before `seen` were searched."""


class SseFramer(Framer):
    """A frame is an event with its blank line."""

    __slots__ = ("_has_cr",)

    def __init__(self) -> None:
        super().__init__()
        self._has_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if _CR in data:
            self._has_cr = True
        elif not self._buffer and data.find(b"\n\n") == len(data) - 2 >= 0:
            return [data]
        return super().feed(data)

    def is_misframed(self) -> bool:
        return bool(_TWO_OBJECT_LINES.match(self._buffer, 0, _LONGEST_LINES))

    def _next_end(self, start: int, seen: int) -> int:
        start = max(start, seen - 3)
        if not self._has_cr:
            found = self._buffer.find(b"\n\n", start)
            return found + 2 if found >= 0 else 0
        match = _BLANK_LINE.search(self._buffer, start)
        if match is None or (match.end() == len(self._buffer) and self._buffer.endswith(b"\r")):
            return 0  # A last CR may be the first half of a CRLF.
        return match.end()


class LineFramer(Framer):
    """A frame is a line."""

    __slots__ = ()

    def _next_end(self, start: int, seen: int) -> int:
        return self._buffer.find(b"\n", max(start, seen)) + 1


class ArrayFramer(Framer):
    """A frame is one object of a JSON array, with the bracket or comma before it."""

    __slots__ = ("_depth", "_escaped", "_quoted")

    def __init__(self) -> None:
        super().__init__()
        self._depth = 0
        self._quoted = self._escaped = False

    def _next_end(self, start: int, seen: int) -> int:
        at = max(start, seen)
        if self._escaped and at < len(self._buffer):
            at, self._escaped = at + 1, False
        while match := (_ESCAPE_OR_QUOTE if self._quoted else _BRACE_OR_QUOTE).search(self._buffer, at):
            mark, at = match[0], match.end()
            self._escaped = mark == b"\\"
            self._quoted ^= mark == b'"'
            self._depth = max(0, self._depth + (mark == b"{") - (mark == b"}"))
            if mark == b"}" and not self._depth:
                return at
        return 0


class WholeFramer(Framer):
    """The body is one frame, which is complete only at its end."""

    __slots__ = ()

    def _next_end(self, start: int, seen: int) -> int:
        return 0
