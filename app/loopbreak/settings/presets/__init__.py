"""Presets: settings files that give another tool's rules, numbers and actions."""

from __future__ import annotations

import tomllib
from importlib import resources
from typing import Any, Literal, get_args

from loopbreak_detectors.config import all_rules

PresetName = Literal["pi", "tota", "dsh", "rabadon", "linter"]
PRESETS: tuple[str, ...] = get_args(PresetName)


def preset_file(name: str) -> dict[str, Any]:
    """What a preset's file says."""
    return tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))


def preset(name: str) -> dict[str, Any]:
    """A preset's settings. Every rule that its file does not name is off."""
    table = preset_file(name)
    table["rules"] = {id: {"action": "off"} for id in all_rules()} | table.get("rules", {})
    return table
