"""Checks that the variable from which the agent takes its base URL leads to loopbreak."""

from __future__ import annotations

import re
from collections.abc import Mapping

import httpx

from loopbreak.cli.admin_client import our_origin
from loopbreak.cli.checks.finding import Finding, failed, noted, passed
from loopbreak.cli.checks.machine import is_our_address, readiness_at
from loopbreak.cli.checks.probe import MAKERS, api_at
from loopbreak.cli.launch.routes import ANTHROPIC, GEMINI, OPENAI
from loopbreak.outbound import host_and_port, proxy_for
from loopbreak.proxy.app import NAMED
from loopbreak.settings.model import Settings

_CLIENTS = {"chat": OPENAI, "responses": OPENAI, "messages": ANTHROPIC, "gemini": GEMINI}


async def check_base_url(settings: Settings, api: str | None, environ: Mapping[str, str]) -> Finding:
    upstreams = settings.all_upstreams
    first = next(iter(upstreams), "default")
    client = _CLIENTS[api or (api_at(upstreams[first].url) if upstreams else "chat")]
    name = next((each for each in client.variables if environ.get(each)), client.variables[0])
    paths = [("" if each == "default" else NAMED + each) + client.root for each in upstreams or [first]]
    fix = f"export {name}={our_origin(settings)}{paths[0]}"
    if not (given := environ.get(name, "")):
        words = f"{name} is not set in this shell"
        return noted("agent", words, f"Unless the agent has its own setting, or is under `run`: {fix}")
    try:
        url = httpx.URL(given)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 1 << 16:
        return failed("agent", f"{name} is no URL that starts with http:// or https://", fix)
    origin, path = f"{url.scheme}://{url.netloc.decode()}", url.path.rstrip("/")
    if is_our_address(url, settings):
        if url.scheme != our_origin(settings).scheme:
            return failed("agent", f"{name} must start with {our_origin(settings).scheme}://", fix)
        is_right_path = path in paths
    elif await _is_another_loopbreak(url, settings):
        fix = f"export {name}={origin}{paths[0]}"
        is_right_path = bool(re.fullmatch(f"({NAMED}[^/]+)?{client.root}", path))
    else:
        return failed("agent", f"{name} points at {origin}, so the agent goes past loopbreak", fix)
    if not is_right_path:
        problem = "lacks /v1" if client.root and not path.endswith(client.root) else "has the wrong path"
        return failed("agent", f"{name} {problem}", fix)
    if proxy_for(url) and is_our_address(url, settings):
        words = (
            f"{url.scheme.upper()}_PROXY sends the agent's requests to another proxy, and not to loopbreak"
        )
        return failed("agent", words, f"Add {url.host} to NO_PROXY.")
    return passed("agent", f"{name} points at loopbreak, on {origin}")


async def _is_another_loopbreak(url: httpx.URL, settings: Settings) -> bool:
    """A container or a gateway may serve loopbreak at another address than the one that it listens on."""
    models = {host_and_port(httpx.URL(each.url)) for each in settings.all_upstreams.values()}
    return not (url.host in MAKERS or host_and_port(url) in models) and await readiness_at(url) is not None
