"""Reading another tool's settings file, and telling whose it is."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from typing import Any

import json5
import yaml
from dotenv.parser import parse_stream

from loopbreak.settings.importers.keys import KEYS, loose
from loopbreak.settings.importers.pi import OLD_KEYS
from loopbreak_detectors import ConfigError

Found = dict[str, dict[str, Any]]
"""Each tool's keys and values, by the name of its preset."""
_PREFIXES = {"tota": "LOOP_", "linter": "OMA_"}
_ASSIGNMENT = re.compile(r"(?im)^[ \t]*(?:export[ \t]+|set[ \t]+|\$env:)?(?=[a-z_]\w*[ \t]*=)")


class _Loader(yaml.SafeLoader):
    """dsh profiles hold `!!js` expressions. They are read as no value, and never run."""


_Loader.add_multi_constructor("", lambda loader, tag, node: None)


def from_environment(environ: Mapping[str, Any]) -> Found:
    """tota's and the linter's variables. All others, which may hold keys, are left alone."""
    found: Found = {}
    for name, value in environ.items():
        for tool, prefix in _PREFIXES.items():
            if str(name).upper().startswith(prefix) and value not in ("", None):
                found.setdefault(tool, {})[str(name).upper()] = value
    return found


def from_text(text: str, name: str, tool: str = "") -> Found:
    """The settings in a file's text. `name` and `tool` say whose they are if the keys do not.

    Raises ConfigError.
    """
    name = name.lower()
    first = re.sub(r"(?m)^[ \t]*(#|//).*", "", text).lstrip()
    try:
        looks_like_json = first.startswith(("{", "[", "/*")) and not name.endswith((".yml", ".yaml"))
        if looks_like_json or (first and name.endswith(".json")):
            found = _in_document(_json(text), name, tool)
        elif _ASSIGNMENT.match(first) or name.endswith((".env", ".sh")) or _assigns_ours(text):
            found = from_environment(_variables(text))
        else:
            found = _in_document(_yaml(text), name, tool)
    except RecursionError:
        raise ConfigError("is nested too deep") from None
    found = {each: values for each, values in found.items() if tool in ("", each)}
    if not found:
        raise ConfigError(f"holds no settings of {tool or ', '.join(KEYS)}")
    return found


def _assigns_ours(script: str) -> bool:
    starts = (match.end() for match in _ASSIGNMENT.finditer(script))
    return any(script.startswith(tuple(_PREFIXES.values()), start) for start in starts)


def _json(text: str) -> Any:
    """Editors allow comments and trailing commas in JSON settings."""
    try:
        # json5 leaves an escaped surrogate pair as two characters, and json joins them.
        return json.loads(json.dumps(json5.loads(text, strict=False)))
    except ValueError as error:
        raise ConfigError(f"is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _yaml(text: str) -> Any:
    try:
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"is not valid YAML: {error.problem}{line}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
        # PyYAML lets these through for a bad date or a tagged value that it cannot build.
        raise ConfigError("is not valid YAML: it holds a character or a value that is not allowed") from None
    return documents[0] if len(documents) == 1 else documents


def _variables(text: str) -> dict[str, Any]:
    found = {}
    for binding in parse_stream(io.StringIO(_ASSIGNMENT.sub("", text))):
        source = binding.original.string.lstrip()
        ours = source.upper().startswith(tuple(_PREFIXES.values()))
        if ours and (binding.error or binding.value is None):
            line = binding.original.line + binding.original.string.partition(source)[0].count("\n")
            raise ConfigError(f"line {line} is not NAME=VALUE")
        found[binding.key or ""] = binding.value
    return found


def _in_document(document: Any, name: str, tool: str) -> Found:
    plugin = _dsh_plugin(document)
    if plugin is not None:
        return {"dsh": plugin}
    if not isinstance(document, dict):
        return {}
    values = {str(key): value for key, value in document.items()}
    # Claude Code's settings.json, where the linter's hooks are registered, has an `env` table.
    if variables := from_environment(values["env"] if isinstance(values.get("env"), dict) else values):
        return variables
    words = set(map(loose, values))
    owners = {each: len(words & set(map(loose, keys))) for each, keys in KEYS.items()}
    owners["pi"] += len(words & set(map(loose, OLD_KEYS)))
    by_name = "pi" if "loop-police" in name else "rabadon" if name == "guard.json" else ""
    owner = tool or (max(owners, key=owners.__getitem__) if any(owners.values()) else by_name)
    return {owner: values} if owner else {}


def _dsh_plugin(document: Any) -> dict[str, Any] | None:
    """The plugin's settings, wherever a profile has them. Later entries win."""
    found: dict[str, Any] | None = None
    seen: set[int] = set()  # YAML aliases can make a small file a huge tree.
    pending = [("", document)]
    while pending:
        key, node = pending.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, list):
            pending += [("", item) for item in reversed(node)]
            continue
        entry = {loose(str(word)): value for word, value in node.items()}
        names = (key, entry.get("id"), entry.get("name"))
        if not any(isinstance(each, str) and loose(each).endswith("loopguard") for each in names):
            pending += [(str(word), item) for word, item in reversed(node.items())]
            continue
        own = {str(word): value for word, value in node.items() if loose(str(word)) not in ("id", "name")}
        config = entry["config"] if isinstance(entry.get("config"), dict) else {}
        found = (found or {}) | {w: v for w, v in own.items() if loose(w) != "config"}
        found |= {str(word): value for word, value in config.items()}
    return found
