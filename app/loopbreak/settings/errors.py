"""Mistakes in settings, in words that name the key and never show a secret."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from pydantic import ValidationError

from loopbreak_detectors import ConfigError

SettingKey = tuple[str, ...]
_CREDENTIALS = re.compile(r"(?<=//)[^'\"\s]*@|(?<=\?)[^'\"\s]+")
# Pydantic's errors about numbers and booleans. Any other wrong value may be a secret.
_SAFE_TO_SHOW = ("int_", "float_", "bool_", "finite_", "greater_", "less_")


class SettingError(ConfigError):
    """Has the key, so that the source which set it can be found."""

    def __init__(self, key: SettingKey, problem: str) -> None:
        super().__init__(f"{dotted(key)}: {problem}")
        self.key, self.problem = key, problem


def first_mistake(error: ValidationError) -> SettingError:
    """Pydantic's own text would quote the input."""
    first = error.errors()[0]
    key = tuple(part for part in first["loc"] if isinstance(part, str) and part != "[key]")
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return SettingError((*key, *cause.key), cause.problem)
    problem = str(cause or first["msg"]).replace("Input should be", "must be")
    if first["type"].startswith(_SAFE_TO_SHOW):
        problem = f"{problem.partition(',')[0]}, got {shown(first['input'])}"
    return SettingError(key, "is missing" if first["type"] == "missing" else problem)


def dotted(key: SettingKey) -> str:
    """A key as TOML writes it."""
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else json.dumps(part) for part in key)


def shown(value: object) -> str:
    """A wrong value, without a URL's password or query."""
    if isinstance(value, Mapping | list | tuple):
        return "table" if isinstance(value, Mapping) else "list"
    return _CREDENTIALS.sub("***", repr(value))[:80]
