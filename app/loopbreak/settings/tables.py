"""Tables of settings in our spelling, so that two spellings of one key merge as one."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from loopbreak.settings.errors import SettingError, SettingKey, dotted, shown
from loopbreak.settings.keys import entry_of, find_key, is_table, keys_of, spelled, type_at
from loopbreak_detectors.spelling import suggest

FlatTable = dict[SettingKey, Any]
"""Each value by its whole key. A table of request fields is one value, and so is an empty table."""


def merge(root: type[BaseModel], *layers: Mapping[str, Any], base: FlatTable | None = None) -> dict[str, Any]:
    """Later layers win, key by key. Raises SettingError for an unknown key or choice."""
    merged = dict(base or {})
    for layer in layers:
        merged |= with_names_of(nest(merged), flatten(root, layer))
    return nest(merged)


def flatten(root: type[BaseModel], value: Any, key: SettingKey = ()) -> FlatTable:
    """What a value sets at `key`, with keys and choices in our spelling. Raises SettingError."""
    kind = type_at(root, key)
    if (keys_of(kind) or entry_of(kind)) and not isinstance(value, Mapping):
        example = (*key, *["NAME"] * bool(entry_of(kind)), *list(keys_of(entry_of(kind) or kind))[:1])
        raise SettingError(key, f"expected a table, with keys such as {dotted(example)}")
    if not is_table(kind):
        return {key: respell(kind, key, value)}
    flat: FlatTable = {}
    for word, item in value.items():
        inner = find_key(root, [str(word)], place=key)
        values = flatten(root, item, inner)
        if inner in flat and flat[inner] != values.get(inner, {}):
            raise SettingError(inner, "is set twice, in two spellings")
        flat |= values
    return flat or ({key: {}} if key else {})


def respell(kind: Any, key: SettingKey, value: Any) -> Any:
    """A choice in our spelling, or a list split into its items. Pydantic checks the rest."""
    if get_origin(kind) is Literal:
        word = "off" if value is False else str(value)  # YAML and JSON users write `off` as false.
        if (choice := spelled(word, get_args(kind))) is None:
            hint = suggest(word[:80], filter(None, get_args(kind)))
            raise SettingError(key, f"unknown {shown(value)}; {hint}")
        return choice
    if get_origin(kind) is not tuple or isinstance(value, list | tuple):
        return value.strip() if kind is bool and isinstance(value, str) else value
    if not isinstance(value, str):
        raise SettingError(key, "expected a list of strings")
    if not re.match(r'\s*\[\s*["\]]', value):
        return [item.strip() for item in re.split("[,\n]", value) if item.strip()]
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise SettingError(key, "expected a JSON list, or items with commas between") from None


def with_names_of(earlier: Mapping[str, Any], flat: FlatTable) -> FlatTable:
    """Spells names as a nested table does. A variable cannot have a hyphen, and must reach `my-server`."""
    renamed = {}
    for key, value in flat.items():
        names, table = [], earlier
        for name in key:
            names.append(spelled(name, table) or name)
            table = inner if isinstance(inner := table.get(names[-1]), dict) else {}
        renamed[tuple(names)] = value
    return renamed


def nest(flat: FlatTable, into: dict[str, Any] | None = None) -> dict[str, Any]:
    """Puts the values into a nested table."""
    nested = {} if into is None else into
    for (*place, name), value in flat.items():
        table = nested
        for part in place:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        earlier = table[name] if isinstance(table.get(name), dict) else {}
        table[name] = earlier | value if isinstance(value, dict) else value
    return nested
