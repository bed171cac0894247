"""Reads an agent's own options and configuration files, as that agent would."""

from __future__ import annotations

import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from loopbreak_detectors import ConfigError

AgentConfig = dict[str, Any]
_JSON_EXTRAS = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])')


def option_values(command: Sequence[str], start: int, short: str, long: str) -> Iterator[tuple[int, str]]:
    """Yields each value of an option, with the position after it."""
    words = list(itertools.takewhile(lambda word: word != "--", command[start:]))
    for at, word in enumerate(words):
        if word in (short, long) and at + 1 < len(words):
            yield start + at + 2, words[at + 1]
        elif word.startswith(long + "="):
            yield start + at + 1, word.removeprefix(long + "=")
        elif word.startswith(short) and word != short:
            yield start + at + 1, word.removeprefix(short).removeprefix("=")


def last_option(command: Sequence[str], start: int, short: str, long: str) -> str:
    return ["", *(value for _, value in option_values(command, start, short, long))][-1]


def home_of(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def read_toml(path: Path) -> AgentConfig:
    try:
        return tomllib.loads(text_of(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None


def toml_assignment(text: str) -> AgentConfig:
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


def parse_jsonc(text: str, source: str) -> AgentConfig:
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


def value_at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}
