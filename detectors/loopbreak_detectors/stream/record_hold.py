"""Where a second copy of records may begin. A client cannot give back half of one, or the comma before."""

from __future__ import annotations

from collections.abc import Callable

from loopbreak_detectors.stream.algorithms.periodic import matched
from loopbreak_detectors.stream.base import Lead
from loopbreak_detectors.stream.records import is_field, is_row, opens_data

_STRIDE = 32
_ANCHOR = 16
"""A copy shows once it is this long, so this many characters always wait."""
_WINDOW = 4096
_LINE, _LINE_STRIDE = 1024, 48
"""This much of a line is read, and of short lines only one in this many characters."""
_SEPARATOR = 64
_WEIGHED = 96
"""Reading the request is dear, so only a copy of this length is held against it."""
_NEVER = 1 << 62


class RecordHold:
    """Notices JSON and rows by the starts of their lines, and then follows the longest copy at their end."""

    def __init__(self, latest: Callable[[int], str], json_mode: bool) -> None:
        """`latest` returns at least so many of the last characters, if there are as many."""
        self._latest, self._json_mode = latest, json_mode
        self.start = 0 if json_mode else None
        """Text waits from this offset on. It is None outside data."""
        self.due = self._lag = self._copy = self._separator = self._seen = self._next_line = 0
        self._wanted, self._next_weighing = False, 0
        self._begins_line = not json_mode

    def follow(self, piece: str, size: int, is_wanted: Callable[[Lead], bool]) -> None:
        """Must see each piece that holds a line break or brings the channel's `size` to `due`."""
        if not self._json_mode and (self._begins_line or "\n" in piece):
            self._read_lines(piece, size)
        if self.start is not None and size >= self._seen + _STRIDE:
            self.start = self._find_copy(size, is_wanted)
        self.due = 0 if self._begins_line else _NEVER if self.start is None else self._seen + _STRIDE

    def _read_lines(self, piece: str, size: int) -> None:
        _, ended, line = piece.rpartition("\n")
        opens = opens_data(piece if self._begins_line else piece.partition("\n")[2])
        self._begins_line = not line.strip()
        is_data = self.start is not None
        if ended and size >= self._next_line:
            self._next_line = size + _LINE_STRIDE
            last = self._latest(len(piece) + _LINE)[: -len(line) - 1].rpartition("\n")[2]
            ink = last.lstrip()[:1]
            goes_on = is_data and ink != "`" and (not ink.isalpha() or is_field(last))
            is_data = goes_on or opens_data(last) or is_row(last)
        if not (is_data or opens):
            self.start = None
        elif self.start is None:
            self.start, self._lag, self._seen = size - len(piece), 0, size - len(piece)

    def _find_copy(self, size: int, is_wanted: Callable[[Lead], bool]) -> int:
        text, fresh, self._seen = self._latest(_WINDOW), size - self._seen, size
        end = len(text)
        if not (self._lag and fresh < end and text.endswith(text[-fresh:], 0, -self._lag)):
            self._lag, length = 0, _ANCHOR - 1
            while length < end and (at := text.rfind(text[-length - 1 :], max(0, end - _WINDOW), -1)) >= 0:
                self._lag = end - length - 1 - at
                length = matched(text, 0, end, self._lag, end)
            self._copy = size - length
            before = text[max(0, end - length - _SEPARATOR) : max(0, end - length)]
            self._separator = len(before) - len(before.rstrip(", \t\r\n"))
            self._wanted, self._next_weighing = False, self._copy + max(_WEIGHED, 2 * self._lag)
        if self._lag and size >= self._next_weighing:
            self._wanted = is_wanted(Lead(self._copy, self._lag, "copies"))
            self._next_weighing = size + (_STRIDE if self._wanted else size - self._copy)
        return size if self._wanted else self._copy - self._separator
