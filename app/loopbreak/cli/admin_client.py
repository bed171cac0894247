"""How a command reaches a running proxy's admin API, and prints what it says."""

from __future__ import annotations

import http.client
import json
import os
import re
import ssl
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import click

F = TypeVar("F", bound=Callable[..., Any])
DEFAULT_URL = "http://127.0.0.1:8787"
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"control.{option.name}"] = value


def _option(name: str) -> Any:
    return click.get_current_context().meta.get(f"control.{name}")


def wants_json() -> bool:
    return bool(_option("json"))


def connection_options(function: F) -> F:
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


def fetch(method: str, path: str, **values: object) -> str:
    connection, prefix = _connect()
    where = f"{connection.host}:{connection.port}"
    given = {name: value for name, value in values.items() if value not in ("", None)}
    body = json.dumps(given) if method == "POST" else None
    query = "" if body or not given else "?" + urlencode(given, errors="replace")
    headers = {"authorization": f"Bearer {_token()}".encode(), "content-type": b"application/json"}
    try:
        connection.request(method, prefix + path + query, body, headers)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        raise click.ClickException(plain(f"cannot reach loopbreak at {where}: {error}")) from None
    finally:
        connection.close()
    if response.status == 200:
        return text
    if response.status == 401:
        raise click.ClickException(f"{where} refused the admin token")
    try:
        raise click.ClickException(plain(json.loads(text)["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{where} answered {response.status}; is loopbreak there?") from None


def ask(method: str, path: str, /, **values: object) -> Any:
    """The API's answer. With --json, it is printed and the command ends."""
    try:
        answer = json.loads(fetch(method, path, **values))
    except ValueError:
        raise click.ClickException("the answer is not JSON; is loopbreak at that address?") from None
    if wants_json():
        click.echo(json.dumps(answer, indent=2))
        click.get_current_context().exit()
    return answer


def plain(value: object) -> str:
    """Text from models and clients must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = [[plain(cell) for cell in row] for row in (headings, *rows)]
    if len(cells) == 1:
        click.echo(empty)
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
