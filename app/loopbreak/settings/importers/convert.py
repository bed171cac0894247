"""Another tool's keys and values, as our preset for it and what differs from that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import tomli_w

from loopbreak.settings.importers import pi
from loopbreak.settings.importers.keys import KEYS, TITLES, loose
from loopbreak.settings.importers.sources import Found
from loopbreak.settings.load import load_settings
from loopbreak.settings.presets import preset_file
from loopbreak.settings.tables import nest
from loopbreak_detectors.config import ConfigError, suggest

SettingsTable = dict[str, Any]


@dataclass(slots=True)
class Imported:
    tools: list[str]
    settings: SettingsTable
    """Valid for `load_settings`."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Each key that was not carried over, and why."""
    notes: list[str] = field(default_factory=list)

    def toml(self) -> str:
        """The settings file, with the notes and what was dropped as comments."""
        lines = [f"Imported from {' and '.join(TITLES[tool] for tool in self.tools)}.", *self.notes]
        lines += ["Not carried over:"] if self.dropped else []
        lines += [f"  {key}: {why}" for key, why in self.dropped.items()]
        shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
        # tomli-w escapes ASCII's control characters, but not the others that a terminal acts on.
        body = "".join(
            c if c.isprintable() or c in "\n\t" else _escape(c) for c in tomli_w.dumps(self.settings)
        )
        return "".join(f"# {line}\n" for line in shown) + "\n" + body


def _escape(character: str) -> str:
    return "\ufffd" if "\ud800" <= character <= "\udfff" else f"\\U{ord(character):08x}"


def convert(found: Found) -> Imported:
    """The first tool gives the preset. The presets of any others are written out on top of it.

    Raises ConfigError if two tools need the same rule.
    """
    first, *others = found
    imported = Imported(list(found), {"preset": first})
    taken = set(preset_file(first)["rules"])
    for tool in others:
        own = preset_file(tool)
        if shared := ", ".join(rule for rule in own["rules"] if rule in taken):
            raise ConfigError(f"{TITLES[tool]} and another of these tools both set {shared}; import one")
        taken.update(own["rules"])
        imported.settings = _join(imported.settings, own)
    changes: dict[str, SettingsTable] = {}
    for tool, values in found.items():
        if tool == "pi":
            values, dropped, notes = pi.migrate(values)
            imported.dropped |= dropped
            imported.notes += notes
        changes |= _translate(tool, values, imported)
    _apply(changes, imported)
    return imported


def _translate(tool: str, values: Mapping[str, Any], imported: Imported) -> dict[str, SettingsTable]:
    """Our table for each of the tool's keys."""
    known = {loose(key): key for key in KEYS[tool]}
    changes: dict[str, SettingsTable] = {}
    for word, value in values.items():
        key = known.get(loose(word))
        if key is None:
            hint = suggest(word[:80], KEYS[tool])
            why = f"not a loop setting of {TITLES[tool]}"
            imported.dropped[word[:80]] = f"{why}; {hint}" if hint.startswith("did") else why
            continue
        try:
            ours, rest = KEYS[tool][key].carry(value)
        except ValueError as error:
            ours, rest = {}, str(error)
        if rest:
            imported.dropped[key] = rest
        changes[key] = nest({tuple(path.split(".")): item for path, item in ours.items()})
    return changes


def _join(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _join(under.get(key), value) for key, value in over.items()}


def _apply(changes: dict[str, SettingsTable], imported: Imported) -> None:
    """Takes every change that loads. Some are valid only together, so all are tried at once first."""
    together = reduce(_join, changes.values(), imported.settings)
    if not _problem(together):
        imported.settings = together
        return
    problems: dict[str, str] = dict.fromkeys(changes, "")
    while problems:
        before = len(problems)
        for key in list(problems):
            attempt = _join(imported.settings, changes[key])
            problems[key] = _problem(attempt)
            if not problems[key]:
                imported.settings = attempt
                del problems[key]
        if len(problems) == before:
            break
    imported.dropped |= problems


def _problem(settings: SettingsTable) -> str:
    try:
        load_settings(settings, environ={})
    except ConfigError as error:
        return str(error).rpartition(" (from ")[0] or str(error)
    return ""
