"""Keys and choices as users spell them."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable


def spelled(word: object, choices: Collection[str]) -> str | None:
    """The choice that `word` spells, whatever its case and whether it has hyphens or underscores."""
    folded = str(word).strip().lower().replace("-", "_")
    if folded in choices:
        return folded
    return next((choice for choice in choices if choice.replace("-", "_") == folded), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest right word, or else all of them."""
    known = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"did you mean '{known[nearest[0]]}'?" if nearest else "choose from " + ", ".join(known.values())


def unknown(word: object, choices: Iterable[str]) -> str:
    """What is wrong with a word that spells none of the choices."""
    return f"unknown '{word}'; {suggest(str(word), choices)}"
