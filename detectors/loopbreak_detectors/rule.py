"""How a rule describes itself. Settings, `loopbreak rules` and the reference page all read this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic.fields import FieldInfo

from loopbreak_detectors.options import RuleAction, RuleModel, fields_of, levels, model_of

__all__ = ["Rule", "RuleAction", "RuleModel", "Sensitivity"]

Sensitivity = Literal["safe", "balanced", "eager"]


@dataclass(frozen=True)
class Rule:
    """A rule's id, default action and options, with the code that runs it."""

    id: str
    kind: Literal["stream", "history"]
    action: RuleAction
    doc: str
    """Markdown paragraphs: a one-line summary, the trigger, and last the look-alikes that pass."""
    options: type[Any]
    """A frozen dataclass whose fields are made by `option`."""
    detector: Any
    """What the stream watcher or the history judge runs."""
    messages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each template that the rule uses, with its placeholders."""

    @cached_property
    def fields(self) -> Mapping[str, FieldInfo]:
        """Each option's default, description, `bounds` and `levels`."""
        return fields_of(self.options)

    @cached_property
    def model(self) -> type[RuleModel]:
        """What a user may set for this rule. Built on first use, since most rules are never configured."""
        name = self.id.title().replace("_", "").replace("-", "")
        return model_of(f"{name}Settings", self.action, self.options)

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """The options at each sensitivity. They are frozen, so all configurations share them."""
        return {
            level: self.options(
                **{key: levels(each).get(level, each.default) for key, each in self.fields.items()}
            )
            for level in get_args(Sensitivity)
        }
