"""Rewrites the generated parts of the reference pages: python docs/generate.py"""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from loopbreak.cli.offline import reference
from loopbreak.settings.importers.keys import KEYS

DOCS = Path(__file__).resolve().parent
PAGES = ("rules.md", "settings.md", "migrating.md")
_PART = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def key_table(tool: str) -> str:
    """Returns where each key of another tool goes. Its templates keep their names, so they share a row."""
    rows, templates = [], []
    for name, key in KEYS[tool].items():
        if key.targets == (f"messages.{name}",):
            templates.append(f"`{name}`")
        else:
            targets = ", ".join(f"`{target}`" for target in key.targets) or "None"
            rows.append((f"`{name}`", f"{targets}. {key.note}" if key.note else targets))
    if templates:
        rows.append((", ".join(templates), "The same names in `messages`"))
    return reference.table(("Its key", "Ours"), rows)


PARTS: dict[str, Callable[..., str]] = {
    "stream rules": lambda: reference.rule_table("stream"),
    "history rules": lambda: reference.rule_table("history"),
    "templates": reference.template_names,
    "behaviour settings": reference.behaviour_settings,
    "server settings": reference.server_settings,
}


def regenerated(page: str) -> str:
    """The page's text, with each generated part as the code gives it today."""

    def fill(match: re.Match[str]) -> str:
        tool = match[2].removesuffix(" keys")
        return f"{match[1]}{key_table(tool) if tool in KEYS else PARTS[match[2]]()}\n{match[3]}"

    return _PART.sub(fill, (DOCS / page).read_text(encoding="utf-8"))


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(regenerated(name), encoding="utf-8", newline="\n")
