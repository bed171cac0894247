"""Checks an upstream's address, TLS, path and key, with requests that generate nothing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator

from loopbreak.cli.checks.finding import Finding, failed, noted, passed
from loopbreak.cli.checks.machine import is_our_address
from loopbreak.cli.checks.probe import Answer, Probe
from loopbreak.dialects import wire
from loopbreak.dialects.servers import recognise
from loopbreak.exchange.errors import ProxyError
from loopbreak.outbound import proxy_for
from loopbreak.proxy.endpoints import VERTEX_HOST

_BY_HOST = {
    "api.openai.com": "OpenAI",
    "api.anthropic.com": "Anthropic",
    "generativelanguage.googleapis.com": "Google's Gemini API",
    "openrouter.ai": "OpenRouter",
}
_BY_OWNER = {"llamacpp": "llama.cpp", "vllm": "vllm", "sglang": "sglang", "library": "ollama"}
"""A server's list of models gives one of these as `owned_by`."""
_ROUTE_AND_VERSION = re.compile(r"(?:/v1)*(?:/chat/completions|/completions|/responses|/messages|/models)?$")


async def check_upstream(probe: Probe, model: str) -> AsyncIterator[Finding]:
    """Yields findings until one leaves nothing more to learn."""
    if is_our_address(probe.url, probe.settings):
        words = f"{probe.shown} is where loopbreak itself listens, so each request would go in a circle"
        yield failed("address", words, "Give the model server's URL, or give loopbreak another --port.")
        return
    if not (probe.agents_key.isascii() and probe.agents_key.isprintable()):
        yield failed("key", f"{probe.key_name} is not one line of ASCII text", "Copy the key again.")
        return
    try:
        answer = await probe.list_models()
    except ProxyError as error:
        yield await _unreachable(probe, error)
        return
    yield passed("address", f"{probe.shown} answers")
    if probe.url.scheme == "https":
        yield passed("TLS", "its certificate is trusted")
    if answer.models is None:
        yield await _without_a_list(probe, answer, model)
        return
    if probe.url.path == "/" and probe.dialect.prefix == "/v1":
        versioned = probe.at(probe.url.copy_with(path="/v1"))
        # llama.cpp has Chat Completions with or without it, and Messages only with it.
        if (await _answer(versioned)).models is not None:
            yield noted(
                "path", "the URL lacks /v1, which some APIs here may need", probe.use(versioned.shown)
            )
    yield passed("server", await _kind(probe, answer))
    yield _models(answer.models, model)
    yield await _key(probe, model)


async def _answer(probe: Probe, path: str = "") -> Answer:
    """Returns the answer to a further question, or else one with the status 0. The default is the list."""
    with contextlib.suppress(ProxyError):
        return await (probe.get(path) if path else probe.list_models())
    return Answer(0, [], b"")


async def _other_scheme(probe: Probe) -> Finding | None:
    """The question has no key, since the user chose neither plain HTTP nor that server for it."""
    is_secure = probe.url.scheme == "https"
    other = probe.keyless().at(probe.url.copy_with(scheme="http" if is_secure else "https"))
    if probe.url.port is None:
        return None
    try:
        await other.list_models()
    except ProxyError as error:
        if "certificate" not in error.reason:
            return None
    words = "plain HTTP, not HTTPS" if is_secure else "HTTPS, not plain HTTP"
    return failed("TLS", f"{probe.url.netloc.decode()} speaks {words}", probe.use(other.shown))


async def _unreachable(probe: Probe, error: ProxyError) -> Finding:
    reason = error.reason.removesuffix(".")
    if "certificate" in reason:
        fix = (
            "Use the host name that the certificate has, and renew it if it has run out. "
            "If a private CA signed it, add --set ca_file=FILE with that CA's PEM file."
        )
        return failed("TLS", reason.removesuffix("; for a private CA, set ca_file"), fix)
    if (error.code == "upstream_broken" or "TLS" in reason) and (found := await _other_scheme(probe)):
        return found
    fix = "Start the model server, or correct the host and port in its URL."
    if proxy_for(probe.url):
        variable = f"{probe.url.scheme.upper()}_PROXY"
        fix += f" {variable} is in use: to go directly, add {probe.url.host} to NO_PROXY."
    elif "refused" in reason and probe.url.host in ("127.0.0.1", "localhost", "::1"):
        fix += " Inside a container, the host machine is host.docker.internal."
    return failed("address", reason, fix)


def _is_about_the_key(answer: Answer) -> bool:
    """Google refuses a wrong key with 400."""
    return answer.status in (401, 403) or (answer.status == 400 and b"api key" in answer.body.lower())


