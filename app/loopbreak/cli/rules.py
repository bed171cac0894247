"""`loopbreak rules`: every rule, or all about one."""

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
from loopbreak_detectors.config import all_rules, suggest
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.spelling import spelled


@click.command("rules")
@click.argument("id", required=False)
@click.option("--model", default="", metavar="NAME", help="Show the values that hold for this model.")
@settings_options
def command(id: str | None, model: str, **settings: Any) -> None:
    """List the rules, or explain the rule ID, with the values that your settings give."""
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
    else:
        raise BadInput(f"unknown rule '{id}'; {suggest(id, rules)}")


def _explain(console: Console, rule: Rule, profile: Profile) -> None:
    def entry(title: str, text: str) -> None:
        console.print(Text(printable(title), "bold"))
        console.print(Padding.indent(text, 4))

    console.print(Text(f"{rule.id} ({rule.kind} rule)\n", "bold"))
    console.print(Markdown(inspect.cleandoc(rule.doc)))
    console.print(f"\n[rules.{rule.id}]")
    entry(_value("action", profile.config.action(rule.id), rule.action), "off, observe, advise or block.")
    options = profile.config.options(rule.id)
    for name, field in rule.fields.items():
        levels = reference.option_levels(field)
        meaning = (field.description or "") + (f" By sensitivity: {levels}." if levels else "")
        entry(_value(name, getattr(options, name), field.default), meaning)
    if rule.messages:
        console.print("\n[messages]")
    for name, words in rule.messages.items():
        text = "\n".join(map(printable, profile.templates.fill(name).splitlines()))
        entry(" ".join((name, *(f"{{{word}}}" for word in words))), text)


def _value(name: str, value: Any, default: Any) -> str:
    changed = "" if value == default else f"  # default {reference.literal(default)}"
    return f"{name} = {reference.literal(value)}{changed}"
