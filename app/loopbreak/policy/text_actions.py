"""Finds what a client may run in an answer's text, since none of it may arrive twice under a normal stop."""

from __future__ import annotations

from loopbreak.policy.structure import blocks
from loopbreak_detectors.steps.calls.text_calls import written_call


def actions(text: str) -> list[tuple[str, int]]:
    """Returns each complete structure without its white space, or else a call in words, with its end."""
    found = [
        ("".join(each.body.split()), each.start + len(each.text)) for each in blocks(text) if each.closed
    ]
    if not found and (written := written_call(text)) and written.certain and "<" not in text:
        return [(written.call.name + written.call.arguments.partition("\n")[0].strip(), len(text))]
    return found


def repeats_an_action(good: str, more: str, unit: str, *, lines: bool) -> bool:
    """Tells whether a client that has `more` beyond the `good` text has a second copy of an action.

    `unit` is the passage that loops, which `good` ends with. With `lines`, one inside a structure counts too.
    """
    if not 0 < len(unit.strip()) <= len(more.strip()):
        return False
    found, start = list(blocks(good + more)), len(good) - len(unit)
    if any(each.closed and each.start >= len(good) for each in found) or (not found and actions(more)):
        return True
    return lines and "\n" in unit and any(each.start + len(each.text) > start + 1 for each in found)
