"""Every rule, and the settings for all of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from loopbreak_detectors.history_rules import RULES as HISTORY_RULES
from loopbreak_detectors.rule import Rule, Sensitivity
from loopbreak_detectors.rulebook import TOOL_CLASSES, ConfigError, Rulebook, RuleTables
from loopbreak_detectors.spelling import suggest
from loopbreak_detectors.stream.registry import RULES as STREAM_RULES

__all__ = ["TOOL_CLASSES", "Config", "ConfigError", "all_rules", "suggest"]


def all_rules() -> dict[str, Rule]:
    """Every rule by id. Where two see one incident at the same level, the earlier speaks."""
    return {rule.id: rule for rule in (*STREAM_RULES, *HISTORY_RULES)}


class Config(Rulebook):
    """Settings for every rule.

    `rules` maps a rule id to its `action` and options. `tools` maps a tool name to its `class` and to
    `rules` that apply to that tool alone. `vocabulary` maps the name of a word list to more words for it.
    Raises ConfigError.
    """

    def __init__(
        self,
        rules: RuleTables | None = None,
        *,
        sensitivity: Sensitivity = "balanced",
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        vocabulary: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__(
            all_rules().values(), rules, sensitivity=sensitivity, tools=tools, vocabulary=vocabulary
        )
