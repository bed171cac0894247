"""A result as a set of lines, so that one is known again in another order or another range."""

from __future__ import annotations

from array import array

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.results.parse import output_of
from loopbreak_detectors.steps.text import without_digits

_EXAMINED = 100_000
_ECHO = 8
"""A shorter query may occur in a result by chance."""


def lines_of(message: Message, call: ParsedCall) -> array[int]:
    """Returns a hash of each line or JSON record, apart from what only repeats the call."""
    found: tuple[str, array[int]] | None = message.memo.get(lines_of)
    if found is None or found[0] != call.pattern:
        text = output_of(message).text
        head = text[:_EXAMINED]
        if len(call.pattern) >= _ECHO:
            head = head[:500].replace(call.pattern, "", 1) + head[500:]
        if head.startswith(("{", "[")):
            head = head.replace("{", "\n").replace("}", "\n")
        lines = [line for each in head.splitlines() if (line := each.strip(" \t,[]"))]
        if call.kind == "read" and len(lines) > 2:
            # A tool says which range it shows before or after the lines.
            lines[:: len(lines) - 1] = (_without_range(lines[0]), _without_range(lines[-1]))
        hashes = array("q", {*map(hash, [*lines, text[_EXAMINED:], *message.media])} - {hash("")})
        found = message.memo[lines_of] = call.pattern, hashes
    return found[1]


def _without_range(line: str) -> str:
    return without_digits(line) if "lines" in line.lower() else line
