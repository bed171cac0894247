"""The recent text of one channel, which its rules share."""

from __future__ import annotations

import json
import re

from loopbreak_detectors.detection import Channel

_FENCE = re.compile(r"\n[ \t]{0,12}(?:```|~~~)")
_FENCE_LENGTH = 16
"""The longest match of `_FENCE`. This much is scanned again, since a fence may be half written."""
_SLACK = 4096
"""Trimming copies the text, so it waits until this much is out of reach."""
_HALF_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3})?\Z")
_DECODER = json.JSONDecoder(strict=False)


class Tape:
    """Rules see at most `reach` characters before `end`, however much has arrived.

    That, and looking only at fixed offsets, is why no verdict depends on how the text was split.
    """

    __slots__ = ("_base", "_fenced", "_scanned", "_text", "channel", "end", "part", "reach")

    def __init__(self, channel: Channel, reach: int, part: int = 0) -> None:
        self.channel, self.reach, self.part = channel, reach, part
        self.end = 0
        self._text, self._base = "\n", -1  # The first line begins like any other.
        self._scanned, self._fenced = -1, False

    def append(self, text: str) -> None:
        # With one reference left to it, CPython grows the string in place.
        held, self._text = self._text, ""
        held += text
        self._text = held

    def trim(self) -> None:
        """Forgets what is out of reach."""
        spare = self.end - self.reach - self._base
        if spare > _SLACK:
            self.fenced()
            self._text, self._base = self._text[spare:], self._base + spare

    def since(self, start: int) -> str:
        """The text from this offset to `end`, as far as it is in reach."""
        first = self.end - self.reach if self.end > self.reach else 0  # Each look asks, and `max` is slow.
        return self._text[(start if start > first else first) - self._base : self.end - self._base]

    def latest(self, count: int) -> str:
        """The last characters that were appended, also those past `end`."""
        return self._text[-count:]

    def view(self) -> tuple[str, int, int]:
        """A string and the bounds within it of all that is in reach, to search without copying."""
        return self._text, max(self.end - self.reach, 0) - self._base, self.end - self._base

    def plain(self, start: int) -> str:
        """The text from this offset as its reader would see it: arguments lose their JSON escapes."""
        return self.unescaped(start) if self.channel == "tool_arguments" else self.since(start)

    def unescaped(self, start: int) -> str:
        """Returns the text from this offset as if it were inside a JSON string."""
        return _unescape(self.since(start))[0]

    def fenced(self) -> bool:
        """Whether a Markdown code fence is open at `end`."""
        for match in _FENCE.finditer(self._text, self._scanned - self._base, self.end - self._base):
            self._fenced, self._scanned = not self._fenced, match.end() + self._base
        self._scanned = max(self._scanned, self.end - _FENCE_LENGTH)
        return self._fenced


class TapeReader:
    """Hands one rule each piece of plain text once."""

    __slots__ = ("offset",)

    def __init__(self) -> None:
        self.offset = 0

    def read(self, tape: Tape) -> str:
        text, held = tape.since(self.offset), 0
        if tape.channel == "tool_arguments":
            text, held = _unescape(text)
        self.offset = tape.end - held
        return text


def _unescape(raw: str) -> tuple[str, int]:
    """A stretch of JSON with its escapes decoded, less an unfinished one, whose length is returned too."""
    if "\\" not in raw:
        return raw, 0
    text = raw.replace("\\\\", "\\u005c")
    half = _HALF_ESCAPE.search(text, max(0, len(text) - 5))
    held = len(half[0]) if half else 0
    quoted = text[: len(text) - held].replace('\\"', '"').replace('"', '\\"')
    try:
        return _DECODER.raw_decode(f'"{quoted}"')[0], held
    except ValueError:
        return raw, 0
