"""Which upstreams a private proxy needs, and how an agent is aimed at each.

Each server that the agent knows gets a port of its own, with that server's paths. A prefix on one port would
not do, since some SDKs keep only the host and port of their base URL.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values

from loopbreak.cli.launch import clouds
from loopbreak.proxy.app import NAMED
from loopbreak.proxy.budgets import enforces_budget
from loopbreak.settings.files import read_text
from loopbreak.settings.model import Settings
from loopbreak.settings.sources import PREFIX
from loopbreak_detectors import ConfigError

HOST = "127.0.0.1"
_PROXIES = ("http_proxy", "all_proxy")


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    variables: tuple[str, ...]
    """The API's clients read their base URL from one of these variables."""
    usual: str
    """The API's clients go to this URL when no variable is set."""
    root: str = ""
    """Its clients' base URL has this path at a server whose paths are the usual ones."""
    switches: tuple[str, ...] = ()
    """An agent uses this cloud in place of the maker's own API if one of these variables is on."""


OPENAI = Api("openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1", "/v1")
ANTHROPIC = Api("anthropic", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "https://api.anthropic.com")
GEMINI = Api("gemini", ("GOOGLE_GEMINI_BASE_URL",), "https://generativelanguage.googleapis.com")
_OLLAMA = [Api("ollama", (each,), "http://127.0.0.1:11434") for each in ("OLLAMA_HOST", "OLLAMA_API_BASE")]
_AZURE = Api("azure", ("AZURE_OPENAI_ENDPOINT",), "")
_CLAUDE_ON_VERTEX = Api(
    "vertex", ("ANTHROPIC_VERTEX_BASE_URL",), f"{clouds.VERTEX}/v1", "/v1", ("CLAUDE_CODE_USE_VERTEX",)
)
_GEMINI_ON_VERTEX = Api("vertex", ("GOOGLE_VERTEX_BASE_URL",), clouds.VERTEX, "", clouds.GEMINI_SWITCHES)
_FOUNDRY = Api("foundry", (clouds.FOUNDRY_URL,), "", "", ("CLAUDE_CODE_USE_FOUNDRY",))
_MAKERS = {urlsplit(api.usual).hostname: api for api in (OPENAI, ANTHROPIC, GEMINI)}


