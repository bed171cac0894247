"""Follows an exact copy of earlier text, long before it is a cycle."""

from __future__ import annotations

from loopbreak_detectors.stream.algorithms.periodic import matched
from loopbreak_detectors.stream.base import Lead
from loopbreak_detectors.stream.tape import Tape

_ANCHOR = 32
_SHARE = 0.5
"""A copy is suspect once it fills more than this share of the distance to its source."""
_NEAR = 512
_FAR = 16_384
_FAR_EVERY = 512
"""Sources beyond `_NEAR` are sought once in this many characters, and by a longer piece."""
_FAR_ANCHOR = 128


class Copying:
    __slots__ = ("_lag", "_seen", "_start")

    def __init__(self) -> None:
        self._lag = self._start = self._seen = 0

    def lead(self, tape: Tape) -> Lead | None:
        """The copy that the tape ends in, if it is long beside the distance to its source."""
        text, low, end = tape.view()
        fresh, self._seen = tape.end - self._seen, tape.end
        if self._lag and not (
            fresh <= end - low and text.endswith(text[end - fresh : end], low, end - self._lag)
        ):
            self._lag = 0
        if not self._lag or tape.end - self._start <= _SHARE * self._lag:
            if tape.end % _FAR_EVERY < fresh:
                self._seek(tape, text, low, end, _FAR_ANCHOR, _FAR)
            self._seek(tape, text, low, end, _ANCHOR, _NEAR)
        if self._lag and tape.end - self._start > _SHARE * self._lag:
            return Lead(self._start, self._lag, "copies")
        return None

    def _seek(self, tape: Tape, text: str, low: int, end: int, anchor: int, window: int) -> None:
        """Takes up the nearest source of the last `anchor` characters, if its copy is further on."""
        if end - low <= anchor:
            return
        at = text.rfind(text[end - anchor : end], end - window if end - window > low else low, end - 1)
        lag = end - anchor - at
        if at >= 0 and lag != self._lag:
            length = matched(text, low, end, lag, tape.reach)
            if not self._lag or length * self._lag > (tape.end - self._start) * lag:
                self._lag, self._start = lag, tape.end - length
