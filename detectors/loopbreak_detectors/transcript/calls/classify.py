"""A tool call, understood: its class, what it touches, and when two calls are the same."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loopbreak_detectors.message import Call
from loopbreak_detectors.transcript.calls import shell_parser
from loopbreak_detectors.transcript.calls.shell_effects import (
    CallEffect,
    effect_of,
    locate,
    patched_files,
    strongest,
)
from loopbreak_detectors.transcript.text import clip, digest, ends, load_object, names

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VERBS = {
    "wait": names("wait sleep poll monitor wakeup await"),
    "search": names("grep search find glob rg ripgrep"),
    "read": names(
        "read view cat open ls list get fetch show head tail describe diagnostics screenshot snapshot select"
    ),
    "edit": names("edit multiedit write replace patch mv cp rm touch mkdir"),
    "run": names("bash shell sh zsh powershell terminal exec execute run cmd python ipython test tests lint"),
}
_FILE_VERBS = names("create insert append delete remove rename move update save apply")
_OUTPUT_POLLS = names("bashoutput taskoutput command_status get_terminal_output read_process_output")
_PLANS = names("todo todos todowrite plan memory")
_ASIDES = names("think sequentialthinking todowrite todo_write write_todos update_plan update_todo_list")
_CHECKS = names("diagnostics lint lints linter test tests build compile typecheck")
_PATH_KEYS = (
    "path",
    "file_path",
    "filepath",
    "filename",
    "file_name",
    "file",
    "target_file",
    "notebook_path",
)
_FOLDER_KEYS = ("absolute_path", "directory", "dir", "dir_path", "folder")
_PATTERN_KEYS = ("pattern", "query", "regex", "search", "term", "glob_pattern", "search_term", "q")
_PROGRESS_NOTE = names("task_progress")
_COMMENTARY = _PROGRESS_NOTE | names("explanation thought thoughts justification")
_SHELL_EXTRAS = names("command cmd description timeout timeout_ms yield_time_ms max_output_tokens")
_SQL_READ = re.compile(r"\W{0,3}(select|show|describe|desc|explain)\s", re.I)
_SQL_WORDS = names("select distinct from where as and or order group by asc desc join inner on limit")
_SCRIPT_TOOL = re.compile(r"\b(?:tools|clock)\.(\w+)\(")
_SCRIPT_COMMAND = re.compile(r"""\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\]){0,4000}+)\1""", re.S)
_IDENTIFIER = re.compile(r"(?<!\S)\S*?(?:\d|\w[_./@:-]\w)\S*|(?<=[a-z,] )[A-Z]\w+")
_OPERAND = re.compile(r"(?<![\w-])(?:\w|-(?=[\w-]{0,40}\d))[\w-]*")
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True, slots=True, eq=False)
class ParsedCall:
    """One call. It keeps only short pieces of its arguments."""

    name: str
    speaker: str
    kind: str
    """read, search, edit, run, wait or other."""
    key: str
    """Equal for calls that do the same, whatever their key order, comments and descriptions."""
    exact: str
    """Equal for calls with equal arguments."""
    subject: str
    """Equal for calls that differ only in their shell command, or in the wording of their prose."""
    shape: str
    """For a long command: equal for commands that differ only in their numbers."""
    label: str
    """The call, short enough to quote."""
    quote: str
    """The same at more length, for an edit."""
    text: str
    """The start and end of its arguments."""
    command: str
    """The start of its shell command, if it has one."""
    paths: tuple[str, ...]
    pattern: str
    check: str
    """The build, lint or test tool that it runs."""
    inert: bool
    aside: bool
    """It only records a thought or a plan."""
    writes: bool
    """It is an edit with content of its own, unlike `mkdir` or `rm`."""
    runs: bool
    """If it fails, that may be a program's failure after its edit was made."""


def understand(call: Call, classes: Mapping[str, str], speaker: str = "") -> ParsedCall:
    """Never raises. `classes` are the user's, by lower-cased tool name."""
    arguments, canonical = _arguments(call.arguments)
    name = call.name[:200]
    given = classes.get(name.lower(), "")
    named = _by_name(name, arguments)
    command = _command(arguments) if "run" in (named.kind, given) else None
    ignored = _PROGRESS_NOTE if named.kind == "other" else _COMMENTARY  # There, prose may be the point.
    if command is None:
        effect = _by_content(_first(arguments, ("input", "code", "query", "sql")), named)
    else:
        ignored = _SHELL_EXTRAS | _COMMENTARY
        given = "" if given == "run" and named.kind != "run" else given  # That only names a shell tool.
        effect, command = _by_command(command, _first(arguments, ("workdir", "cwd")))
    keys = sorted(key for key in arguments if key not in ignored)
    values = [value if isinstance(value := arguments[key], str) else _dump(value) for key in keys]
    text, shown = (" ".join(values), call.arguments) if command is None else (command, command)
    kind = given or effect.kind
    return ParsedCall(
        name=name,
        speaker=speaker,
        kind=kind,
        key=digest(speaker, name, *keys, *values, command or ""),
        exact=digest(speaker, name, canonical),
        subject=digest(speaker, name, *keys, *map(_subject, values)),
        shape=digest(_DIGITS.sub("", text)) if command and 200 <= len(text) <= 20_000 else "",
        label=clip(f"{name} {shown[:1000]}", 200),
        quote=clip(f"{name} {shown[:4000]}", 800) if kind == "edit" else "",
        text=ends(text, 300),
        command=(command or "")[:600],
        paths=tuple(effect.paths),
        pattern=effect.pattern[:300],
        check=effect.check,
        inert=effect.inert and not given,
        aside=not given and name.rpartition("__")[2].lower() in _ASIDES,
        writes=kind == "edit" and not effect.filing,
        runs=effect.runs,
    )