class Routes:
    """A route is a path on the proxy's main port that stands for an upstream's base URL."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], main: Api = OPENAI) -> None:
        """`main` is the API of the agent's own model. Raises ConfigError."""
        self.settings, self._main, self.named = settings, main, set(settings.upstreams)
        self.chosen = settings.upstream
        """This is the upstream that the user named, if any."""
        self.warnings: list[str] = []
        self.ports: dict[str, int] = {}
        """These upstreams each need a port of their own. The caller listens, and fills in the numbers."""
        self._own = {name: text for name, value in environ.items() if (text := value.strip().strip("\"'"))}
        self._own = clouds.foundry_url(self._own) | self._own
        self._in_dotenv = dotenv_names()
        self._places: dict[str, tuple[str, str]] = {}
        """Each variable has its upstream, or nothing for the default one, and its path there."""
        for api in (
            OPENAI,
            ANTHROPIC,
            GEMINI,
            *_OLLAMA,
            _AZURE,
            _CLAUDE_ON_VERTEX,
            _GEMINI_ON_VERTEX,
            _FOUNDRY,
        ):
            for variable in api.variables:
                self._aim(api, variable)
        self.openai, self.anthropic = self._route(OPENAI), self._route(ANTHROPIC).removesuffix("/v1") + "/v1"
        self._leave_out_what_would_mislead()
        self._as_google: set[str] = set()
        """These variables end in `clouds.AS_GOOGLE`."""
        self._aim_googles_sdk()
        if switch := clouds.switched_on(self._own, clouds.UNGUARDED_SWITCHES):
            self.goes_past(switch, "unset it")

    def add(self, name: str, url: str, source: str) -> str:
        """Returns the route of one more upstream. Raises ConfigError, which names `source`."""
        return _on_main_port(self._upstream(name, url, source), "/v1")

    def goes_past(self, cause: str, fix: str) -> None:
        """Warns that Claude Code will not be guarded. Raises ConfigError if it would get round a budget."""
        problem = f"with {cause}, Claude Code goes past the proxy"
        if self._main is ANTHROPIC and enforces_budget(self.settings):
            raise ConfigError(f"{problem}, so no budget can hold; {fix}, or run with no budget")
        self.warnings.append(f"{problem}: its loops pass, and no spend is counted")

    def choose(self, port: int, path: str, query: bytes) -> str:
        """Returns the path on the main port that a request stands for."""
        name = next((name for name, each in self.ports.items() if each == port), "")
        if clouds.AS_GOOGLE + "/" in path:
            base, _, rest = path.partition(clouds.AS_GOOGLE)
            if clouds.is_for_vertex(rest):
                name, base = self._places.get(_GEMINI_ON_VERTEX.variables[0], (name, base))
            path = base + rest
        azure, openai = (self._places.get(api.variables[0]) for api in (_AZURE, OPENAI))
        # JavaScript's Azure client prefers the variable that we set for the plain one.
        is_diverted = azure and openai and name == openai[0] and OPENAI.variables[0] not in self._own
        if azure and is_diverted and path.startswith("/v1/") and b"&api-version=" in b"&" + query:
            name, path = azure[0], f"{azure[1]}/openai{path.removeprefix('/v1')}"
        return _on_main_port(name, path)

    def environment(self, environ: Mapping[str, str], origin: str) -> dict[str, str]:
        """Returns the agent's variables: our addresses, and none of our settings, which hold our secrets."""
        found = {name: value for name, value in environ.items() if not name.upper().startswith(PREFIX)}
        for variable, (name, path) in self._places.items():
            found[variable] = (f"http://{HOST}:{self.ports[name]}" if name else origin) + path
            found[variable] += clouds.AS_GOOGLE if variable in self._as_google else ""
        if clouds.FOUNDRY_URL in self._places:  # Anthropic's clients refuse to have both.
            found.pop(clouds.FOUNDRY_RESOURCE, None)
        if any(name.lower() in _PROXIES for name in environ):
            direct = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
            if direct != "*":
                names = ("NO_PROXY",) if os.name == "nt" else ("NO_PROXY", "no_proxy")
                found |= dict.fromkeys(names, f"{direct},{HOST}".lstrip(","))
        return found

    def _aim(self, api: Api, variable: str) -> None:
        source = next((name for name in (variable, *api.variables) if name in self._own), "")
        own, root = self._own.get(source, ""), api.root
        if api.name in self.named and api not in (OPENAI, _AZURE):
            self._places[variable], self.ports[api.name] = (api.name, root), 0
        elif self.chosen and self._serves(api, own):
            self._places[variable] = "", root
        elif own and api is OPENAI and self.settings.upstream in ("", own):
            self._change(source, upstream=own)
            self._places[variable] = "", root
        elif own or api.usual:
            # An address that we cannot use stays as it is. An API beside the model's may not even be in use.
            with contextlib.suppress(*() if api in (OPENAI, ANTHROPIC) else (ConfigError,)):
                url = _ollama_url(own) if own and api in _OLLAMA else own or api.usual
                self._places[variable] = self._mirror(api.name, url, source)

    def _serves(self, api: Api, own: str) -> bool:
        """Tells whether the user can have meant the named upstream for this API, whose address is `own`."""
        if api in (OPENAI, self._main):
            return True
        if api.switches:
            is_claude_code = self._main is ANTHROPIC and api is not _GEMINI_ON_VERTEX
            is_cloud = urlsplit(self.chosen).hostname not in _MAKERS
            return (
                is_cloud and bool(clouds.switched_on(self._own, api.switches)) and (is_claude_code or not own)
            )
        if own or not self._in_dotenv.isdisjoint(api.variables):
            # It takes the place of the server that the agent had for OpenAI's API.
            return (
                api is ANTHROPIC
                and bool(own)
                and _origin(own) == _origin(self._own.get(OPENAI.variables[0], ""))
            )
        if api in _OLLAMA:  # Prompts for a local model must not go to a hosted provider.
            return self.chosen.startswith("http:") or "ollama" in self.chosen
        return api is not _AZURE and _MAKERS.get(urlsplit(self.chosen).hostname, api) is api

    def _leave_out_what_would_mislead(self) -> None:
        """A variable that we set beats an address that the agent would have found elsewhere."""
        for api in (OPENAI, ANTHROPIC, GEMINI, *_OLLAMA, _CLAUDE_ON_VERTEX, _GEMINI_ON_VERTEX):
            is_ours = (
                api is ANTHROPIC is self._main or (api is OPENAI and self.chosen) or api.name in self.named
            )
            named = [each for each in api.variables if each in self._in_dotenv]
            if named and not is_ours and self._own.keys().isdisjoint(api.variables):
                self._leave_out(api.variables, f"{named[0]} is in a .env file; export it")
        has_azure = not self._own.keys().isdisjoint(("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"))
        if has_azure and self._own.keys().isdisjoint(("OPENAI_API_KEY", "OPENAI_BASE_URL")):
            self._leave_out(["OPENAI_BASE_URL"], "Azure is set up, and OPENAI_API_KEY is not; set that")

    def _aim_googles_sdk(self) -> None:
        """Where a variable switches it to Vertex AI, it still reads the Gemini API's base URL."""
        (gemini,), (vertex,) = GEMINI.variables, _GEMINI_ON_VERTEX.variables
        if {*self._own, *self._in_dotenv}.isdisjoint((vertex, *clouds.GEMINI_NEEDS_ONE)):
            self._places.pop(vertex, None)
        if vertex in self._places and clouds.is_googles(self._own.get(vertex, clouds.VERTEX)):
            self._as_google.add(vertex)
        switches = _GEMINI_ON_VERTEX.switches
        is_on = clouds.switched_on(self._own, switches)
        if gemini in self._own or not (is_on or self._in_dotenv.intersection(switches)):
            return
        if vertex in self._places:
            self._as_google.add(gemini)
        elif is_on:
            self._leave_out([gemini], "Vertex AI is on, and GOOGLE_CLOUD_PROJECT is not set; set that")

    def _leave_out(self, variables: tuple[str, ...] | list[str], reason: str) -> None:
        if [self._places.pop(each) for each in variables if each in self._places]:
            self.warnings.append(
                f"clients that read {variables[0]} go past the proxy: {reason} to guard them"
            )

    def _route(self, api: Api) -> str:
        return _on_main_port(*self._places[api.variables[0]])

    def _mirror(self, name: str, url: str, source: str) -> tuple[str, str]:
        """Returns the upstream that stands for the server of this URL, and the URL's path."""
        origin = _origin(url)
        path, mark, query = url.removeprefix(origin).partition("?")
        # With this base, each path stays as it is.
        name = self._upstream(name, f"{origin}/v1{mark}{query}", source)
        self.ports[name] = 0
        return name, path.rstrip("/")

    def _upstream(self, name: str, url: str, source: str) -> str:
        upstreams = self.settings.upstreams
        while name in self.named or (name in upstreams and upstreams[name].url != url):
            name += "_"
        self._change(source, upstreams={**upstreams, name: {"url": url}})
        return name

    def _change(self, source: str, **values: object) -> None:
        try:
            self.settings = self.settings.changed(**values)
        except ConfigError as error:
            raise ConfigError(f"{error} (from {source})") from None


def _on_main_port(upstream: str, path: str) -> str:
    """The default upstream has no name."""
    return NAMED + upstream + path if upstream else path


def _origin(url: str) -> str:
    return "/".join(url.partition("?")[0].split("/")[:3])


def _ollama_url(address: str) -> str:
    """Ollama's clients fill in a missing scheme, host or port. Its server reads the same variable."""
    scheme, given, rest = address.rpartition("://")
    place, slash, path = rest.partition("/")
    place = "[::]" if place == "::" else place
    place = re.sub(r"^(?:0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", place, count=1)
    port = "" if given or re.search(r":\d+$", place) else ":11434"
    return f"{scheme or 'http'}://{place}{port}{slash}{path}"


def dotenv_names(files: Sequence[str] = (".env",), *last_folders: Path) -> set[str]:
    """Returns what the nearest .env file sets. We take no address from it, as the agent may not load it."""
    with contextlib.suppress(ConfigError, OSError):
        folders = (Path.cwd(), *Path.cwd().parents, *last_folders)
        for path in (folder / name for folder in folders for name in files):
            if path.is_file():
                values = dotenv_values(stream=io.StringIO(read_text(path, str(path))), interpolate=False)
                return {name for name, value in values.items() if value}
    return set()
