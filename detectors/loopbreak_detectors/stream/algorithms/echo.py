"""Follows, piece by piece, lines that go on as a copy of the lines just before them."""

from __future__ import annotations

_NEAR = 168
"""The furthest that a line may be from the one that it copies."""
TAIL = 2 * _NEAR
_STRADDLE = 32
"""A copy that begins within this many characters of a piece's start takes the whole piece with it."""


class Echo:
    """Speaks from a line's first character, since even one duplicate line spoils a file."""

    __slots__ = ("_break", "_straddle", "lag", "start", "tail")

    def __init__(self) -> None:
        self.tail = ""
        """The latest text, while a copy goes on or a line is about to begin. Otherwise nothing is kept."""
        self.start: int | None = None
        self.lag = 0
        """The distance from the copy to its source, or 0 if there is no copy."""
        self._break = 0
        """The offset of the line break before the copy."""
        self._straddle = (0, 0)
        """The bounds of the latest piece that ended one line and began another."""

    def follow(self, tail: str, piece: str, size: int) -> None:
        """Takes the text's `tail`, which ends with `piece` at the offset `size`."""
        earlier = self._straddle
        if "\n" in piece and "\n" in piece[:-1].lstrip():
            self._straddle = (size - len(piece), size)
        if not self.lag:
            back = len(piece) + 1
        elif tail.endswith(piece, 0, -self.lag):
            self.tail = tail[-TAIL:]
            return
        else:
            back = size - self._break
        # The earliest line from which the rest of the text is a copy. No line that failed is tried again.
        at = tail.find("\n", -back if back < _NEAR else -_NEAR, -1)
        while at >= 0:
            if tail[at + 1] != "\n":
                source = tail.rfind(tail[at:], at - _NEAR if at > _NEAR else 0, -1)
                if source >= 0:
                    self._begin(size - len(tail) + at, earlier)
                    self.tail, self.lag = tail[-TAIL:], at - source
                    return
            at = tail.find("\n", at + 1, -1)
        self.tail, self.start, self.lag = tail[-TAIL:] if piece[-1] == "\n" else "", None, 0

    def _begin(self, line_break: int, earlier: tuple[int, int]) -> None:
        if line_break != self._break:
            # A piece is passed on whole, and a line that is begun gets finished, so the whole piece waits.
            first, end = self._straddle if self._straddle[0] <= line_break else earlier
            straddles = line_break - _STRADDLE < first <= line_break < end - 1
            self._break, self.start = line_break, first if straddles else line_break + 1
