"""`loopbreak rules`: every rule, or all about one rule or template."""

from __future__ import annotations

import inspect
from typing import Any

import click
from rich.console import Console
from rich.markdown import Markdown
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from loopbreak.cli.offline import reference
from loopbreak.cli.offline.terminal import BadInput, printable, settings_from, settings_options
from loopbreak.settings.profile import Profile, Profiles
from loopbreak.settings.templates import placeholders
from loopbreak_detectors.config import all_rules, suggest
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.spelling import spelled


@click.command("rules")
@click.argument("id", required=False)
@click.option("--model", default="", metavar="NAME", help="Show the values that hold for this model.")
@settings_options
def command(id: str | None, model: str, **settings: Any) -> None:
    """List the rules, or explain the rule or template ID, with the values that your settings give."""
    rules = all_rules()
    profile = Profiles(settings_from(**settings)).get(model)
    console = Console(markup=False, highlight=False, emoji=False)
    if id is None:
        table = Table("Rule", "Kind", "Action", "What it sees", box=None, pad_edge=False)
        table.columns[0].no_wrap = True
        for rule in rules.values():
            table.add_row(rule.id, rule.kind, profile.config.action(rule.id), reference.summary(rule))
        console.print(table)
        console.print("\nFor a rule's options and messages: loopbreak rules ID")
    elif found := spelled(id, rules):
        _explain(console, rules[found], profile)
    elif (name := id.upper().replace("-", "_")) in placeholders():
        _show_template(console, name, profile)
    elif name.startswith("MSG"):
        raise BadInput(f"unknown template '{id}'; {suggest(id, placeholders())}")
    else:
        raise BadInput(f"unknown rule '{id}'; {suggest(id, rules)}")


def _explain(console: Console, rule: Rule, profile: Profile) -> None:
    console.print(Text(f"{rule.id} ({rule.kind} rule)\n", "bold"))
    console.print(Markdown(inspect.cleandoc(rule.doc)))
    console.print(f"\n[rules.{rule.id}]")
    action = _value("action", profile.config.action(rule.id), rule.action)
    _entry(console, action, "off, observe, advise or block.")
    options = profile.config.options(rule.id)
    for name, field in rule.fields.items():
        _entry(console, _value(name, getattr(options, name), field.default), reference.option_meaning(field))
    if rule.messages:
        console.print("\n[messages]")
    for name in rule.messages:
        _show_template(console, name, profile)


def _show_template(console: Console, name: str, profile: Profile) -> None:
    text = "\n".join(map(printable, profile.templates.fill(name).splitlines()))
    _entry(console, " ".join((name, *(f"{{{word}}}" for word in placeholders()[name]))), text)


def _entry(console: Console, title: str, text: str) -> None:
    console.print(Text(printable(title), "bold"))
    console.print(Padding.indent(text, 4))


def _value(name: str, value: Any, default: Any) -> str:
    changed = "" if value == default else f"  # default {reference.literal(default)}"
    return f"{name} = {reference.literal(value)}{changed}"
