"""Cuts a stream into lines or sentences, in a form that ignores list numbers, case and spacing."""

from __future__ import annotations

import re

from loopbreak_detectors.stream.tape import Tape, TapeReader

SHORT_ITEM = 64
"""Numbered items this short may be equal and still be what was wanted, like the blanks of a form."""
_LONGEST = 512
_ORDINAL = re.compile(r"\n[ \t#*>(\[-]{0,24}+(?:[^\W\d]{1,12}+ ?)?+\d{1,6}+(?:[.:)\]](?!\d)|[．：、）章])")
_LAST_STOP = re.compile(r".*(?:[.!?](?= )|[。！？।؟۔])")


def without_ordinals(text: str) -> tuple[str, int]:
    """The text without the likes of "12." and "Step 12:" at the starts of lines, and how many there were."""
    return _ORDINAL.subn("\n", text)


class Passages:
    """The stream in pieces that end where a line or a sentence does, so that no list number is split."""

    __slots__ = ("_held", "_reader", "numbered", "start")

    def __init__(self) -> None:
        self._reader, self._held = TapeReader(), "\n"
        self.start = 0
        """About where the latest piece begins."""
        self.numbered = 0
        """Where a list number was last dropped."""

    def read(self, tape: Tape) -> str:
        self.start = max(0, self._reader.offset - len(self._held) + 1)
        text = self._held + self._reader.read(tape)
        cut = text.rfind("\n")
        if len(text) - cut > 64 and (stop := _LAST_STOP.match(text, cut + 48)):
            cut = stop.end()
        if len(text) - cut > _LONGEST:
            cut = max(text.rfind(" ", -32), text.rfind("，", -32), 0) or len(text)
        cut = max(cut, 0)
        self._held = text[cut:]
        piece, dropped = without_ordinals(text[:cut])
        if dropped:
            self.numbered = tape.end
        return piece.lower()
