"""The rules and the settings as lists, each with its current value and its meaning."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from loopbreak.dialects.base import Json
from loopbreak_detectors import Config
from loopbreak_detectors.config import all_rules
from loopbreak_detectors.rule import Rule

_LINK = re.compile(r"\[([^]]*)]\([^)]*\)")


def rules_of(config: Config) -> list[Json]:
    return [
        {
            "id": id,
            "action": config.action(id),
            "off_until": _options_to_set(rule, config),
            "summary": rule.doc.strip().partition("\n")[0],
        }
        for id, rule in all_rules().items()
    ]


def settings_of(section: BaseModel, prefix: str = "", about: str = "") -> Iterator[Json]:
    """Yields each setting of a section and of those within it. `about` says what the section is for."""
    for name, field in type(section).model_fields.items():
        value, kind = getattr(section, name), field.annotation
        meaning = _LINK.sub(r"\1", f"{about} {field.description or ''}".strip())
        if isinstance(value, BaseModel):
            yield from settings_of(value, f"{prefix}{name}.", meaning)
        else:
            choices = get_args(kind) if get_origin(kind) is Literal else (True, False) if kind is bool else ()
            yield {"key": prefix + name, "value": value, "meaning": meaning, "choices": choices}


def _options_to_set(rule: Rule, config: Config) -> list[str]:
    """Returns the options whose value of 0 keeps a rule off, whatever its action is."""
    options = config.options(rule.id)

    def described(words: str) -> dict[str, object]:
        return {
            key: getattr(options, key) for key, f in rule.fields.items() if words in (f.description or "")
        }

    switches, limits = described("0 turns the rule off"), described("0 is no limit")
    is_only_limits = len(limits) == len(rule.fields) and not any(limits.values())
    return list(limits) if is_only_limits else [key for key, value in switches.items() if not value]
