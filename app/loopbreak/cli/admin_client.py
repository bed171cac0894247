"""How a command reaches a running proxy's admin API, and prints what it says."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import ssl
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import click
import httpx

from loopbreak.outbound import host_and_port
from loopbreak_detectors import ConfigError

if TYPE_CHECKING:
    from loopbreak.settings.model import Settings

F = TypeVar("F", bound=Callable[..., Any])
DEFAULT_URL = "http://127.0.0.1:8787"
_TIMEOUT_SECONDS = 30
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"control.{option.name}"] = value


def _option(name: str) -> Any:
    return click.get_current_context().meta.get(f"control.{name}")


def wants_json() -> bool:
    return bool(_option("json"))


def connection_options(function: F) -> F:
    """Adds the options that say how to reach the proxy. They work before and after the subcommand."""
    options: tuple[tuple[str, dict[str, Any]], ...] = (
        ("--json", {"is_flag": True, "help": "Print the answer as JSON."}),
        ("--ca-file", {"type": FILE, "help": "PEM file of the CA that signed the proxy's certificate."}),
        ("--token-file", {"type": FILE, "help": "File that holds the admin token."}),
        ("--url", {"help": "The proxy's address. By default $LOOPBREAK_URL, or where `serve` would listen."}),
    )
    for flag, details in options:
        function = click.option(flag, expose_value=False, callback=_remember, **details)(function)
    return function


def _local_settings() -> Settings:
    """Returns what a proxy that was started here has, such as the one in this container."""
    from loopbreak.settings.load import load_settings

    return load_settings()


def _given_token() -> str:
    token = os.environ.get("LOOPBREAK_ADMIN_TOKEN", "")
    if file := _option("token_file") or (not token and os.environ.get("LOOPBREAK_ADMIN_TOKEN_FILE")):
        from loopbreak.settings.files import read_text

        if not (token := read_text(Path(file))).strip():
            raise click.ClickException(f"no admin token: {file} is empty")
    return token


def _token(local: Settings | None) -> str:
    """The token in the `local` settings or their store goes only to the proxy that they describe."""
    token = _given_token()
    if not token and local:
        from loopbreak.admin.token import find_token
        from loopbreak.store.base import StoreError

        with contextlib.suppress(StoreError):
            token = asyncio.run(find_token(local))
    if not token and sys.stdin.isatty():
        token = click.prompt("Admin token", hide_input=True, err=True)
    if not token.strip():
        raise click.ClickException(
            "no admin token: set LOOPBREAK_ADMIN_TOKEN or give --token-file. "
            "`loopbreak control token` prints the one that the proxy made"
        )
    if not token.strip().isprintable():
        raise click.ClickException("the admin token must be one line of text")
    return token.strip()


def our_origin(settings: Settings) -> httpx.URL:
    """Returns where a program on this machine reaches a proxy with these settings."""
    host = "127.0.0.1" if settings.host in ("", "0.0.0.0", "::") else settings.host
    return httpx.URL(scheme="https" if settings.tls_cert else "http", host=host, port=settings.port)


def _api_url(address: str) -> httpx.URL:
    """Returns the root of the admin API. A user name in the address would displace the token, so it goes."""
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(address if "://" in address else f"http://{address}")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            path = re.sub(r"/(v1|loopbreak)$", "", url.path.rstrip("/")) + "/loopbreak/api"
            return httpx.URL(scheme=url.scheme, host=url.host, port=url.port, path=path)
    raise click.ClickException(f"the proxy's address must be a URL such as {DEFAULT_URL}")


def _trust(local: Settings | None) -> ssl.SSLContext:
    own = local.tls_cert if local and not _option("ca_file") else None
    try:
        tls = ssl.create_default_context(cafile=own or _option("ca_file"))
    except ssl.SSLError:
        raise click.ClickException(f"{own or _option('ca_file')} holds no PEM certificate") from None
    if own:  # It names the service and not this address, so the certificate itself is what we trust.
        tls.check_hostname = False
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return tls


def _client() -> httpx.Client:
    """Returns a client that connects directly: the token passes no HTTP proxy and follows no redirect."""
    address = (_option("url") or os.environ.get("LOOPBREAK_URL", "")).strip()
    try:
        local = None if address else _local_settings()
        url, tls = _api_url(str(our_origin(local)) if local else address), _trust(local)
        headers = {b"authorization": f"Bearer {_token(local)}".encode(), b"content-type": b"application/json"}
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
    return httpx.Client(base_url=url, headers=headers, verify=tls, timeout=_TIMEOUT_SECONDS, trust_env=False)


def fetch(method: str, path: str, **values: object) -> str:
    """Returns the text of the API's answer, or raises ClickException with the cause."""
    given = {name: value for name, value in values.items() if value not in ("", None)}
    # httpx's own encoders raise on an argument that is not valid Unicode.
    body = json.dumps(given) if method == "POST" else None
    query = "" if body or not given else "?" + urlencode(given, errors="replace")
    with _client() as client:
        where = host_and_port(client.base_url)
        try:
            response = client.request(method, path + query, content=body)
        except (httpx.RequestError, httpx.InvalidURL, UnicodeError) as error:
            raise click.ClickException(plain(f"cannot reach loopbreak at {where}: {error}")) from None
    if response.status_code == 200:
        return response.text
    if response.status_code == 401:
        raise click.ClickException(f"{where} refused the admin token")
    try:
        raise click.ClickException(plain(response.json()["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{where} answered {response.status_code}; is loopbreak there?") from None


def ask(method: str, path: str, /, **values: object) -> Any:
    """Returns the API's answer. With --json, it is printed and the command ends."""
    try:
        answer = json.loads(fetch(method, path, **values))
    except ValueError:
        raise click.ClickException("the answer is not JSON; is loopbreak at that address?") from None
    if wants_json():
        click.echo(json.dumps(answer, indent=2))
        click.get_current_context().exit()
    return answer


def plain(value: object) -> str:
    """Escapes control characters, since text from models and clients must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = [[plain(cell) for cell in row] for row in (headings, *rows)]
    if len(cells) == 1:
        click.echo(empty)
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
