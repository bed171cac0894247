"""`loopbreak control`: see and steer a running proxy, by its admin API."""

from __future__ import annotations

import asyncio
import http.client
import json
import os
import re
import ssl
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import click

F = TypeVar("F", bound=Callable[..., Any])
DEFAULT_URL = "http://127.0.0.1:8787"
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"control.{option.name}"] = value


def _option(name: str) -> Any:
    return click.get_current_context().meta.get(f"control.{name}")


def _connection_options(function: F) -> F:
    """These work both before and after the subcommand."""
    options: tuple[tuple[str, dict[str, Any]], ...] = (
        ("--json", {"is_flag": True, "help": "Print the answer as JSON."}),
        ("--ca-file", {"type": FILE, "help": "PEM file of the CA that signed the proxy's certificate."}),
        ("--token-file", {"type": FILE, "help": "File that holds the admin token."}),
        ("--url", {"help": f"The proxy's address. By default $LOOPBREAK_URL, or {DEFAULT_URL}."}),
    )
    for flag, details in options:
        function = click.option(flag, expose_value=False, callback=_remember, **details)(function)
    return function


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
_tenant = click.option("--tenant", callback=_named, help="Only this tenant's.")


def _token() -> str:
    token = os.environ.get("LOOPBREAK_ADMIN_TOKEN", "")
    if file := _option("token_file") or (not token and os.environ.get("LOOPBREAK_ADMIN_TOKEN_FILE")):
        from loopbreak.settings.files import read_text
        from loopbreak_detectors import ConfigError

        try:
            token = read_text(Path(file))
        except ConfigError as error:
            raise click.ClickException(str(error)) from None
    elif not token and sys.stdin.isatty():
        token = click.prompt("Admin token", hide_input=True, err=True)
    if not token.strip():
        raise click.ClickException(
            "no admin token: set LOOPBREAK_ADMIN_TOKEN or give --token-file. "
            "`loopbreak control token` prints the one that the proxy made"
        )
    if not token.strip().isprintable():
        raise click.ClickException("the admin token must be one line of text")
    return token.strip()


def _connect() -> tuple[http.client.HTTPConnection, str]:
    """A direct connection: the token passes no HTTP proxy and follows no redirect."""
    url = (_option("url") or os.environ.get("LOOPBREAK_URL") or DEFAULT_URL).strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        prefix = re.sub(r"/(v1|loopbreak)$", "", parts.path.rstrip("/")) + "/loopbreak/api"
        if parts.scheme == "http":
            return http.client.HTTPConnection(parts.hostname, parts.port or 80, timeout=30), prefix
        tls = ssl.create_default_context(cafile=_option("ca_file"))
        return http.client.HTTPSConnection(parts.hostname, parts.port or 443, timeout=30, context=tls), prefix
    except ssl.SSLError:
        raise click.ClickException(f"{_option('ca_file')} holds no PEM certificate") from None
    except (ValueError, http.client.InvalidURL):
        raise click.ClickException(f"the proxy's address must be a URL such as {DEFAULT_URL}") from None


