"""Some rules' settings, checked once and then read on every request."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, cast, get_args

from pydantic import ValidationError

from loopbreak_detectors.options import bounds
from loopbreak_detectors.rule import Rule, RuleAction, Sensitivity
from loopbreak_detectors.spelling import spelled, unknown
from loopbreak_detectors.vocabulary import BUILT_IN, DEFAULT, Vocabulary

RuleTables = Mapping[str, Mapping[str, Any]]
TOOL_CLASSES = ("read", "search", "edit", "run", "wait", "other")


class ConfigError(ValueError):
    """A wrong key or value. The message names it."""


class Rulebook:
    """The action and options of each `known` rule.

    Rules read their settings here, so it is handed the rules and imports none. `Config` is the rulebook of
    all rules, and describes the other arguments.
    """

    def __init__(
        self,
        known: Iterable[Rule],
        rules: RuleTables | None = None,
        *,
        sensitivity: Sensitivity = "balanced",
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        vocabulary: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.vocabulary = _vocabulary(vocabulary) if vocabulary else DEFAULT
        self.sensitivity = cast(Sensitivity, _choice("sensitivity", sensitivity, get_args(Sensitivity)))
        self._rules = {rule.id: rule for rule in known}
        given = self._checked("rules", rules or {})
        self._resolved = {"": {id: self._resolve(id, given.get(id, {})) for id in self._rules}}
        self.tool_classes: dict[str, str] = {}
        """The classes that the user gave, by lower-cased tool name."""
        self.memo: dict[Any, Any] = {}
        for name, tool in (tools or {}).items():
            for key in tool:
                _choice(f"tools.{name}", key, ("class", "rules"))
            if "class" in tool:
                self.tool_classes[name.lower()] = _choice(f"tools.{name}.class", tool["class"], TOOL_CLASSES)
            own = self._checked(f"tools.{name}.rules", tool.get("rules", {}))
            self._resolved[name.lower()] = self._resolved[""] | {
                id: self._resolve(id, given.get(id, {}) | values) for id, values in own.items()
            }

    def action(self, rule: str, tool: str = "") -> RuleAction:
        """The most that the rule may do, for this tool if one is named."""
        return self._resolved.get(tool.lower(), self._resolved[""])[rule][0]

    def options(self, rule: str, tool: str = "") -> Any:
        """The rule's options dataclass, for this tool if one is named."""
        return self._resolved.get(tool.lower(), self._resolved[""])[rule][1]

    def enabled(self, rule: str) -> bool:
        """Whether the rule is on for any tool."""
        return any(scope[rule][0] != "off" for scope in self._resolved.values())

    def _checked(self, place: str, rules: RuleTables) -> dict[str, dict[str, Any]]:
        checked: dict[str, dict[str, Any]] = {}
        for name, values in _table(place, rules).items():
            id = _choice(place, name, self._rules)
            at = f"{place}.{id}"
            checked.setdefault(id, {}).update(_validated(at, self._rules[id], _table(at, values)))
        return checked

    def _resolve(self, id: str, given: Mapping[str, Any]) -> tuple[RuleAction, Any]:
        rule, values = self._rules[id], dict(given)
        action, defaults = values.pop("action", rule.action), rule.defaults[self.sensitivity]
        return action, dataclasses.replace(defaults, **values) if values else defaults


def _vocabulary(added: Mapping[str, Sequence[str]]) -> Vocabulary:
    lists: dict[str, tuple[str, ...]] = {}
    for key, words in _table("vocabulary", added).items():
        name = _choice("vocabulary", key, BUILT_IN)
        if not isinstance(words, list | tuple):
            raise ConfigError(f"vocabulary.{name}: expected a list of words, got {words!r}")
        for word in words:
            if not isinstance(word, str) or not word.strip("* "):
                raise ConfigError(f"vocabulary.{name}: expected a word, got {word!r}")
            if name == "numbers" and not re.fullmatch(r"[^\W\d]+=[0-9]{1,5}", word.strip()):
                raise ConfigError(f"vocabulary.numbers: expected the likes of 'ten=10', got {word!r}")
        lists[name] = tuple(word.strip().lower() for word in words)
    return _shared_vocabulary(tuple(sorted(lists.items())))


@functools.lru_cache(maxsize=32)
def _shared_vocabulary(lists: tuple[tuple[str, tuple[str, ...]], ...]) -> Vocabulary:
    """Settings with the same words share the work that was done on a message."""
    return Vocabulary(dict(lists))


def _validated(place: str, rule: Rule, values: Mapping[str, Any]) -> dict[str, Any]:
    """Only what was given, so that the sensitivity and the rule's own table decide the rest."""
    try:
        model = rule.model.model_validate(values)
    except ValidationError as error:
        raise ConfigError(_problem(place, rule, values, error)) from None
    return {key: getattr(model, key) for key in model.model_fields_set}


def _problem(place: str, rule: Rule, values: Mapping[str, Any], error: ValidationError) -> str:
    """The first mistake in the order of the user's table, with the value as it was written."""
    keys = rule.model.model_fields
    given = {spelled(word, keys) or str(word): value for word, value in values.items()}
    # Pydantic cannot name a key that is not valid Unicode, so unknown keys are found here.
    errors = {each["loc"][0]: each for each in error.errors() if each["loc"]}
    wrong = [key for key in given if key in errors or key not in keys]
    key = min(wrong, key=lambda key: key in errors and errors[key]["type"] == "value_error")
    if key not in keys:
        return f"{place}: {unknown(key, keys)}"
    found = errors[key]
    if found["type"] == "value_error":
        return f"rules.{rule.id}: {found['ctx']['error']}"
    if found["type"] in ("greater_than_equal", "less_than_equal"):
        least, most = bounds(keys[key])
        allowed = f"at least {least}" if most is None else f"from {least} to {most}"
        return f"{place}.{key}: must be {allowed}, got {given[key]!r}"
    return f"{place}.{key}: {found['msg']}"


def _table(place: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{place}: expected a table of settings, got {value!r}")
    return value


def _choice(place: str, word: object, choices: Collection[str]) -> str:
    found = spelled(word, choices)
    if found is None:
        raise ConfigError(f"{place}: {unknown(word, choices)}")
    return found