async def _without_a_list(probe: Probe, answer: Answer, model: str) -> Finding:
    """Says why the server gave no list of models."""
    if 300 <= answer.status < 400:
        place = answer.header(b"location").partition("?")[0].rstrip("/").removesuffix("/models")
        words = f"it redirects to {place}, which would lead the agent past loopbreak"
        return failed("path", words, f"Use the URL that it redirects to, if that is the API's: {place}")
    if answer.status == 400 and probe.url.scheme == "http" and (found := await _other_scheme(probe)):
        return found
    if answer.status == 429 or (answer.status >= 500 and answer.status != 501):
        fix = "Wait until it has loaded its model or has room again, or read its own log."
        return failed("server", f"it answers {answer.in_words}", fix)
    if probe.url.path == "/" and probe.url.host.endswith((VERTEX_HOST, ".azure.com")):
        return noted("path", "this cloud lists no models there, so the path and the key were not checked")
    for other in _other_paths(probe):
        found_there = await _answer(other)
        if found_there.models is not None or (found_there.status == 401 and not _is_about_the_key(answer)):
            lacks = "lacks /v1" if other.shown == f"{probe.shown}/v1" else "has the wrong path"
            words = f"the URL {lacks}: the API is at {other.shown}, and here the answer is {answer.in_words}"
            return failed("path", words, probe.use(other.shown))
    if _is_about_the_key(answer):
        return _refused_key(probe, answer)
    words = f"asked for its models, it answers {answer.in_words}"
    if model or (await _answer(probe, _route(probe))).status == 405:
        return noted("path", f"{words}, but an agent needs no such list")
    fix = (
        "Give the model server's base URL, which most often ends in /v1. "
        "If this server has no list of models, check it with --model NAME."
    )
    return failed("path", words, fix)


def _other_paths(probe: Probe) -> list[Probe]:
    """Returns the likely base URLs on the same server, which is where the key was going anyway."""
    own = probe.url.path.rstrip("/")
    stem = _ROUTE_AND_VERSION.sub("", own, count=1)
    paths = dict.fromkeys([f"{stem}/v1", "/v1", "/api/v1", "/openai/v1", stem])
    return [probe.at(probe.url.copy_with(path=path or "/")) for path in paths if path != own]


def _route(probe: Probe) -> str:
    return probe.dialect.prefix + probe.dialect.path


async def _kind(probe: Probe, answer: Answer) -> str:
    header = answer.header(b"server")
    owners = (wire.string(each.get("owned_by")) for each in answer.models or ())
    by_header = recognise(header.encode("latin-1"))
    name = by_header.name if by_header else next(filter(None, map(_BY_OWNER.get, owners)), "")
    if name := _BY_HOST.get(probe.url.host, name):
        return f"it is {name}"
    if (await _answer(probe.keyless(), "/")).body.startswith(b"Ollama is running"):
        return "it is ollama"
    return "it is compatible, and of no kind that loopbreak knows" + (f" ({header[:80]})" if header else "")


def _models(entries: list[wire.Json], model: str) -> Finding:
    names = [wire.string(each.get("id") or each.get("name")).removeprefix("models/") for each in entries]
    if not names:
        return noted("models", "it lists none", "Load or download a model on the server.")
    listed = ", ".join(name[:80] for name in names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
    # Many servers take names that they do not list, so only a request can show that one is wrong.
    if model and model not in names:
        return noted("models", f"it lists {listed}, and not {model}")
    return passed("models", f"it lists {model or listed}")


async def _key(probe: Probe, model: str) -> Finding:
    """llama.cpp and OpenRouter list their models to anyone, so a list does not prove a key."""
    if (answer := await _answer(probe, _route(probe))).status == 401:
        return _refused_key(probe, answer)
    if not probe.has_key:
        return passed("key", "it asked for none")
    keyless = probe.keyless()
    if (await _answer(keyless)).models is None or (await _answer(keyless, _route(probe))).status == 401:
        return passed("key", f"it takes {probe.key_name}")
    advice = "" if model else "If it needs one for replies, --model NAME tests that."
    return noted("key", f"it lists its models to anyone, which proves nothing of {probe.key_name}", advice)


def _refused_key(probe: Probe, answer: Answer) -> Finding:
    if not probe.key_name:
        return noted("key", "it wants a key, and only the agent knows which it sends there")
    return refused_key(probe, answer)


def refused_key(probe: Probe, answer: Answer) -> Finding:
    """Returns the fault of an upstream that refused the key, or the lack of one."""
    name = probe.key_name or "the upstream's api_key"
    words = f"it refuses the key in {name}" if probe.has_key else f"it wants a key, and {name} is not set"
    fix = f"Set {name} to a key that {probe.url.host} takes."
    return failed("key", f"{words}: {answer.in_words}", fix)
