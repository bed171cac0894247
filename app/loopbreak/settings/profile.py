"""The behaviour that holds for one request: the settings, then the model's, then any overrides."""

from __future__ import annotations

import fnmatch
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from loopbreak.settings.errors import SettingError, first_mistake
from loopbreak.settings.model import Behaviour, Settings
from loopbreak.settings.tables import flatten, merge
from loopbreak.settings.templates import Templates
from loopbreak_detectors import Config


@dataclass(frozen=True, slots=True)
class Profile:
    behaviour: Behaviour
    config: Config
    templates: Templates


class Profiles:
    """Checks every model's settings at once. Raises ConfigError."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base = flatten(Behaviour, settings.model_dump(include=set(Behaviour.model_fields)))
        self._build = functools.lru_cache(maxsize=256)(self._build_uncached)
        self._build((), "")
        for pattern in settings.models:
            try:
                self._build((pattern,), "")
            except SettingError as error:
                raise SettingError(("models", pattern, *error.key), error.problem) from None

    def get(self, model: str = "", overrides: Sequence[Mapping[str, Any]] = ()) -> Profile:
        """Overrides are nested tables of behaviour settings, and later ones win. Raises ConfigError."""
        name = model[:256].lower()
        patterns = tuple(each for each in self._settings.models if fnmatch.fnmatchcase(name, each.lower()))
        return self._build(patterns, json.dumps(list(overrides)) if overrides else "")

    def _build_uncached(self, patterns: tuple[str, ...], overrides: str) -> Profile:
        layers = [self._settings.models[pattern] for pattern in patterns] + json.loads(overrides or "[]")
        try:
            behaviour = Behaviour.model_validate(merge(Behaviour, *layers, base=self._base))
        except ValidationError as error:
            raise first_mistake(error) from None
        for role, helper in (("fallback", behaviour.fallback), ("advisor", behaviour.advisor)):
            if helper.upstream not in ("", "default", *self._settings.upstreams):
                raise SettingError((role, "upstream"), f"no upstream is named '{helper.upstream}'")
        config = Config(
            behaviour.rules,
            sensitivity=behaviour.sensitivity,
            tools=behaviour.tools,
            vocabulary=behaviour.vocabulary,
        )
        return Profile(behaviour, config, Templates(behaviour.messages))
