"""Where settings come from. Flags beat variables, then the TOML file, then the preset."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from loopbreak.settings.assignments import parse_assignments, variables
from loopbreak.settings.check import overlay, respell, validate
from loopbreak.settings.crosscheck import behaviour_key, crosscheck
from loopbreak.settings.files import read_text
from loopbreak.settings.model import Settings
from loopbreak.settings.presets import preset, preset_name
from loopbreak.settings.shape import FILE_SUFFIX, Key, Shape, dotted, shape_of
from loopbreak_detectors import ConfigError

__all__ = ["load_settings", "parse_assignments"]


@dataclass(frozen=True, slots=True)
class _Source:
    layer: str
    origin: str
    """What an error calls it: a file, one variable, or the command line."""
    table: dict[str, Any]


def load_settings(
    flags: Mapping[str, Any] | None = None,
    config: Path | None = None,
    environ: Mapping[str, str] | None = None,
) -> Settings:
    """The checked settings. `flags` is a nested table, in which None means not given.

    Raises ConfigError, which names the key and where it came from.
    """
    environ = os.environ if environ is None else environ
    if config is None and (named := environ.get("LOOPBREAK_CONFIG", "").strip()):
        config = Path(named)
    sources = []
    if config is not None:
        config = Path(os.path.expanduser(config))
        sources.append(_source("file", str(config), _read_toml(config), config.absolute().parent))
    tables = dict(variables(environ))
    for name, table in tables.items():
        if name + FILE_SUFFIX.upper() in tables:
            raise ConfigError(f"{name}: is set together with {name}{FILE_SUFFIX.upper()}; keep one")
        sources.append(_source("variables", name, table, Path()))
    sources.append(_source("flags", "the command line", _given(flags or {}), Path()))
    if chosen := _combine(sources).get("preset"):
        sources.insert(0, _source("preset", f"the preset {chosen}", preset(chosen), Path()))
    try:
        return _build(sources)
    except ConfigError as error:
        raise ConfigError(f"{error} (from {_blame(sources, str(error))})") from None


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deep") from None
    except ValueError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}{_toml_hint(text, str(error))}") from None


def _toml_hint(text: str, problem: str) -> str:
    """The likely cause. The line itself is never shown, since it may hold a secret."""
    number = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if re.search("[“”‘’]", line):
        return "; use straight quotes"
    if re.search("[\u00a0\u200b\u3000\ufeff]", line):
        return "; the line holds an invisible or non-breaking space"
    if re.search(r'"[A-Za-z]:\\', line):
        return "; put a Windows path in 'single quotes'"
    if problem.startswith("Invalid value"):
        return "; text needs quotes, and true and false are lower case"
    return ""


def _source(layer: str, origin: str, table: Mapping[str, Any], folder: Path) -> _Source:
    shape = shape_of(Settings)
    try:
        values = _resolve(shape, respell(shape, table), (), folder)
        if values.get("preset"):
            values["preset"] = preset_name(values["preset"])
        if "override_headers" in values:
            values["override_headers"] = [behaviour_key(str(key)) for key in values["override_headers"]]
    except ConfigError as error:
        raise ConfigError(f"{error} (from {origin})") from None
    return _Source(layer, origin, values)


def _resolve(shape: Shape, table: Mapping[str, Any], place: Key, folder: Path) -> dict[str, Any]:
    """Reads secrets from their files, and makes paths start at `folder`."""
    resolved: dict[str, Any] = {}
    for key, value in table.items():
        child = shape.entry() if shape.kind == "named" else shape.keys[key]
        secret = key.removesuffix(FILE_SUFFIX)
        if child.kind in ("section", "named"):
            value = _resolve(child, value, (*place, key), folder)
        elif secret != key and secret in shape.keys:
            if secret in table:
                raise ConfigError(f"{dotted((*place, secret))}: is set together with {key}; keep one")
            key, value = secret, _read_secret(shape.keys[secret], (*place, key), str(value), folder)
        elif child.kind == "path" and isinstance(value, str | Path):
            value = folder / os.path.expanduser(value) if value else None
        elif key == "store" and isinstance(value, str | Path) and not re.search("^$|^:|://", str(value)):
            value = str(folder / os.path.expanduser(value))
        resolved[key] = value
    return resolved


def _read_secret(shape: Shape, place: Key, path: str, folder: Path) -> Any:
    # What does not look like a path may be the secret itself, under the wrong key.
    name = path if re.match(r"[/.~]|[A-Za-z]:\\|.*\.[a-z]{2,5}$", path) else "the file that it names"
    try:
        text = read_text(folder / os.path.expanduser(path), name).strip()
    except ConfigError as error:
        raise ConfigError(f"{dotted(place)}: {error}") from None
    if shape.kind == "list":
        text = re.sub(r"(?m)^[ \t]*#.*$", "", text)
    value = respell(shape, text, place)
    if not value:
        raise ConfigError(f"{dotted(place)}: {name} is empty")
    return value


def _combine(sources: Sequence[_Source]) -> dict[str, Any]:
    shape = shape_of(Settings)
    values: dict[str, Any] = {}
    for _, group in groupby(sources, lambda source: source.layer):
        layer: dict[str, Any] = {}
        for source in group:
            layer = overlay(shape, layer, source.table, join_fields=True)
        values = overlay(shape, values, layer)
    return values


def _build(sources: Sequence[_Source]) -> Settings:
    settings = validate(Settings, _combine(sources))
    crosscheck(settings)
    return settings


def _blame(sources: Sequence[_Source], problem: str) -> str:
    """The source that has the problem by itself, or else one without which the problem goes away."""

    def has_it(some: Sequence[_Source]) -> bool:
        try:
            _build(some)
        except ConfigError as error:
            return str(error) == problem
        return False

    key = problem.partition(":")[0].partition(".")[0]
    suspects = [at for at, source in enumerate(sources) if key in source.table] or range(len(sources))
    for at in reversed(suspects):
        if has_it([sources[at]]):
            return sources[at].origin
    for at in reversed(suspects):
        if not has_it([*sources[:at], *sources[at + 1 :]]):
            return sources[at].origin
    return sources[suspects[-1]].origin