def operands(command: str) -> frozenset[str]:
    """The words of a command or query, without its keywords and the flags that hold no number."""
    return frozenset(_OPERAND.findall(command.lower())) - _SQL_WORDS


def _dump(value: Any) -> str:
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return str(id(value))


def _arguments(text: str) -> tuple[dict[str, Any], str]:
    """The arguments by lower-cased name, and their text with the keys in order."""
    value = load_object(text)
    if value is None:
        return ({"input": text.strip()} if text.strip() else {}), text.strip() or "{}"
    lowered = {key.lower(): item for key, item in value.items()}
    return (lowered if len(lowered) == len(value) else value), _dump(value)


def _first(arguments: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return next((value for key in keys if isinstance(value := arguments.get(key), str) and value), "")


def _command(arguments: Mapping[str, Any]) -> str | None:
    value = arguments.get("command", arguments.get("cmd"))
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return str(value[2]) if len(value) == 3 and value[1] in ("-c", "-lc") else " ".join(value)
    return value if isinstance(value, str) else None


def _by_name(name: str, arguments: Mapping[str, Any]) -> CallEffect:
    """The first verb in the tool's name decides. A tool that calls another is judged by the other."""
    own = (_first(arguments, ("tool_name", "toolname"))[:200] or name).rpartition("__")[2]
    parts = [part.lower() for part in _NAME_WORD.findall(own)]
    path = _first(arguments, _PATH_KEYS + _FOLDER_KEYS) or _listed_path(arguments)
    kinds = (kind for part in parts for kind, verbs in _VERBS.items() if part in verbs)
    kind = next(kinds, "edit" if path and _FILE_VERBS.intersection(parts) else "other")
    if own == "write_stdin":
        kind = "run" if arguments.get("chars") else "wait"
    elif own.lower() in _OUTPUT_POLLS or (own == "process" and arguments.get("action") in ("poll", "log")):
        kind = "wait"
    elif _PLANS.intersection(parts) and kind == "edit":
        kind = "other"
    elif path and (kind == "edit" or "editor" in parts):
        kind = "read" if arguments.get("command") in ("view", "read") else "edit"
    paths = [locate("", path)] if path else []
    if kind == "edit" and not paths:
        paths = [
            locate("", each) for each in patched_files(_first(arguments, ("input", "patch", "patchtext")))
        ]
    pattern = _first(arguments, _PATTERN_KEYS) if kind == "search" else ""
    checks = kind != "edit" and _CHECKS.intersection(parts) and (kind != "read" or parts[-1] != "build")
    return CallEffect(kind, paths, pattern, own if checks and kind in ("run", "read", "other") else "")


def _listed_path(arguments: Mapping[str, Any]) -> str:
    files = arguments.get("files", arguments.get("paths"))
    only = files[0] if isinstance(files, list) and len(files) == 1 else ""
    return _first(only, _PATH_KEYS) if isinstance(only, dict) else only if isinstance(only, str) else ""


def _by_command(command: str, folder: str) -> tuple[CallEffect, str]:
    """The effect, and the command without its comments. An empty command asks for more output."""
    if not command.strip():
        return CallEffect("wait"), ""
    script = shell_parser.parse(command)
    return CallEffect("read") if _SQL_READ.match(command) else effect_of(script, folder), script.bare


def _by_content(code: str, otherwise: CallEffect) -> CallEffect:
    """SQL, an edit block, or JavaScript that calls Codex's tools."""
    if otherwise.kind not in ("run", "other"):
        return otherwise
    head = code[:20_000]
    if _SQL_READ.match(head):
        return CallEffect("read")
    if "<<<<<<< SEARCH" in head:
        return CallEffect("edit")
    effects = []
    commands = [_unescape(found[2]) for found in _SCRIPT_COMMAND.finditer(head)][:8]
    for tool in dict.fromkeys(_SCRIPT_TOOL.findall(head)):
        if tool == "exec_command" and commands:
            effects += [effect_of(shell_parser.parse(command)) for command in commands]
        else:
            inner = _by_name(tool, {"input": head, "chars": re.search(r"chars\W{1,4}[\w\\]{1,}", head)})
            effects.append(inner if inner.kind != "other" else CallEffect("run"))
    return strongest(effects) if effects else otherwise


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text)


def _subject(value: str) -> str:
    """What a value is about: a query's operands, the names and numbers in prose, or else all of it."""
    if len(value) > 2000:
        return value
    if _SQL_READ.match(value):
        return " ".join(sorted(operands(value)))
    if value.count(" ") < 2 or value[0] in "[{":
        return value
    return " ".join(_IDENTIFIER.findall(value))
