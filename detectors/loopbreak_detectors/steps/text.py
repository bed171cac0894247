"""Small helpers for reading and comparing text."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Set
from itertools import filterfalse
from typing import Any

_COMPARED = 20_000
_PARSED_JSON = 1 << 20
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
_WORD = re.compile(r"\w+")
DIGITS = re.compile(r"\d+")
_JSON = json.JSONDecoder(strict=False)
_ASCII = bytes(range(128))
_WORD_BREAKS = bytes(byte if byte >= 128 or _WORD.match(chr(byte)) else ord(" ") for byte in range(256))


def load_object(text: str) -> dict[str, Any] | None:
    """The JSON object that this text is, if it is one of a size worth parsing."""
    if len(text) > _PARSED_JSON or not text[:100].lstrip().startswith("{"):
        return None
    try:
        value = _JSON.decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def digest(*parts: str) -> str:
    """A short name for these texts, the same in every process."""
    return hashlib.blake2b("\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def clip(text: str, size: int) -> str:
    """One line of at most `size` characters that can always be encoded."""
    enough = size + size // 4  # Unless the text is mostly white space.
    line = " ".join(text[:enough].split())
    if len(line) <= size and len(text) > enough:
        line = " ".join(text[: size * 4].split())
    if len(line) > size or len(text) > size * 4:
        line = line[: size - 1] + "…"
    return line.encode("utf-8", "replace").decode()


def ends(text: str, size: int) -> str:
    """The text, or its first and last `size` characters where it is longer than both."""
    return text if len(text) <= 2 * size else f"{text[:size]}\n{text[-size:]}"


def folded(text: str) -> str:
    """In lower case, so that it has each ASCII word that a pattern with `re.I` would find in the text."""
    if text.isascii():
        return text.lower()
    return text.replace("\u0130", "i").lower().replace("\u0131", "i").replace("\u017f", "s")


def has_other_digits(text: str) -> bool:
    """Whether it has digits beyond ASCII, which a pattern's `\\d` matches and a table of bytes cannot."""
    if text.isascii():
        return False
    return DIGITS.search(text.encode("utf-8", "ignore").translate(None, _ASCII).decode()) is not None


def without_digits(text: str) -> str:
    return DIGITS.sub("", text) if has_other_digits(text) else _translated(text, None, b"0123456789")


def _translated(text: str, table: bytes | None, deleted: bytes = b"") -> str:
    """Changes ASCII characters, many times faster than a pattern does."""
    return text.encode("utf-8", "surrogatepass").translate(table, deleted).decode("utf-8", "surrogatepass")


def words(text: str) -> frozenset[str]:
    """Lower-cased words without punctuation. Scripts that use no spaces give pairs of characters."""
    sample = ends(text, _COMPARED // 2).lower()
    pieces = frozenset(_translated(sample, _WORD_BREAKS).split())
    if sample.isascii():
        return pieces
    rest = " ".join(filterfalse(str.isascii, pieces))
    pairs = {run[at : at + 2] for run in _UNSPACED.findall(rest) for at in range(max(1, len(run) - 1))}
    return frozenset(pairs.union(filter(str.isascii, pieces), _WORD.findall(_UNSPACED.sub(" ", rest))))


def grams(text: str) -> frozenset[str]:
    """Every run of four characters."""
    sample = ends(text, _COMPARED // 2)
    return frozenset(sample[at : at + 4] for at in range(len(sample) - 3))


def jaccard(one: Set[object], other: Set[object]) -> float:
    """What two sets share, as a share of both."""
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if shared else 0.0


def overlap(one: Set[str], other: Set[str]) -> float:
    """What two sets share, as a share of the smaller."""
    shared = len(one & other)
    return shared / min(len(one), len(other)) if shared else 0.0
