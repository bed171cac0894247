"""A run of whitespace: the detector behind whitespace_loop."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.stream.base import Lead, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape, TapeReader

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\u2800\u3164\ufeff"), " ")
_LEAD = 96
"""A run this long is suspect. Indentation and padding are shorter."""


@dataclass(frozen=True, slots=True)
class WhitespaceOptions:
    min_span: int = option(900, "Whitespace characters in a row. 0 turns the rule off.", safe=1200, eager=500)
    json_span: int = option(
        300, "The same in JSON mode, where no layout needs as many. 0 means `min_span`.", safe=600
    )


class Whitespace(TapeDetector):
    def __init__(self, options: WhitespaceOptions, context: PromptContext) -> None:
        self.shortest = (context.json_mode and options.json_span) or options.min_span
        self._reader, self._run, self._start = TapeReader(), 0, 0

    def lead(self, tape: Tape) -> Lead | None:
        return Lead(self._start + 1, 1, "copies") if self._run >= _LEAD else None

    def look(self, tape: Tape) -> TapeFinding | None:
        text = self._reader.read(tape)
        ink = text.rstrip()
        if ink and ord(ink[-1]) in _INVISIBLE:
            ink = ink.translate(_INVISIBLE).rstrip()
        if ink:
            self._run = len(text) - len(ink)
            self._start = tape.end - self._run
        else:
            self._run += len(text)
        if self._run < self.shortest:
            return None
        did = f"ran on for {self._run:,} characters of whitespace"
        return TapeFinding("whitespace", did, text[-16:], self._start, self._start + 1, {"length": self._run})
