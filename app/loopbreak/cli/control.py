"""`loopbreak control`: see and steer a running proxy, by its admin API."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import click

from loopbreak.cli.admin_client import FILE, ask, connection_options, fetch, plain, table


def _named(context: click.Context, option: click.Parameter, value: str | None) -> str:
    """An empty shell variable must not widen a change to all conversations."""
    if value is not None and not value.strip():
        raise click.BadParameter("must not be empty")
    return (value or "").strip()


_conversation = click.option(
    "-c",
    "--conversation",
    callback=_named,
    metavar="ID",
    help="Only this conversation, by its id in events, or tenant:NAME.",
)
_limit = click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=20, help="How many of the newest."
)
_before = click.option(
    "--before", type=click.IntRange(0), metavar="POSITION", help="Only those before this one."
)
_tenant = click.option("--tenant", callback=_named, help="Only this tenant's.")


def _scope(conversation: str) -> str:
    return f"conversation {plain(conversation)}" if conversation else "all conversations"


def _more(shown: list[dict[str, int]], limit: int) -> None:
    if len(shown) == limit and (first := shown[0]["position"]) > 1:
        click.echo(f"For older ones, add --before {first}.")


def _segment(id: str) -> str:
    return quote(id, safe="", errors="replace")


@click.group("control")
@connection_options
def command() -> None:
    """See and steer a running proxy.

    The admin token comes from --token-file, LOOPBREAK_ADMIN_TOKEN or LOOPBREAK_ADMIN_TOKEN_FILE. With no
    address given, it also comes from the settings and the store that `serve` would use here. Else it is asked
    for. Keep it out of the environment that starts your agent.
    """


def _subcommand(function: Callable[..., None]) -> click.Command:
    return command.command(function.__name__.strip("_").replace("_", "-"))(connection_options(function))


@command.command()
@click.option("--config", type=FILE, help="The proxy's settings file, if it names the store.")
def token(config: Path | None) -> None:
    """Print the admin token. Run it with the proxy's settings, since it reads the proxy's store."""
    from loopbreak.admin.token import find_token
    from loopbreak.settings.load import load_settings
    from loopbreak.store.base import StoreError
    from loopbreak_detectors import ConfigError

    try:
        click.echo(asyncio.run(find_token(load_settings(config=config))))
    except (ConfigError, StoreError) as error:
        raise click.ClickException(str(error)) from None


@_subcommand
@_conversation
def status(conversation: str) -> None:
    """Show the mode, the rules, and what has been changed."""
    answer = ask("GET", "/status", conversation=conversation)
    click.echo(plain(f"loopbreak {answer['version']}, mode {answer['mode']}, store {answer['store']}"))
    for paused in answer["paused"]:
        click.echo(f"Paused: {_scope(paused)}")
    for other in answer["other_modes"]:
        click.echo(plain(f"Mode {other['mode']}: {other['scope']}"))
    for each in answer["allowed"]:
        click.echo(plain(f"Let through for {each['scope']}, by event {each['event']}: {each['summary']}"))
    for scope, problem in answer["ignored"].items():
        click.echo(f"Ignoring the changes to {_scope(scope)}: {plain(problem)}")
    click.echo()
    table(("RULE", "ACTION"), ((rule["id"], rule["action"]) for rule in answer["rules"]), "No rules.")
    click.echo()
    rows = (
        (each["key"], json.dumps(each["value"]), each["conversation"] or "all", each["expires"] or "saved")
        for each in answer["changed"]
    )
    table(("SETTING", "VALUE", "CONVERSATION", "UNTIL"), rows, "No setting has been changed.")


@_subcommand
@_conversation
@_limit
@_before
def events(conversation: str, limit: int, before: int | None) -> None:
    """List the latest events."""
    found = ask("GET", "/events", conversation=conversation, limit=limit, before=before)["events"]
    rows = (
        (
            *(each[name] for name in ("timestamp", "id", "conversation", "rule")),
            f"would {each['would']}" if each["would"] else each["action"],
            each["outcome"],
            each["evidence"]["summary"],
        )
        for each in found
    )
    table(("TIME", "EVENT", "CONVERSATION", "RULE", "ACTION", "OUTCOME", "EVIDENCE"), rows, "No detections.")
    _more(found, limit)


@_subcommand
@click.argument("words", nargs=-1)
@click.option(
    "--state",
    default="",
    help="needs_you, running, paused, halted, budget_spent, stopped, looping, reset or ok.",
)
@_tenant
@_limit
@click.option("--offset", type=click.IntRange(0), default=0, help="How many to skip.")
def conversations(words: tuple[str, ...], state: str, tenant: str, limit: int, offset: int) -> None:
    """List conversations, or those with these words in their instruction, session, id, tenant or model."""
    answer = ask(
        "GET",
        "/conversations",
        search=" ".join(words),
        state=state,
        tenant=tenant,
        limit=limit,
        offset=offset,
    )
    rows = (
        (
            *(each[name] for name in ("last", "id", "tenant", "model", "turns")),
            f"{sum(each['tokens_spent'].values()):,}",
            ", ".join(each["states"]),
            each["name"],
        )
        for each in answer["conversations"]
    )
    table(
        ("LAST", "CONVERSATION", "TENANT", "MODEL", "TURNS", "TOKENS", "STATE", "TASK"),
        rows,
        "None is found.",
    )
    if answer["total"] > offset + limit:
        click.echo(f"There are {answer['total']}. For more, add --offset {offset + limit}.")


@_subcommand
@click.argument("event", callback=_named)
@click.option("--model", is_flag=True, help="In every conversation with that model, not only in this one.")
def allow(event: str, model: bool) -> None:
    """Say that an event was not a loop. That repetition is then let through, whichever rule sees it."""
    answer = ask("POST", f"/events/{_segment(event)}/allow", scope="model" if model else "conversation")
    click.echo(
        f"That repetition is let through for {'that model' if model else _scope(answer['conversation'])}."
    )


@_subcommand
@click.argument("event", callback=_named)
def disallow(event: str) -> None:
    """Undo `allow`."""
    ask("POST", f"/events/{_segment(event)}/disallow")
    click.echo("That repetition counts as a loop again.")


@_subcommand
@click.argument("event", callback=_named)
def export(event: str) -> None:
    """Print a false alarm as one line of a corpus file."""
    click.echo(json.dumps(ask("GET", f"/events/{_segment(event)}/case")))


@_subcommand
@_conversation
def spend(conversation: str) -> None:
    """Show what the named tenants have spent, and a session."""
    answer = ask("GET", "/spend", conversation=conversation)
    tenants = answer["tenants"].items()
    rows = ([name, *each["total"].values()] for name, each in tenants)
    table(("TENANT", "REQUESTS", "INPUT", "OUTPUT", "DETECTIONS"), rows, "No tenant is named.")
    budgets = {f"{name}, today": each["today"] for name, each in tenants}
    budgets |= {conversation: answer["conversation"]} if conversation else {}
    rows = (
        [name, measure, f"{each['used'][measure]:,.10g}", f"{limit:,.10g}" if limit else "none"]
        for name, each in budgets.items()
        for measure, limit in each["limits"].items()
        if limit or name == conversation
    )
    click.echo()
    table(("BUDGET", "MEASURE", "USED", "LIMIT"), rows, "No daily budget is set.")


@_subcommand
@click.option(
    "-n", "--limit", type=click.IntRange(1), help="How many of each replica's oldest. [default: 100]"
)
def streams(limit: int | None) -> None:
    """List the open streams."""
    answer = ask("GET", "/streams", limit=limit)
    names = ("id", "started", "conversation", "model", "length", "name")
    rows = ([each[name] for name in names] for each in answer["streams"])
    table([name.upper() for name in names], rows, "No stream is open.")
    if more := answer["open"] - len(answer["streams"]):
        click.echo(f"and {more} more, which a higher --limit shows")


@_subcommand
@click.argument("stream", callback=_named)
def stop(stream: str) -> None:
    """End an open stream, with a valid ending."""
    ask("POST", f"/streams/{_segment(stream)}/stop")
    click.echo(f"Stopping {plain(stream)}.")


@_subcommand
@click.argument("conversation", callback=_named)
def reset(conversation: str) -> None:
    """Stop counting a conversation's earlier turns and its spend. With tenant:NAME, that day's spend."""
    ask("POST", "/reset", conversation=conversation)
    click.echo(f"Reset {_scope(conversation)}.")


@_subcommand
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@_conversation
def set_(assignments: tuple[str, ...], conversation: str) -> None:
    """Change settings for 24 hours, such as mode=enforce retry.budget=1."""
    ask("POST", "/set", assignments=assignments, conversation=conversation)
    click.echo(f"Set for {_scope(conversation)}, for 24 hours. `loopbreak control save` makes it last.")


@_subcommand
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@_conversation
@click.option("--saved/--unsaved", default=None, help="Drop only the one kind, and keep the other.")
def unset(keys: tuple[str, ...], conversation: str, saved: bool | None) -> None:
    """Drop changes, saved or not."""
    ask("POST", "/unset", keys=keys, conversation=conversation, saved=saved)
    click.echo(f"Unset for {_scope(conversation)}.")


@_subcommand
@_conversation
def save(conversation: str) -> None:
    """Make the changed settings last."""
    keys = ask("POST", "/save", conversation=conversation)["details"]["keys"]
    click.echo(f"Saved for {_scope(conversation)}: {plain(', '.join(keys)) or 'nothing was unsaved'}.")


@_subcommand
def toml() -> None:
    """Print the changes to all conversations as TOML, for a settings file."""
    click.echo(fetch("GET", "/settings.toml"), nl=False)


@_subcommand
@click.argument("rule")
@_conversation
def disable(rule: str, conversation: str) -> None:
    """Turn a rule off for 24 hours."""
    ask("POST", "/disable", rule=rule, conversation=conversation)
    click.echo(f"Disabled for {_scope(conversation)}, for 24 hours. `loopbreak control save` makes it last.")


@_subcommand
@click.argument("rule")
@_conversation
def enable(rule: str, conversation: str) -> None:
    """Turn a rule on again."""
    ask("POST", "/enable", rule=rule, conversation=conversation)
    click.echo(f"Enabled for {_scope(conversation)}.")


@_subcommand
@_conversation
def pause(conversation: str) -> None:
    """Stop looking for loops. Traffic still flows."""
    ask("POST", "/pause", conversation=conversation)
    click.echo(f"Paused {_scope(conversation)}.")


@_subcommand
@_conversation
def resume(conversation: str) -> None:
    """End a pause."""
    changed = ask("POST", "/resume", conversation=conversation)["details"].get("changed", True)
    click.echo(
        f"Resumed {_scope(conversation)}." if changed else f"There is no pause of {_scope(conversation)}."
    )


@_subcommand
@_limit
@_before
def changes(limit: int, before: int | None) -> None:
    """List the record of changes."""
    found = ask("GET", "/changes", limit=limit, before=before)["changes"]
    rows = (
        (c["timestamp"], c["address"], c["action"], c["conversation"] or "all", json.dumps(c["details"]))
        for c in found
    )
    table(("TIME", "FROM", "ACTION", "CONVERSATION", "DETAILS"), rows, "Nothing has been changed.")
    _more(found, limit)


@_subcommand
@_tenant
def fixes(tenant: str) -> None:
    """List the learned fixes."""
    rows = (
        (each["id"], each["tenant"], each["error"][:60], each["fix"][:60])
        for each in ask("GET", "/fixes", tenant=tenant)["fixes"]
    )
    table(("ID", "TENANT", "ERROR", "FIX"), rows, "No fix has been learned.")


@_subcommand
@click.argument("id", required=False, callback=_named)
@_tenant
def clear_fixes(id: str, tenant: str) -> None:
    """Forget one learned fix, or all of them."""
    click.echo(f"Fixes forgotten: {ask('DELETE', '/fixes', tenant=tenant, id=id)['details']['count']}.")
