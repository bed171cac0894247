"""Which upstreams a private proxy needs, and how an agent is aimed at each."""

from __future__ import annotations

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from loopbreak.settings.model import Settings
from loopbreak.settings.sources import PREFIX
from loopbreak_detectors import ConfigError

_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE")
_ANTHROPIC_URL = "https://api.anthropic.com"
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
            self.anthropic = self.add("anthropic", origin.rstrip("/").removesuffix("/v1") + "/v1", source)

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
        found |= dict.fromkeys(_ANTHROPIC, origin + self.anthropic.removesuffix("/v1"))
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


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> tuple[str, str] | None:
    return next(((name, environ[name].strip()) for name in names if environ.get(name, "").strip()), None)
