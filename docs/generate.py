"""Rewrites the generated parts of the reference pages: python docs/generate.py"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from loopbreak.cli.offline import reference
from loopbreak.exchange.request import Exchange
from loopbreak.settings.importers.keys import KEYS

DOCS = Path(__file__).resolve().parent
PAGES = ("rules.md", "settings.md", "migrating.md", "architecture.md")
_PART = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def key_table(tool: str) -> str:
    rows = (
        (f"`{name}`", ", ".join(f"`{target}`" for target in key.targets) or "none", key.note)
        for name, key in KEYS[tool].items()
    )
    return reference.table(("Its key", "Ours", "Note"), rows)


def request_function() -> str:
    return f"```python\n{textwrap.dedent(inspect.getsource(Exchange.run))}```"


PARTS: dict[str, Callable[..., str]] = {
    "request": request_function,
    "rule sections": reference.rule_sections,
    "own templates": reference.own_templates,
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
