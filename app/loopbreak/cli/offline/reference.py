"""Rules, settings and templates as Markdown: the one source of `loopbreak rules` and the reference pages."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from loopbreak.settings.keys import FILE_SUFFIX, keys_of
from loopbreak.settings.model import Behaviour, Price, Settings, Tenant, Upstream
from loopbreak.settings.templates import placeholders
from loopbreak_detectors.config import all_rules
from loopbreak_detectors.options import bounds, levels
from loopbreak_detectors.rule import Rule


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join((line(header), "|" + "---|" * len(header), *map(line, rows)))


def literal(value: Any) -> str:
    """A value as TOML writes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {literal(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def summary(rule: Rule) -> str:
    return " ".join(inspect.cleandoc(rule.doc).partition("\n\n")[0].split())


def rule_table(kind: str) -> str:
    rows = (
        (f"`{rule.id}`", f"`{rule.action}`", summary(rule), _names(rule.fields))
        for rule in all_rules().values()
        if rule.kind == kind
    )
    return table(("Rule", "Action", "What it sees", "Options"), rows)


def option_meaning(field: FieldInfo) -> str:
    """Explains an option, with its bounds and its defaults at the other sensitivities."""
    meaning = field.description or ""
    least, most = bounds(field)
    if most is not None:
        meaning += f" From {least:,} to {most:,}."
    elif least:
        meaning += f" At least {least:,}."
    if others := ", ".join(f"{level} {literal(value)}" for level, value in levels(field).items()):
        meaning += f" By sensitivity: {others}."
    return meaning


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def template_names() -> str:
    return _names(placeholders())


def behaviour_settings() -> str:
    return _settings_table(_setting_rows(Behaviour, Behaviour.model_fields))


def server_settings() -> str:
    names = [name for name in Settings.model_fields if name not in Behaviour.model_fields]
    return _settings_table(_setting_rows(Settings, names))


def _settings_table(rows: Iterable[Sequence[str]]) -> str:
    return table(("Key", "Default", "Meaning"), rows)


def _setting_rows(model: type[BaseModel], names: Iterable[str], prefix: str = "") -> Iterator[Sequence[str]]:
    for name in names:
        field, kind = model.model_fields[name], keys_of(model)[name]
        if isinstance(field.default, BaseModel):
            section = type(field.default)
            rows = _setting_rows(section, section.model_fields, f"{prefix}{name}.")
            yield from (
                (key, default, f"{field.description or ''} {text}".strip()) for key, default, text in rows
            )
            continue
        meaning = field.description or ""
        choices = [f"`{word}`" for word in get_args(kind) if word] if get_origin(kind) is Literal else []
        if not all(choice in meaning for choice in choices):
            meaning += f" One of {', '.join(choices)}."
        if name + FILE_SUFFIX in keys_of(model):
            meaning += f" Or `{name}_file`."
        empty = field.default in (None, "", (), {})
        default = "required" if field.is_required() else "" if empty else f"`{literal(field.default)}`"
        yield f"`{prefix}{name}`", default, meaning
        if name == "upstreams":
            yield from _setting_rows(Upstream, Upstream.model_fields, "upstreams.NAME.")
        if name == "tenants":
            yield from _setting_rows(Tenant, ["keys"], "tenants.NAME.")
        if name == "prices":
            yield from _setting_rows(Price, Price.model_fields, "prices.GLOB.")
