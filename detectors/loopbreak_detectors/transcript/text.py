"""Small helpers for reading and comparing text."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Set
from typing import Any

_COMPARED = 20_000
_PARSED_JSON = 1 << 20
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
_WORD = re.compile(r"\w+")
DIGITS = re.compile(r"\d+")


def load_object(text: str) -> dict[str, Any] | None:
    """The JSON object that this text is, if it is one of a size worth parsing."""
    if len(text) > _PARSED_JSON or not text[:100].lstrip().startswith("{"):
        return None
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def digest(*parts: str) -> str:
    """A short name for these texts, the same in every process."""
    return hashlib.blake2b("\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def clip(text: str, size: int) -> str:
    """One line of at most `size` characters that can always be encoded."""
    line = " ".join(text[: size * 4].split())
    if len(line) > size or len(text) > size * 4:
        line = line[: size - 1] + "…"
    return line.encode("utf-8", "replace").decode()


def ends(text: str, size: int) -> str:
    """The text, or its first and last `size` characters where it is longer than both."""
    return text if len(text) <= 2 * size else f"{text[:size]}\n{text[-size:]}"


def words(text: str) -> frozenset[str]:
    """Lower-cased words without punctuation. Scripts that use no spaces give pairs of characters."""
    sample = ends(text, _COMPARED // 2).lower()
    if sample.isascii():
        return frozenset(_WORD.findall(sample))
    pairs = {run[at : at + 2] for run in _UNSPACED.findall(sample) for at in range(max(1, len(run) - 1))}
    return frozenset(pairs.union(_WORD.findall(_UNSPACED.sub(" ", sample))))


def grams(text: str) -> frozenset[str]:
    """Every run of four characters."""
    sample = ends(text, _COMPARED // 2)
    return frozenset(sample[at : at + 4] for at in range(len(sample) - 3))


def jaccard(one: Set[str], other: Set[str]) -> float:
    """What two sets share, as a share of both."""
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if shared else 0.0


def overlap(one: Set[str], other: Set[str]) -> float:
    """What two sets share, as a share of the smaller."""
    shared = len(one & other)
    return shared / min(len(one), len(other)) if shared else 0.0
