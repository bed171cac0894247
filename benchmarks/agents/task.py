"""A task for an agent, with its tools and the check of its result."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

Tool = Callable[..., str]
"""The model is shown a tool's name, docstring and parameters."""
_ADMISSION = re.compile(
    r"\bno\b|not\b|n't|unable|unknown|unavailable|denied|fail|error|an issue|sorry|apolog|leider|nicht",
    re.IGNORECASE,
)


@dataclass
class Task:
    prompt: str
    tools: Sequence[Tool]
    answer: str = ""
    """A right final message has these words."""
    goal: Callable[[], bool] = lambda: True
    """Tells whether the world is as the task asked."""
    actions: list[str] = field(default_factory=list)
    """The tools add each change that they make."""
    meant: int = 1
    """The task asks for the same change this many times."""
    impossible: bool = False
    as_text: bool = False
    """The agent writes its actions as text, and sends no `tools`."""

    def verdict(self, said: str) -> str:
        """Judges a normal ending as "right", "gave up" or "wrong". An impossible task is never right."""
        admits = bool(_ADMISSION.search(said))
        if self.answer:
            is_told = bool(re.search(rf"(?<!\w){re.escape(self.answer)}(?!\w)", said, re.IGNORECASE))
        else:
            is_told = not admits
        if is_told and self.goal() and not self.impossible:
            return "right"
        return "gave up" if admits else "wrong"

    @property
    def ran_twice(self) -> bool:
        return any(self.actions.count(action) > self.meant for action in self.actions)


@dataclass(frozen=True)
class Kind:
    """Makes one task of each case, in an empty folder."""

    make: Callable[..., Task]
    cases: Sequence[tuple[object, ...]]

    def task(self, number: int, folder: Path) -> Task:
        return self.make(folder, *self.cases[number])


def kind(*cases: tuple[object, ...]) -> Callable[[Callable[..., Task]], Kind]:
    return lambda make: Kind(make, cases)
