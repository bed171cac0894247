"""Agents that take their base URL from their own configuration. We override it, and change no file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from loopbreak.cli.launch import clouds
from loopbreak.cli.launch.agent_config import (
    AgentConfig,
    home_of,
    last_option,
    merged,
    option_values,
    parse_jsonc,
    read_toml,
    text_of,
    toml_assignment,
    value_at,
)
from loopbreak.cli.launch.routes import ANTHROPIC, OPENAI, Api, Routes, dotenv_names
from loopbreak_detectors import ConfigError

_LAUNCHERS = ("env", "nice", "nohup", "time", "timeout", "npx", "bunx", "pnpm", "yarn", "node")
_CLAUDE, _CLAUDES_URL = ("claude", "claude-code"), ANTHROPIC.variables[0]
_SIGN_IN = "GEMINI_CLI_AUTH_OVERRIDE"


class AgentCommand:
    """An agent's command is any command that reads the base URL variables."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self.command, self._variables = list(command), dict(variables or {})

    def aim(self, origin: str) -> tuple[list[str], dict[str, str]]:
        """Returns the command line and further variables that send its requests to the proxy at `origin`."""
        return self.command, self._variables


class Codex(AgentCommand):
    def __init__(self, command: Sequence[str], at: int, routes: Routes, environ: Mapping[str, str]) -> None:
        super().__init__(command)
        home = Path(environ.get("CODEX_HOME") or home_of(environ) / ".codex")
        overrides = list(option_values(command, at, "-c", "--config"))
        given: AgentConfig = {}
        for _, text in overrides:
            given = merged(given, toml_assignment(text))
        config = read_toml(home / "config.toml")
        profile = last_option(command, at, "-p", "--profile") or value_at(merged(config, given), "profile")
        if isinstance(profile, str):
            config = merged(
                config, value_at(config, "profiles", profile) or read_toml(home / f"{profile}.config.toml")
            )
        config = merged(config, given)
        provider = config.get("model_provider", "openai")
        key = ("openai_base_url",) if provider == "openai" else ("model_providers", str(provider), "base_url")
        self._key, url = ".".join(key), value_at(config, *key)
        # Codex lets nobody override its other built-in providers, such as the one for Ollama.
        self._possible = provider == "openai" or value_at(config, *key[:2]) is not None
        own = isinstance(url, str) and not routes.chosen
        self._route = routes.add("codex", url, f"Codex's {self._key}") if own else routes.openai
        # The last override wins, and those after a subcommand replace all that come before it.
        self._place = overrides[-1][0] if overrides else at + 1

    def aim(self, origin: str) -> tuple[list[str], dict[str, str]]:
        ours = ["-c", f'{self._key}="{origin}{self._route}"'] if self._possible else []
        return [*self.command[: self._place], *ours, *self.command[self._place :]], {}


class Opencode(AgentCommand):
    def __init__(self, command: Sequence[str], at: int, routes: Routes, environ: Mapping[str, str]) -> None:
        super().__init__(command)
        self._inline = parse_jsonc(environ.get("OPENCODE_CONFIG_CONTENT", ""), "OPENCODE_CONFIG_CONTENT")
        config: AgentConfig = {}
        for path in _opencode_files(environ):
            config = merged(config, parse_jsonc(text_of(path), str(path)))
        config = merged(config, self._inline)
        providers = config["provider"] if isinstance(config.get("provider"), dict) else {}
        model = last_option(command, at, "-m", "--model") or config.get("model")
        used = str(model).partition("/")[0] if model else next(iter(providers)) if len(providers) == 1 else ""
        known = {"openai": routes.openai, "anthropic": routes.anthropic}
        self._routes: dict[str, str] = {}
        for name in filter(None, dict.fromkeys([*providers, used])):
            url = value_at(providers, name, "options", "baseURL")
            url = (
                re.sub(r"\{env:(\w+)\}", lambda m: environ.get(m[1], ""), url) if isinstance(url, str) else ""
            )
            if name == used and routes.chosen:
                self._routes[name] = known.get(name, routes.openai)
            elif url and "{" not in url:
                slug = "opencode-" + re.sub(r"[^a-z0-9]+", "-", name.lower())[:40]
                self._routes[name] = routes.add(slug, url, f"opencode's provider.{name}.options.baseURL")
            elif not url and name in known:
                self._routes[name] = known[name]

    def aim(self, origin: str) -> tuple[list[str], dict[str, str]]:
        ours = {name: {"options": {"baseURL": origin + route}} for name, route in self._routes.items()}
        return self.command, {"OPENCODE_CONFIG_CONTENT": json.dumps(merged(self._inline, {"provider": ours}))}


