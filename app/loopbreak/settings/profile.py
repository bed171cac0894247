"""The behaviour that holds for one request: the settings, the model's, the tenant's, then any overrides."""

from __future__ import annotations

import fnmatch
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from loopbreak.settings.errors import SettingError, first_mistake
from loopbreak.settings.model import Behaviour, Judge, Settings
from loopbreak.settings.tables import flatten, merge
from loopbreak.settings.templates import Templates
from loopbreak_detectors import Config
from loopbreak_detectors.config import all_rules


@dataclass(frozen=True, slots=True)
class Profile:
    behaviour: Behaviour
    config: Config
    templates: Templates
    inspects: bool = True


def without_rules(profile: Profile, mode: str) -> Profile:
    """For a request that is read only to count its tokens, keep its budget, and let the operator stop it."""
    quiet = {"hold": "none", "stream_upstream": "never", "judge": Judge()}
    return Profile(
        profile.behaviour.model_copy(update=quiet | {"mode": mode}), _no_rules(), profile.templates, False
    )


@functools.cache
def _no_rules() -> Config:
    return Config({id: {"action": "off"} for id in all_rules()})


class Profiles:
    """Checks every model's settings at once. Raises ConfigError."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base = flatten(Behaviour, settings.model_dump(include=set(Behaviour.model_fields)))
        self._build = functools.lru_cache(maxsize=256)(self._build_uncached)
        self._build((), "")
        for section in ("models", "tenants"):
            for name in getattr(settings, section):
                try:
                    self._build(((section, name),), "")
                except SettingError as error:
                    raise SettingError((section, name, *error.key), error.problem) from None

    def get(self, model: str = "", overrides: Sequence[Mapping[str, Any]] = (), tenant: str = "") -> Profile:
        """Overrides are nested tables of behaviour settings, and later ones win. Raises ConfigError."""
        name = model[:256].lower()
        tables = [
            ("models", each) for each in self._settings.models if fnmatch.fnmatchcase(name, each.lower())
        ]
        tables += [("tenants", tenant)] if tenant in self._settings.tenants else []
        return self._build(tuple(tables), json.dumps(list(overrides)) if overrides else "")

    def _build_uncached(self, tables: tuple[tuple[str, str], ...], overrides: str) -> Profile:
        named = (getattr(self._settings, section)[name].items() for section, name in tables)
        layers = [{key: value for key, value in each if key in Behaviour.model_fields} for each in named]
        layers += json.loads(overrides or "[]")
        try:
            behaviour = Behaviour.model_validate(merge(Behaviour, *layers, base=self._base))
        except ValidationError as error:
            raise first_mistake(error) from None
        for role in ("fallback", "advisor", "judge"):
            helper = getattr(behaviour, role)
            # `run` finds its default upstream later.
            if helper.upstream not in ("", *(self._settings.all_upstreams or ["default"])):
                raise SettingError((role, "upstream"), f"no upstream is named '{helper.upstream}'")
        config = Config(
            behaviour.rules,
            sensitivity=behaviour.sensitivity,
            tools=behaviour.tools,
            vocabulary=behaviour.vocabulary,
        )
        return Profile(behaviour, config, Templates(behaviour.messages))
