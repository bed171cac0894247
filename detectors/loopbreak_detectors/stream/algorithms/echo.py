"""Follows, piece by piece, lines that go on as a copy of the lines just before them."""

from __future__ import annotations

_NEAR = 168
"""The furthest that a line may be from the one that it copies."""
TAIL = 2 * _NEAR


class Echo:
    """Speaks from a line's first character, since even one duplicate line spoils a file."""

    __slots__ = ("lag", "start", "tail")

    def __init__(self) -> None:
        self.tail = ""
        """The latest text, while a copy goes on or a line is about to begin. Otherwise nothing is kept."""
        self.start: int | None = None
        """The offset of the copy's first line."""
        self.lag = 0
        """The distance from the copy to its source, or 0 if there is no copy."""

    def follow(self, tail: str, piece: str, size: int) -> None:
        """Takes the text's `tail`, which ends with `piece` at the offset `size`."""
        if self.start is None:
            back = len(piece) + 1
        elif tail.endswith(piece, 0, -self.lag):
            self.tail = tail[-TAIL:]
            return
        else:
            back = size - self.start + 1
        # The earliest line from which the rest of the text is a copy. No line that failed is tried again.
        at = tail.find("\n", -back if back < _NEAR else -_NEAR, -1)
        while at >= 0:
            if tail[at + 1] != "\n":
                source = tail.rfind(tail[at:], at - _NEAR if at > _NEAR else 0, -1)
                if source >= 0:
                    self.tail, self.start, self.lag = tail[-TAIL:], size - len(tail) + at + 1, at - source
                    return
            at = tail.find("\n", at + 1, -1)
        self.tail, self.start, self.lag = tail[-TAIL:] if piece[-1] == "\n" else "", None, 0
