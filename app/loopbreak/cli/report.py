"""`loopbreak report`: what a running proxy saw in a period, for a person to read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from loopbreak.cli.admin_client import ask, connection_options, plain, table, wants_json

Figures = dict[str, Any]
_MARKUP = re.compile(r"([\\`*\[\]<>|&~@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.)")


class _Chapter(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    """The lines hold only our own words."""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    """The rows may hold text from callers and models."""


@click.command("report")
@click.option(
    "--since", default="24h", show_default=True, help="Such as 30m, 12h or 7d, or an ISO 8601 time."
)
@click.option("--markdown", is_flag=True, help="Print it as Markdown.")
@connection_options
def command(since: str, markdown: bool) -> None:
    """Report spend, loops and halted conversations.

    It finds the proxy and the admin token as `loopbreak control` does.
    """
    if markdown and wants_json():
        raise click.UsageError("give --json or --markdown, not both")
    report = ask("GET", "/report", since=since or " ")
    period = f"loopbreak report, {_time(report['since'])} to {_time(report['until'])} UTC"
    click.echo(f"# {period}" if markdown else period)
    for section in (*_spend(report), *_loops(report), _halted(report)):
        _as_markdown(section) if markdown else _for_terminal(section)


def _spend(report: Figures) -> Iterator[_Chapter]:
    spent, costs = report["tokens_spent"], report["cost_by_use"] or {}
    total, after = sum(spent.values()), report["tokens_after_cut"]
    cost = "" if report["cost"] is None else f", costing {_dollars(report['cost'])}"
    lines = [f"{total:,} tokens ({spent['input']:,} input, {spent['output']:,} output){cost}."]
    if report["tokens_estimated"]:
        lines.append(f"{report['tokens_estimated']:,} of them are estimates.")
    if report["tokens_unpriced"]:
        lines.append(f"{report['tokens_unpriced']:,} of them are of models with no known price.")
    lines.append(f"Cuts saved at most {report['tokens_saved']:,} tokens, after what their retries took.")
    if any(after.values()):
        lines.append(
            f"Watch mode let {after['output']:,} output and {after['input']:,} input tokens be spent "
            "past the point where enforce mode would have acted."
        )
    rows = [
        (use, f"{tokens:,}", f"{tokens / total:.1%}", _dollars(costs.get(use)))
        for use, tokens in report["tokens_by_use"].items()
        if total
    ]
    yield _Chapter("Spend", lines, ("Went on", "Tokens", "Share", "Cost"), rows)
    for field in ("model", "tenant") if total else ():
        uses, groups = list(report["tokens_by_use"])[:-1], report[f"by_{field}"].items()
        headings = (field.title(), "Tokens", "Cost", *map(str.title, uses))
        yield _Chapter(
            f"Spend by {field}", (), headings, [_spend_row(name, own, uses) for name, own in groups]
        )


def _spend_row(name: str, own: Figures, uses: Sequence[str]) -> Sequence[str]:
    parts = (f"{own['tokens_by_use'][use]:,}" for use in uses)
    return name, f"{sum(own['tokens_spent'].values()):,}", _dollars(own["cost"]), *parts


def _loops(report: Figures) -> Iterator[_Chapter]:
    loops = report["loops"]
    lines = [f"{loops['total']:,} detected."]
    for name, found in (("Outcomes", loops["outcomes"]), ("Enforce mode would", loops["by_would"])):
        if listed := ", ".join(f"{key.replace('_', ' ')} {n:,}" for key, n in found.items() if n):
            lines.append(f"{name}: {listed}.")
    if loops["false_alarms"]:
        lines.append(f"Marked as no loop, and left out: {loops['false_alarms']:,}.")
    if not report["events_complete"]:
        lines.append("The period had more events than the store keeps, so its earliest are missing.")
    fields = ("rule", "model", "tenant")
    rows = [(field, name, f"{n:,}") for field in fields for name, n in loops[f"by_{field}"].items()]
    yield _Chapter("Loops", lines, ("By", "Name", "Loops"), rows)


def _halted(report: Figures) -> _Chapter:
    remarks = {"only_watched": "only watched", "false_alarm": "marked as no loop", "went_on": "went on later"}
    rows = [
        (
            _time(each["timestamp"]),
            each["conversation"],
            each["tenant"],
            each["model"],
            each["task"] or each["session"],
            "; ".join([f"{each['rule']}: {each['reason']}", *(remarks[key] for key in remarks if each[key])]),
        )
        for each in report["halted"]
    ]
    headings = ("Time", "Conversation", "Tenant", "Model", "Task", "Reason")
    return _Chapter("Halted conversations", () if rows else ["None."], headings, rows)


def _for_terminal(section: _Chapter) -> None:
    click.secho(f"\n{section.title}", bold=True)
    for line in section.lines:
        click.echo(line)
    if section.headings[-1] == "Reason":  # Too wide for a table.
        for *facts, task, reason in section.rows:
            click.echo(f"{plain(task) or 'No title'}\n  {plain(reason)}\n  {'  '.join(map(plain, facts))}")
    elif section.rows:
        table([heading.upper() for heading in section.headings], section.rows, "")


def _as_markdown(section: _Chapter) -> None:
    click.echo(f"\n## {section.title}")
    if section.lines:
        click.echo("\n" + " ".join(section.lines))
    if section.rows:
        click.echo(f"\n| {' | '.join(section.headings)} |\n{'|---' * len(section.headings)}|")
    for row in section.rows:
        click.echo(f"| {' | '.join(map(_cell, row))} |")


def _cell(value: object) -> str:
    """Text from callers and models must not become a link, a picture, a tag or another cell."""
    text = plain(value)
    return text if re.fullmatch(r"[\d$%,.: -]*", text) else _MARKUP.sub(r"\\\1", text)


def _dollars(cost: float | None) -> str:
    return "-" if cost is None else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def _time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")
