"""The keys that a settings model has, and the one that a user's words spell.

A key's type is a model for a section, `dict[str, model]` for a table whose entries the user names,
`dict[str, Any]` for request fields, or else the type of one value.
"""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from loopbreak.settings.errors import SettingError, SettingKey, dotted
from loopbreak.settings.field_types import Partial

FILE_SUFFIX = "_file"
REQUEST_FIELDS = dict[str, Any]
_SECRETS = (SecretStr, tuple[SecretStr, ...])


class UnknownKey(SettingError):
    """`nearest` is the whole key that was probably meant, or empty."""

    def __init__(self, root: type[BaseModel], place: SettingKey, words: Sequence[str]) -> None:
        section = type_at(root, place)
        self.nearest = _nearest(section, place, words)
        self.listing = "choose from " + ", ".join(keys_of(section))
        hint = f"did you mean '{dotted(self.nearest)}'?" if self.nearest else self.listing
        # In TOML, a key that is added at the end of a file lands in the last table.
        if place and (top := spelled(words[0], root.model_fields)):
            hint = f"'{top}' is a top-level key, and goes above the first [table]"
        super().__init__((*place, words[0][:80]), f"unknown setting; {hint}")


def fold(word: str) -> str:
    """What all spellings of a key or a choice have in common."""
    return word.strip().lower().replace("-", "_")


def spelled(word: str, choices: Collection[str]) -> str | None:
    """The choice that `word` spells, in any case and with hyphens or underscores."""
    if word in choices:
        return word
    folded = fold(word)
    return next((choice for choice in choices if fold(choice) == folded), None)


@functools.cache
def keys_of(section: Any) -> Mapping[str, Any]:
    """The type of each key of a section. Each secret also has a key that names a file."""
    keys = {}
    for name, field in getattr(section, "model_fields", {}).items():
        keys[field.alias or name] = kind = _plain(field.annotation, *field.metadata)
        if kind in _SECRETS or name == "webhook_url":  # Chat services put the secret in the URL.
            keys[name + FILE_SUFFIX] = str
    return keys


def _plain(annotation: Any, *metadata: object) -> Any:
    """The type without its validators and without None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if models := [each.model for each in metadata if isinstance(each, Partial)]:
        return models[0]
    if origin in (Annotated, Union, UnionType):
        return _plain(*arguments)
    return origin[tuple(map(_plain, arguments))] if origin in (dict, tuple) else annotation


def entry_of(kind: Any) -> Any:
    """The type of each entry of a table that the user names, or None for any other type."""
    return get_args(kind)[1] if get_origin(kind) is dict else None


def is_table(kind: Any) -> bool:
    """Whether keys below it are merged one by one."""
    return bool(keys_of(kind) or keys_of(entry_of(kind)))


def type_at(kind: Any, key: SettingKey) -> Any:
    """The type of a key that is in our spelling. Inside request fields it is Any."""
    for name in key:
        kind = entry_of(kind) or keys_of(kind).get(name, Any)
    return kind


def find_key(
    root: type[BaseModel], words: Sequence[str], separator: str = ".", place: SettingKey = ()
) -> SettingKey:
    """The key that these words spell below `place`. Raises SettingError."""
    key = place
    while words:
        kind, taken = type_at(root, key), 1
        if inner := keys_of(entry_of(kind)):
            # A name may hold the separator itself: gpt-4.1, mcp__files__read.
            ends = (at for at in range(1, len(words)) if spelled(words[at], inner))
            taken = next(ends, max(1, len(words) - 1))
            name = separator.join(words[:taken])
            name = name if key == ("models",) else name.lower()
        elif kind in (REQUEST_FIELDS, Any):
            name = words[0]
        elif not keys_of(kind):
            raise SettingError(key, f"takes a value, and has no key '{words[0][:80]}'")
        elif not (name := spelled(words[0], keys_of(kind)) or ""):
            raise UnknownKey(root, key, words)
        key, words = (*key, name), words[taken:]
    return key


def walk(section: Any, place: SettingKey = ()) -> Iterator[tuple[SettingKey, Any]]:
    """Every key below a section with its type, except those inside tables that the user names."""
    for name, kind in keys_of(section).items():
        yield (*place, name), kind
        yield from walk(kind, (*place, name))


def _nearest(section: Any, place: SettingKey, words: Sequence[str]) -> SettingKey:
    """A key that has these words in another table, else the most similar one."""
    joined = {fold("_".join(key)): key for key, _ in walk(section)}
    word = fold(words[0])
    for attempt in (fold("_".join(words)), word):
        if moved := [key for name, key in joined.items() if f"_{name}".endswith(f"_{attempt}")]:
            return (*place, *min(moved, key=len))
    own = {fold(name): (name,) for name in keys_of(section)}
    for known, cutoff in ((own, 0.8), (joined, 0.8), (own, 0.5)):
        if close := difflib.get_close_matches(word[:80], known, n=1, cutoff=cutoff):
            return (*place, *known[close[0]], *words[1:])
    return ()
