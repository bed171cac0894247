"""Settings that arrive as text, such as `retry.budget=1`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from loopbreak.settings.errors import SettingError, dotted
from loopbreak.settings.keys import entry_of, find_key, keys_of, type_at
from loopbreak.settings.model import Settings
from loopbreak.settings.tables import FlatTable, flatten, nest, with_names_of
from loopbreak_detectors import ConfigError

_PART = r""""[^"]*"|'[^']*'|[^.="']+"""
_ASSIGNMENT = re.compile(rf"\s*((?:{_PART})(?:\.(?:{_PART}))*) *=(.*)", re.DOTALL)
_DEEPEST = 32


def parse_assignments(items: Iterable[str]) -> dict[str, Any]:
    """Turns `a.b.c=value` items into a nested table, in our spelling. Raises ConfigError."""
    table: dict[str, Any] = {}
    for item in items:
        match = _ASSIGNMENT.fullmatch(item)
        if match is None:
            # What follows the key may be a secret.
            start = re.split(r"[^\w.-]", item.strip(), maxsplit=1)[0][:80]
            raise ConfigError(f"'{start}': expected KEY=VALUE, such as retry.budget=1")
        words = [part.strip().strip("\"'") for part in re.findall(_PART, match[1])]
        nest(with_names_of(table, assign(words, match[2].strip(), ".")), into=table)
    return table


def assign(words: Sequence[str], text: str, separator: str) -> FlatTable:
    """What a text sets at the key that `words` spell. Raises ConfigError."""
    if len(words) > _DEEPEST:
        raise ConfigError(f"{dotted(tuple(words[:3]))[:80]}: the key has too many parts")
    key = find_key(Settings, words, separator)
    kind, value = type_at(Settings, key), text
    if kind in (bool, int, float, Any) or keys_of(kind) or entry_of(kind):
        try:
            value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except (ValueError, RecursionError):
            if text.startswith("{"):  # Anything else is left for the model to name.
                raise SettingError(key, "is not valid JSON") from None
    # At the top, None would mean that nothing was given.
    return flatten(Settings, text if value is None and len(key) == 1 else value, key)