def _fetch(method: str, path: str, **values: object) -> str:
    connection, prefix = _connect()
    where = f"{connection.host}:{connection.port}"
    given = {name: value for name, value in values.items() if value != ""}
    body = json.dumps(given) if method == "POST" else None
    query = "" if body or not given else "?" + urlencode(given, errors="replace")
    headers = {"authorization": f"Bearer {_token()}".encode(), "content-type": b"application/json"}
    try:
        connection.request(method, prefix + path + query, body, headers)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        raise click.ClickException(_plain(f"cannot reach loopbreak at {where}: {error}")) from None
    finally:
        connection.close()
    if response.status == 200:
        return text
    if response.status == 401:
        raise click.ClickException(f"{where} refused the admin token")
    try:
        raise click.ClickException(_plain(json.loads(text)["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{where} answered {response.status}; is loopbreak there?") from None


def _ask(method: str, path: str, /, **values: object) -> Any:
    """The API's answer. With --json, it is printed and the command ends."""
    try:
        answer = json.loads(_fetch(method, path, **values))
    except ValueError:
        raise click.ClickException("the answer is not JSON; is loopbreak at that address?") from None
    if _option("json"):
        click.echo(json.dumps(answer, indent=2))
        click.get_current_context().exit()
    return answer


def _plain(value: object) -> str:
    """Text from models and clients must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = [[_plain(cell) for cell in row] for row in (headings, *rows)]
    if len(cells) == 1:
        click.echo(empty)
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _scope(conversation: str) -> str:
    return f"conversation {_plain(conversation)}" if conversation else "all conversations"


def _segment(id: str) -> str:
    return quote(id, safe="", errors="replace")


@click.group("control")
@_connection_options
def command() -> None:
    """See and steer a running proxy.

    The admin token comes from --token-file, LOOPBREAK_ADMIN_TOKEN or LOOPBREAK_ADMIN_TOKEN_FILE, or is asked
    for. Keep it out of the environment that starts your agent.
    """


def _subcommand(function: Callable[..., None]) -> click.Command:
    return command.command(function.__name__.strip("_").replace("_", "-"))(_connection_options(function))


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
    answer = _ask("GET", "/status", conversation=conversation)
    click.echo(_plain(f"loopbreak {answer['version']}, mode {answer['mode']}, store {answer['store']}"))
    for paused in answer["paused"]:
        click.echo(f"Paused: {_scope(paused)}")
    for scope, problem in answer["ignored"].items():
        click.echo(f"Ignoring the changes to {_scope(scope)}: {_plain(problem)}")
    click.echo()
    _table(("RULE", "ACTION"), ((rule["id"], rule["action"]) for rule in answer["rules"]), "No rules.")
    click.echo()
    rows = (
        (each["key"], json.dumps(each["value"]), each["conversation"] or "all", each["expires"] or "saved")
        for each in answer["changed"]
    )
    _table(("SETTING", "VALUE", "CONVERSATION", "UNTIL"), rows, "No setting has been changed.")


@_subcommand
@_conversation
@_limit
def events(conversation: str, limit: int) -> None:
    """List the latest detections."""
    rows = (
        (
            *(each[name] for name in ("timestamp", "id", "conversation", "rule")),
            f"would {each['would']}" if each["would"] else each["action"],
            each["outcome"],
            each["evidence"]["summary"],
        )
        for each in _ask("GET", "/events", conversation=conversation, limit=limit)["events"]
    )
    _table(("TIME", "EVENT", "CONVERSATION", "RULE", "ACTION", "OUTCOME", "EVIDENCE"), rows, "No detections.")


@_subcommand
@click.argument("event", callback=_named)
def export(event: str) -> None:
    """Print a false alarm as one line of a corpus file."""
    click.echo(json.dumps(_ask("GET", f"/events/{_segment(event)}/case")))


@_subcommand
@_conversation
def spend(conversation: str) -> None:
    """Show what the named tenants have spent, and a session."""
    answer = _ask("GET", "/spend", conversation=conversation)
    tenants = answer["tenants"].items()
    rows = ([name, *each["total"].values()] for name, each in tenants)
    _table(("TENANT", "REQUESTS", "INPUT", "OUTPUT", "DETECTIONS"), rows, "No tenant is named.")
    budgets = {f"{name}, today": each["today"] for name, each in tenants}
    budgets |= {conversation: answer["conversation"]} if conversation else {}
    rows = (
        [name, measure, f"{each['used'][measure]:,.10g}", f"{limit:,.10g}" if limit else "none"]
        for name, each in budgets.items()
        for measure, limit in each["limits"].items()
        if limit or name == conversation
    )
    click.echo()
    _table(("BUDGET", "MEASURE", "USED", "LIMIT"), rows, "No daily budget is set.")


@_subcommand
def streams() -> None:
    """List the open streams."""
    answer = _ask("GET", "/streams")
    names = ("id", "started", "conversation", "model", "length")
    rows = ([each[name] for name in names] for each in answer["streams"])
    _table([name.upper() for name in names], rows, "No stream is open.")
    if more := answer["open"] - len(answer["streams"]):
        click.echo(f"and {more} more")


@_subcommand
@click.argument("stream", callback=_named)
def stop(stream: str) -> None:
    """End an open stream, with a valid ending."""
    _ask("POST", f"/streams/{_segment(stream)}/stop")
    click.echo(f"Stopping {_plain(stream)}.")


@_subcommand
@click.argument("conversation", callback=_named)
def reset(conversation: str) -> None:
    """Stop counting a conversation's earlier turns and its spend. With tenant:NAME, that day's spend."""
    _ask("POST", "/reset", conversation=conversation)
    click.echo(f"Reset {_scope(conversation)}.")


@_subcommand
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@_conversation
def set_(assignments: tuple[str, ...], conversation: str) -> None:
    """Change settings for 24 hours, such as mode=enforce retry.budget=1."""
    _ask("POST", "/set", assignments=assignments, conversation=conversation)
    click.echo(f"Set for {_scope(conversation)}, for 24 hours. `loopbreak control save` makes it last.")


@_subcommand
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@_conversation
def unset(keys: tuple[str, ...], conversation: str) -> None:
    """Drop changes, saved or not."""
    _ask("POST", "/unset", keys=keys, conversation=conversation)
    click.echo(f"Unset for {_scope(conversation)}.")


@_subcommand
@_conversation
def save(conversation: str) -> None:
    """Make the changed settings last."""
    keys = _ask("POST", "/save", conversation=conversation)["details"]["keys"]
    click.echo(f"Saved for {_scope(conversation)}: {_plain(', '.join(keys)) or 'nothing was unsaved'}.")


@_subcommand
def toml() -> None:
    """Print the changes to all conversations as TOML, for a settings file."""
    click.echo(_fetch("GET", "/settings.toml"), nl=False)


@_subcommand
@click.argument("rule")
@_conversation
def disable(rule: str, conversation: str) -> None:
    """Turn a rule off for 24 hours."""
    _ask("POST", "/disable", rule=rule, conversation=conversation)
    click.echo(f"Disabled for {_scope(conversation)}, for 24 hours. `loopbreak control save` makes it last.")


@_subcommand
@click.argument("rule")
@_conversation
def enable(rule: str, conversation: str) -> None:
    """Turn a rule on again."""
    _ask("POST", "/enable", rule=rule, conversation=conversation)
    click.echo(f"Enabled for {_scope(conversation)}.")


@_subcommand
@_conversation
def pause(conversation: str) -> None:
    """Stop looking for loops. Traffic still flows."""
    _ask("POST", "/pause", conversation=conversation)
    click.echo(f"Paused {_scope(conversation)}.")


@_subcommand
@_conversation
def resume(conversation: str) -> None:
    """End a pause."""
    _ask("POST", "/resume", conversation=conversation)
    click.echo(f"Resumed {_scope(conversation)}.")


@_subcommand
@_limit
def changes(limit: int) -> None:
    """List the record of changes."""
    rows = (
        (c["timestamp"], c["address"], c["action"], c["conversation"] or "all", json.dumps(c["details"]))
        for c in _ask("GET", "/changes", limit=limit)["changes"]
    )
    _table(("TIME", "FROM", "ACTION", "CONVERSATION", "DETAILS"), rows, "Nothing has been changed.")


@_subcommand
@_tenant
def fixes(tenant: str) -> None:
    """List the learned fixes."""
    rows = (
        (each["id"], each["tenant"], each["error"][:60], each["fix"][:60])
        for each in _ask("GET", "/fixes", tenant=tenant)["fixes"]
    )
    _table(("ID", "TENANT", "ERROR", "FIX"), rows, "No fix has been learned.")


@_subcommand
@click.argument("id", required=False, callback=_named)
@_tenant
def clear_fixes(id: str, tenant: str) -> None:
    """Forget one learned fix, or all of them."""
    click.echo(f"Fixes forgotten: {_ask('DELETE', '/fixes', tenant=tenant, id=id)['details']['count']}.")
