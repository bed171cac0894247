"""Agents that take their base URL from their own configuration. We override it, and change no file."""

from __future__ import annotations

import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from loopbreak.cli.launch import clouds
from loopbreak.cli.launch.routes import ANTHROPIC, OPENAI, Api, Routes, dotenv_names
from loopbreak_detectors import ConfigError

AgentConfig = dict[str, Any]
_LAUNCHERS = ("env", "nice", "nohup", "time", "timeout", "npx", "bunx", "pnpm", "yarn", "node")
_SIGN_IN = "GEMINI_CLI_AUTH_OVERRIDE"
_JSON_EXTRAS = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])')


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
        home = Path(environ.get("CODEX_HOME") or _home(environ) / ".codex")
        overrides = list(_options(command, at, "-c", "--config"))
        given: AgentConfig = {}
        for _, text in overrides:
            given = _merged(given, _toml_assignment(text))
        config = _toml(home / "config.toml")
        profile = _last(command, at, "-p", "--profile") or _get(_merged(config, given), "profile")
        if isinstance(profile, str):
            config = _merged(
                config, _get(config, "profiles", profile) or _toml(home / f"{profile}.config.toml")
            )
        config = _merged(config, given)
        provider = config.get("model_provider", "openai")
        key = ("openai_base_url",) if provider == "openai" else ("model_providers", str(provider), "base_url")
        self._key, url = ".".join(key), _get(config, *key)
        # Codex lets nobody override its other built-in providers, such as the one for Ollama.
        self._possible = provider == "openai" or _get(config, *key[:2]) is not None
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
        self._inline = _jsonc(environ.get("OPENCODE_CONFIG_CONTENT", ""), "OPENCODE_CONFIG_CONTENT")
        config: AgentConfig = {}
        for path in _opencode_files(environ):
            config = _merged(config, _jsonc(_text(path), str(path)))
        config = _merged(config, self._inline)
        providers = config["provider"] if isinstance(config.get("provider"), dict) else {}
        model = _last(command, at, "-m", "--model") or config.get("model")
        used = str(model).partition("/")[0] if model else next(iter(providers)) if len(providers) == 1 else ""
        known = {"openai": routes.openai, "anthropic": routes.anthropic}
        self._routes: dict[str, str] = {}
        for name in filter(None, dict.fromkeys([*providers, used])):
            url = _get(providers, name, "options", "baseURL")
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
        return self.command, {
            "OPENCODE_CONFIG_CONTENT": json.dumps(_merged(self._inline, {"provider": ours}))
        }


def main_api(command: Sequence[str]) -> Api:
    """Returns the API that a named upstream is meant for first."""
    return ANTHROPIC if any(name in ("claude", "claude-code") for _, name in _programs(command)) else OPENAI


def recognise(command: Sequence[str], routes: Routes, environ: Mapping[str, str]) -> AgentCommand:
    """Adds the upstreams that the agent's configuration names to `routes`. Raises ConfigError."""
    for at, name in _programs(command):
        if name == "codex":
            return Codex(command, at, routes, environ)
        if name in ("opencode", "opencode-ai"):
            return Opencode(command, at, routes, environ)
    # A script may start Gemini CLI, and no other program reads its variable.
    return AgentCommand(command, _gemini_sign_in(environ))


def _gemini_sign_in(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variable that keeps Gemini CLI on its API key, where its settings choose no sign-in.

    Once it has a base URL, it would pick a kind of sign-in that it then refuses.
    """
    home = Path(environ.get("GEMINI_CLI_HOME") or _home(environ))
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
            chosen = _get(_jsonc(_text(path), str(path)), "security", "auth")
        except ConfigError:
            return {}  # Gemini CLI says what is wrong with it, if it is the agent at all.
        if _get(chosen, "selectedType") or _get(chosen, "useExternal"):
            return {}
    return {_SIGN_IN: "gemini-api-key"}


def _programs(command: Sequence[str]) -> list[tuple[int, str]]:
    """Returns each word that may name the agent, with its position."""
    names = [PurePath(re.sub(r"(?<=\w)@[^/]*$", "", word)).stem for word in command]
    words = enumerate(names if names[0] in _LAUNCHERS else names[:1])
    return [(at, name) for at, name in words if "=" not in command[at]]


def _options(command: Sequence[str], start: int, short: str, long: str) -> Iterator[tuple[int, str]]:
    """Yields each value of an option, with the position after it."""
    words = list(itertools.takewhile(lambda word: word != "--", command[start:]))
    for at, word in enumerate(words):
        if word in (short, long) and at + 1 < len(words):
            yield start + at + 2, words[at + 1]
        elif word.startswith(long + "="):
            yield start + at + 1, word.removeprefix(long + "=")
        elif word.startswith(short) and word != short:
            yield start + at + 1, word.removeprefix(short).removeprefix("=")


def _last(command: Sequence[str], start: int, short: str, long: str) -> str:
    return ["", *(value for _, value in _options(command, start, short, long))][-1]


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def _opencode_files(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yields opencode's configuration files, in the order in which it merges them."""
    names = ("opencode.json", "opencode.jsonc")
    own = Path(environ.get("XDG_CONFIG_HOME") or _home(environ) / ".config") / "opencode"
    yield from (own / name for name in ("config.json", *names))
    if named := environ.get("OPENCODE_CONFIG"):
        yield Path(named)
    project: list[Path] = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        project.insert(0, folder)
        if (folder / ".git").exists():
            break
    folders = [*project, *(folder / ".opencode" for folder in (*project, _home(environ)))]
    if named := environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(Path(named))
    yield from (folder / name for folder in folders for name in names)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def _toml(path: Path) -> AgentConfig:
    try:
        return tomllib.loads(_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None


def _toml_assignment(text: str) -> AgentConfig:
    """Reads an assignment as Codex reads `-c`: a value that is not TOML is a string."""
    key, _, raw = text.partition("=")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except tomllib.TOMLDecodeError:
        value = raw.strip()
    *parents, last = key.strip().split(".")
    table = {last: value}
    for name in reversed(parents):
        table = {name: table}
    return table


def _jsonc(text: str, source: str) -> AgentConfig:
    """Reads JSON that may have comments and trailing commas."""
    for pattern in (_JSON_EXTRAS, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "", text)
    # opencode fills in `{env:NAME}` before it parses, so one may stand where a number would.
    text = re.sub(r'("(?:[^"\\]|\\.)*")|\{(?:env|file):[^}]+\}', lambda match: match[1] or "null", text)
    try:
        value = json.loads(text.strip() or "{}")
    except ValueError as error:
        raise ConfigError(f"{source}: is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def _get(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
