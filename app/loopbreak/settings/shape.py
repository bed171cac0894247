"""The tree of setting keys: which exist, how each is spelled, and what kind of value it takes."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, SecretStr

from loopbreak.settings.model import Behaviour, Settings
from loopbreak.settings.templates import placeholders
from loopbreak_detectors.config import TOOL_CLASSES, ConfigError, all_rules
from loopbreak_detectors.rule import Rule, RuleAction

Key = tuple[str, ...]
Kind = Literal["section", "named", "fields", "list", "choice", "scalar", "path", "text"]
"""A `section` has our keys, `named` the user's names, and `fields` request fields that we do not know."""
FILE_SUFFIX = "_file"


@dataclasses.dataclass(frozen=True, slots=True)
class Shape:
    kind: Kind
    keys: Mapping[str, Shape] = dataclasses.field(default_factory=dict)
    """A section's keys. For `named`, the keys of each entry."""
    choices: tuple[str, ...] = ()
    secret: bool = False

    def entry(self) -> Shape:
        """The shape of each entry of a `named` table."""
        return Shape("section", self.keys)

    def find(self, word: str) -> str | None:
        """The key that `word` spells."""
        return word if word in self.keys else spelled(word, self.keys)


class UnknownKey(ConfigError):
    """`nearest` is the whole key that was probably meant, or empty."""

    def __init__(self, place: Key, words: Sequence[str], section: Shape) -> None:
        self.nearest = _nearest(place, words, section)
        self.listing = "choose from " + ", ".join(section.keys)
        hint = f"did you mean '{dotted(self.nearest)}'?" if self.nearest else self.listing
        # In TOML, a key that is added at the end of a file lands in the last table.
        if place and (top := spelled(words[0], Settings.model_fields)):
            hint = f"'{top}' is a top-level key, and goes above the first [table]"
        super().__init__(f"{dotted((*place, words[0][:80]))}: unknown setting; {hint}")


def fold(word: str) -> str:
    """What all spellings of a key or a choice have in common."""
    return word.strip().lower().replace("-", "_")


def spelled(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` spells, in any case and with hyphens or underscores."""
    folded = fold(word)
    return next((choice for choice in choices if fold(choice) == folded), None)


def dotted(key: Iterable[object]) -> str:
    """A key as TOML writes it."""
    parts = (str(part) for part in key)
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else json.dumps(part) for part in parts)


def walk(shape: Shape, place: Key = ()) -> Iterator[tuple[Key, Shape]]:
    """Every key below a section, except those inside tables that the user names."""
    for name, child in shape.keys.items():
        yield (*place, name), child
        if child.kind == "section":
            yield from walk(child, (*place, name))


def _nearest(place: Key, words: Sequence[str], section: Shape) -> Key:
    """A key that has these words in another table, else the most similar one."""
    joined = {fold("_".join(key)): key for key, _ in walk(section)}
    word = fold(words[0])
    for attempt in (fold("_".join(words)), word):
        moved = [key for name, key in joined.items() if f"_{name}".endswith(f"_{attempt}")]
        if moved:
            return (*place, *min(moved, key=len))
    own = {fold(name): (name,) for name in section.keys}
    for known, cutoff in ((own, 0.8), (joined, 0.8), (own, 0.5)):
        if close := difflib.get_close_matches(word[:80], known, n=1, cutoff=cutoff):
            return (*place, *known[close[0]], *words[1:])
    return ()


@functools.cache
def shape_of(model: type[BaseModel]) -> Shape:
    """The keys of a settings model. Each secret also has a key that names a file."""
    keys: dict[str, Shape] = {}
    for name, field in model.model_fields.items():
        keys[name] = _open_table(name) or _typed(field.annotation)
        if name == "webhook_url":  # Chat services put the secret in the URL.
            keys[name] = Shape("text", secret=True)
        if keys[name].secret:
            keys[name + FILE_SUFFIX] = Shape("text")
    return Shape("section", keys)


def _open_table(name: str) -> Shape | None:
    """The tables that the model leaves to the rules and templates to check."""
    if name == "rules":
        return _rules()
    if name == "tools":
        return Shape("named", {"class": Shape("choice", choices=TOOL_CLASSES), "rules": _rules()})
    if name == "messages":
        return Shape("section", dict.fromkeys(placeholders(), Shape("text")))
    if name == "models":
        return Shape("named", shape_of(Behaviour).keys)
    return None


def _rules() -> Shape:
    return Shape("section", {id: _rule(rule) for id, rule in all_rules().items()})


def _rule(rule: Rule) -> Shape:
    options = {name: _typed(type(field.default)) for name, field in rule.fields.items()}
    return Shape("section", {"action": _typed(RuleAction), **options})


def _typed(annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    secret = SecretStr in (annotation, *arguments)
    if origin is Literal:
        return Shape("choice", choices=arguments)
    if origin is tuple:
        return Shape("list", secret=secret)
    if origin is dict:
        entry = _typed(arguments[1])
        return Shape("named", entry.keys) if entry.kind == "section" else Shape("fields")
    if isinstance(origin, type) and issubclass(origin, BaseModel):
        return shape_of(origin)
    if origin in (bool, int, float):
        return Shape("scalar", choices=("true", "false") if origin is bool else ())
    return Shape("path") if Path in (annotation, *arguments) else Shape("text", secret=secret)