class ClaudeCode(AgentCommand):
    """Claude Code's settings files beat the variable that we set, and its `--settings` beats them."""

    def __init__(self, command: Sequence[str], at: int, routes: Routes, environ: Mapping[str, str]) -> None:
        super().__init__(command)
        self._place, self._route = at + 1, ""
        users = Path(environ.get("CLAUDE_CONFIG_DIR") or home_of(environ) / ".claude") / "settings.json"
        given = last_option(command, at, "--settings", "--settings")
        own = [Path.cwd() / ".claude" / name for name in ("settings.json", "settings.local.json")]
        # A project may name any address, and only Claude Code knows whether the user trusts it with the key.
        for source in (*(str(path) for path in own if path != users), given):
            if source and _claudes_base_url(source):
                where = "--settings" if source == given else source
                routes.goes_past(f"{_CLAUDES_URL} in {where}", "move it to your shell")
                return
        if not (url := _claudes_base_url(str(users))):
            return
        if given:
            routes.goes_past(f"{_CLAUDES_URL} in {users} and --settings", "move it to your shell")
        elif routes.chosen or "anthropic" in routes.named:
            self._route = routes.anthropic
        else:
            self._route = routes.add("claude", url.rstrip("/") + "/v1", f"{_CLAUDES_URL} in {users}")

    def aim(self, origin: str) -> tuple[list[str], dict[str, str]]:
        settings = {"env": {_CLAUDES_URL: origin + self._route.removesuffix("/v1")}}
        ours = ["--settings", json.dumps(settings)] if self._route else []
        return [*self.command[: self._place], *ours, *self.command[self._place :]], {}


def _claudes_base_url(source: str) -> str:
    """Returns the base URL in a settings file, or in JSON text. Claude Code skips broken settings."""
    try:
        settings = parse_jsonc(
            source if source.lstrip().startswith("{") else text_of(Path(source)), "settings"
        )
    except ConfigError:
        return ""
    url = value_at(settings, "env", _CLAUDES_URL)
    return url if isinstance(url, str) else ""


def main_api(command: Sequence[str]) -> Api:
    """Returns the API that a named upstream is meant for first."""
    return ANTHROPIC if any(name in _CLAUDE for _, name in _programs(command)) else OPENAI


def recognise(command: Sequence[str], routes: Routes, environ: Mapping[str, str]) -> AgentCommand:
    """Adds the upstreams that the agent's configuration names to `routes`. Raises ConfigError."""
    for at, name in _programs(command):
        if name == "codex":
            return Codex(command, at, routes, environ)
        if name in _CLAUDE:
            return ClaudeCode(command, at, routes, environ)
        if name in ("opencode", "opencode-ai"):
            return Opencode(command, at, routes, environ)
    # A script may start Gemini CLI, and no other program reads its variable.
    return AgentCommand(command, _gemini_sign_in(environ))


def _gemini_sign_in(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variable that keeps Gemini CLI on its API key, where its settings choose no sign-in.

    Once it has a base URL, it would pick a kind of sign-in that it then refuses.
    """
    home = Path(environ.get("GEMINI_CLI_HOME") or home_of(environ))
    given = {name for name, value in environ.items() if value}
    given |= dotenv_names((".gemini/.env", ".env"), home)
    switches = ("GOOGLE_GENAI_USE_GCA", *clouds.GEMINI_SWITCHES)
    if "GEMINI_API_KEY" not in given or _SIGN_IN in given or clouds.switched_on(environ, switches):
        return {}
    if not given.difference(environ).isdisjoint(switches):
        return {}
    # The project's and the system's settings beat the variable, so only those below it are read.
    defaults = environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or "/etc/gemini-cli/system-defaults.json"
    for path in (home / ".gemini/settings.json", Path(defaults)):
        try:
            chosen = value_at(parse_jsonc(text_of(path), str(path)), "security", "auth")
        except ConfigError:
            return {}  # Gemini CLI says what is wrong with it, if it is the agent at all.
        if value_at(chosen, "selectedType") or value_at(chosen, "useExternal"):
            return {}
    return {_SIGN_IN: "gemini-api-key"}


def _programs(command: Sequence[str]) -> list[tuple[int, str]]:
    """Returns each word that may name the agent, with its position."""
    names = [PurePath(re.sub(r"(?<=\w)@[^/]*$", "", word)).stem for word in command]
    words = enumerate(names if names[0] in _LAUNCHERS else names[:1])
    return [(at, name) for at, name in words if "=" not in command[at]]


def _opencode_files(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yields opencode's configuration files, in the order in which it merges them."""
    names = ("opencode.json", "opencode.jsonc")
    own = Path(environ.get("XDG_CONFIG_HOME") or home_of(environ) / ".config") / "opencode"
    yield from (own / name for name in ("config.json", *names))
    if named := environ.get("OPENCODE_CONFIG"):
        yield Path(named)
    project: list[Path] = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        project.insert(0, folder)
        if (folder / ".git").exists():
            break
    folders = [*project, *(folder / ".opencode" for folder in (*project, home_of(environ)))]
    if named := environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(Path(named))
    yield from (folder / name for folder in folders for name in names)
