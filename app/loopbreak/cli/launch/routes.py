"""Which upstreams a private proxy needs, and how an agent is aimed at each."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from loopbreak.settings.model import Settings
from loopbreak.settings.sources import PREFIX
from loopbreak_detectors import ConfigError

_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE")
_ANTHROPIC_URL = "https://api.anthropic.com"
_OTHER_APIS = (
    ("ollama", "OLLAMA_HOST", "http://127.0.0.1:11434"),
    ("ollama", "OLLAMA_API_BASE", "http://127.0.0.1:11434"),
    ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
)
"""The name of each upstream, a variable that its clients read, and where they go without it."""
_PROXIES = ("http_proxy", "all_proxy")


class Routes:
    """A route is a path on the proxy that stands for an upstream's base URL.

    Without an `upstream` in the settings, each request goes where the agent would have sent it.
    """

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.settings = settings
        self.chosen = "upstream" in settings.model_fields_set
        """The user named the upstream."""
        self.openai = "/v1"
        if not self.chosen and (found := _first(environ, _OPENAI)):
            self._change(found[0], upstream=found[1])
        if "anthropic" in settings.upstreams:
            self.anthropic = _named("anthropic")
        elif self.chosen:
            self.anthropic = self.openai
        else:
            source, origin = _first(environ, _ANTHROPIC) or ("", _ANTHROPIC_URL)
            self.anthropic = self.add("anthropic", _versioned(origin), source)
        self._origins = dict.fromkeys(_ANTHROPIC, self.anthropic)
        """The route for each variable that holds a URL without `/v1`."""
        for name, variable, usual in _OTHER_APIS:
            # An agent often uses these beside its model, as for embeddings, so its own address comes first.
            own = environ.get(variable, "").strip().strip("\"'")
            if name in settings.upstreams or (self.chosen and not own):
                self._origins[variable] = _named(name) if name in settings.upstreams else self.openai
                continue
            with contextlib.suppress(ConfigError):  # The variable stays as it is. It may not even be in use.
                url = _ollama_url(own) if own and name == "ollama" else own or usual
                self._origins[variable] = self.add(name, _versioned(url), variable)

    def add(self, name: str, url: str, source: str) -> str:
        """The route of one more upstream. Raises ConfigError, which names `source`."""
        while name in self.settings.upstreams:
            name += "_"
        self._change(source, upstreams={**self.settings.upstreams, name: {"url": url}})
        return _named(name)

    def environment(self, environ: Mapping[str, str], origin: str) -> dict[str, str]:
        """The agent's variables: the proxy's addresses, and none of its settings, which hold its secrets."""
        found = {name: value for name, value in environ.items() if not name.upper().startswith(PREFIX)}
        found |= dict.fromkeys(_OPENAI, origin + self.openai)
        found |= {variable: origin + route.removesuffix("/v1") for variable, route in self._origins.items()}
        if any(name.lower() in _PROXIES for name in environ):
            direct = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
            if direct != "*":
                names = ("NO_PROXY",) if os.name == "nt" else ("NO_PROXY", "no_proxy")
                found |= dict.fromkeys(names, f"{direct},{urlsplit(origin).hostname}".lstrip(","))
        return found

    def _change(self, source: str, **values: object) -> None:
        given = {name: getattr(self.settings, name) for name in self.settings.model_fields_set}
        try:
            self.settings = Settings(**given | values)
        except ConfigError as error:
            raise ConfigError(f"{error} (from {source})") from None


def _named(name: str) -> str:
    return f"/loopbreak/to/{name}/v1"


def _versioned(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1") + "/v1"


def _ollama_url(address: str) -> str:
    """Ollama's clients fill in a missing scheme, host or port. Its server reads the same variable."""
    scheme, given, rest = address.rpartition("://")
    place, slash, path = rest.partition("/")
    place = "[::]" if place == "::" else place
    place = re.sub(r"^(?:0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", place, count=1)
    port = "" if given or re.search(r":\d+$", place) else ":11434"
    return f"{scheme or 'http'}://{place}{port}{slash}{path}"


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> tuple[str, str] | None:
    return next(((name, environ[name].strip()) for name in names if environ.get(name, "").strip()), None)
