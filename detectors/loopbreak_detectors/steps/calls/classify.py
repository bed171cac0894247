"""A tool call, understood: its class, what it touches, and when two calls are the same."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from loopbreak_detectors.message import Call
from loopbreak_detectors.steps.calls import shell_parser
from loopbreak_detectors.steps.calls.shell_effects import (
    CallEffect,
    effect_of,
    locate,
    patched_files,
    strongest,
)
from loopbreak_detectors.steps.text import clip, digest, ends, load_object, without_digits, words
from loopbreak_detectors.vocabulary import DEFAULT, Vocabulary, Words

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KINDS = ("wait", "search", "read", "edit", "run")
_SORTED_JSON = json.JSONEncoder(sort_keys=True, ensure_ascii=False)
_LONGEST_COPY = 1000
_WHOLE_TEXT = 600
WHOLE_COMMAND = 600
"""A call keeps only this much of its command, and a clipped one cannot be compared."""
_NO_CALL = Call("", "")
_PROGRESS_NOTE = "task_progress"
_SQL_READ = re.compile(r"\W{0,3}(select|show|describe|desc|explain)\s", re.I)
_SQL_WORDS = frozenset(
    {"select", "distinct", "from", "where", "as", "and", "or", "order", "group", "by", "asc", "desc"}
    | {"join", "inner", "on", "limit"}
)
_SCRIPT_TOOL = re.compile(r"\b(?:tools|clock)\.(\w+)\(")
_SCRIPT_COMMAND = re.compile(r"""\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\]){0,4000}+)\1""", re.S)
_IDENTIFIER = re.compile(r"(?<!\S)\S*?(?:\d|\w[_./@:-]\w)\S*|(?<=[a-z,] )[A-Z]\w+")
_OPERAND = re.compile(r"(?<![\w-])(?:\w|-(?=[\w-]{0,40}\d))[\w-]*")


@dataclass(slots=True, eq=False)
class ParsedCall:
    """One call. It copies only short pieces of its arguments. It is shared, so change only a copy."""

    name: str
    speaker: str
    kind: str
    """read, search, edit, run, wait or other."""
    key: str
    """Equal for calls that do the same, whatever their key order, comments and descriptions."""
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
    local: bool
    """It only reads or searches files, so a repeat can be neither a poll nor a further change."""
    chore: str
    """It is a `plan`, a job for a `helper`, or a `wait` for nothing in particular."""
    sends: bool
    """It has words or several values to hand over, as a message or an order has."""
    point: tuple[str, int, int] | None
    """For a click or a tap: a key for all its other arguments, and where it lands."""
    _source: Call
    _keys: list[str]
    """The arguments that count."""
    _exact: str = ""
    _subject: str = ""
    _words: frozenset[str] | None = None

    @property
    def words(self) -> frozenset[str]:
        if self._words is None:
            is_whole = len(self.text) <= _WHOLE_TEXT
            values = [self.text] if is_whole else _values(_arguments(self._source.arguments), self._keys)
            self._words = words(" ".join(values) or self._source.arguments)
        return self._words

    @property
    def exact(self) -> str:
        """Equal for calls with equal arguments."""
        if not self._exact:
            self._exact = digest(self.speaker, self.name, _canonical(self._source.arguments))
        return self._exact

    @property
    def subject(self) -> str:
        """Equal for calls that differ only in their shell command, or in the wording of their prose."""
        if not self._subject:
            values = _values(_arguments(self._source.arguments), self._keys) if self._keys else []
            self._subject = digest(self.speaker, self.name, *self._keys, *map(_subject, values))
        return self._subject

    def detached(self) -> ParsedCall:
        """For a call that no message holds: the same, without keeping long arguments alive."""
        if len(self._source.arguments) <= _LONGEST_COPY:
            return self
        return replace(self, _source=_NO_CALL, _exact=self.exact, _subject=self.subject, _words=self.words)

    @property
    def is_brief(self) -> bool:
        """Tells whether its arguments are only a few words, as those of a button are."""
        return len(self.text) <= _WHOLE_TEXT and len(self.words) <= 6

    @property
    def only_looks(self) -> bool:
        """It reads local files or does nothing, so no repeat of it can be meant."""
        return self.local or self.inert or self.aside


@dataclass(frozen=True, slots=True)
class _ToolName:
    """What a tool's name says, without its server's."""

    own: str
    parts: tuple[str, ...]
    kind: str
    """That of its first verb, if it has one."""
    lists: frozenset[str]
    """The word lists that have the whole name."""
    part_lists: frozenset[str]
    """Those that have a word of it."""


@functools.lru_cache(maxsize=1024)
def _tool_name(name: str, known: Vocabulary) -> _ToolName:
    own = name.rpartition("__")[2]
    parts = tuple(name_parts(own))
    lists = [known.lists_with(part) for part in parts]
    kind = next((kind for each in lists for kind in _KINDS if f"{kind}_verbs" in each), "")
    return _ToolName(own, parts, kind, known.lists_with(own.lower()), frozenset[str]().union(*lists))


def understand(
    call: Call, classes: Mapping[str, str], speaker: str = "", known: Vocabulary = DEFAULT
) -> ParsedCall:
    """Never raises. `classes` are the user's, by lower-cased tool name."""
    arguments = _arguments(call.arguments)
    name = call.name[:200]
    given = classes.get(name.lower(), "")
    named = _by_name(name, arguments, known)
    command = _command(arguments) if "run" in (named.kind, given) else None
    # For a tool that we do not know, prose may be the point.
    ignored = [] if named.kind == "other" else [known["remark_arguments"]]
    if command is None:
        effect = _by_content(_first(arguments, ("input", "code", "query", "sql")), named, known)
    else:
        ignored = [known["shell_arguments"], known["remark_arguments"]]
        given = "" if given == "run" and named.kind != "run" else given  # That only names a shell tool.
        effect, command = _by_command(command, _first(arguments, ("workdir", "cwd")), known)
    keys = sorted(arguments.keys() - {_PROGRESS_NOTE})
    for listed in ignored:
        keys = [key for key in keys if key not in listed]
    tool = _tool_name(name, known)
    thinks = not given and "thought_words" in tool.part_lists
    if thinks:  # Its other arguments only number the thought.
        keys = [key for key in keys if isinstance(arguments[key], str)]
    values = _values(arguments, keys)
    text, shown = (" ".join(values), call.arguments) if command is None else (command, command)
    kind = given or effect.kind
    plans = not given and "plan_tools" in tool.lists
    on_files = bool(effect.paths) or effect is not named or "local_verbs" in tool.part_lists
    helper = kind == "other" and "helper_words" in tool.part_lists
    pauses = kind == "wait" and bool(text) and not without_digits(text).replace("sleep", "").strip(" .sm")
    pauses = pauses and not any(key.endswith("id") for key in keys)
    return ParsedCall(
        name=name,
        speaker=speaker,
        kind=kind,
        key=digest(speaker, name, *keys, *values, command or ""),
        shape=digest(without_digits(text)) if command and 200 <= len(text) <= 20_000 else "",
        label=clip(f"{name} {shown[:1000]}", 200),
        quote=clip(f"{name} {shown[:4000]}", 800) if kind == "edit" else "",
        text=ends(text, _WHOLE_TEXT // 2),
        command=(command or "")[:WHOLE_COMMAND],
        paths=tuple(effect.paths),
        pattern=effect.pattern[:300],
        check=effect.check,
        inert=effect.inert and not given,
        aside=plans or thinks,
        writes=kind == "edit" and not effect.filing,
        runs=effect.runs,
        local=kind in ("read", "search") and on_files and not effect.remote,
        chore="plan" if plans else "helper" if helper else "wait" if pauses else "",
        sends=text.count(" ") >= (4 if command else 1)
        and (command is not None or kind not in ("read", "search")),
        point=_point(speaker + name, arguments),
        _source=call,
        _keys=keys,
    )


def only_looks(name: str, description: str, known: Vocabulary = DEFAULT) -> bool:
    """Tells whether a tool reads or searches, by the verb in its name or at its description's start."""
    opening = description[:30].strip().partition(" ")[0].lower()
    words = name[:200], opening, opening.removesuffix("s")
    return next(filter(None, (_tool_name(each, known).kind for each in words)), "") in ("read", "search")


def operands(command: str) -> frozenset[str]:
    """The words of a command or query, without its keywords and the flags that hold no number."""
    return frozenset(_OPERAND.findall(command.lower())) - _SQL_WORDS


def _dump(value: Any) -> str:
    try:
        return _SORTED_JSON.encode(value)
    except RecursionError:
        return str(id(value))


def _arguments(text: str) -> dict[str, Any]:
    """The arguments by lower-cased name."""
    value = load_object(text)
    if value is None:
        return {"input": text.strip()} if text.strip() else {}
    lowered = {key.lower(): item for key, item in value.items()}
    return lowered if len(lowered) == len(value) else value


def _canonical(text: str) -> str:
    """The arguments' text with the keys in order."""
    value = load_object(text)
    return (text.strip() or "{}") if value is None else _dump(value)


def _values(arguments: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [value if isinstance(value := arguments.get(key), str) else _dump(value) for key in keys]


def _first(arguments: Mapping[str, Any], keys: Iterable[str]) -> str:
    for key in keys:
        if key in arguments and isinstance(value := arguments[key], str) and value:
            return value
    return ""


def _command(arguments: Mapping[str, Any]) -> str | None:
    value = arguments.get("command", arguments.get("cmd"))
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return str(value[2]) if len(value) == 3 and value[1] in ("-c", "-lc") else " ".join(value)
    return value if isinstance(value, str) else None


def name_parts(name: str) -> list[str]:
    """The words in the likes of `get_job` and `getJob`."""
    return [part.lower() for part in _NAME_WORD.findall(name)]


def has_part(name: str, words: Words) -> bool:
    """Whether one of `name_parts` is in the list."""
    return words.may_occur_in(name.lower()) and words.has_any(name_parts(name))


def _point(tool: str, arguments: Mapping[str, Any]) -> tuple[str, int, int] | None:
    if "coordinate" not in arguments and "x" not in arguments:
        return None
    place = arguments.get("coordinate") or [arguments.get("x"), arguments.get("y")]
    if not (isinstance(place, list) and len(place) == 2 and all(type(each) is int for each in place)):
        return None
    rest = _dump({key: value for key, value in arguments.items() if key not in ("coordinate", "x", "y")})
    # Other tools have an x and a y too, and there a small difference is a real one.
    presses = any(word in f"{tool} {rest}".lower() for word in ("click", "tap"))
    return (digest(tool, rest), place[0], place[1]) if presses else None


def _by_name(name: str, arguments: Mapping[str, Any], known: Vocabulary) -> CallEffect:
    """The first verb in the tool's name decides. A tool that calls another is judged by the other."""
    tool = _tool_name(_first(arguments, ("tool_name", "toolname"))[:200] or name, known)
    own, parts = tool.own, tool.parts
    path = _first(arguments, known["path_arguments"].entries) or _listed_path(arguments, known)
    kind = tool.kind or ("edit" if path and "file_verbs" in tool.part_lists else "other")
    # A name can mislead, as `search_replace` and `get_or_create` do, and a false read would be blocked early.
    if path and known["content_arguments"].has_any(arguments):
        kind = "edit"
    elif kind in ("read", "search") and not tool.part_lists.isdisjoint(("edit_verbs", "file_verbs")):
        kind = "other"
    if own == "write_stdin":
        kind = "run" if arguments.get("chars") else "wait"
    elif ("output_polls" in tool.part_lists and not path) or (
        own == "process" and arguments.get("action") in ("poll", "log")
    ):
        kind = "wait"
    elif kind == "other" and "check_words" in tool.part_lists and len(parts) == 1:
        kind = "run"
    elif "plan_words" in tool.part_lists and kind == "edit":
        kind = "other"
    elif path and (kind == "edit" or "editor" in parts):
        kind = "read" if arguments.get("command") in ("view", "read") else "edit"
    paths = [locate("", path)] if path else []
    if kind == "edit" and not paths:
        paths = [
            locate("", each) for each in patched_files(_first(arguments, ("input", "patch", "patchtext")))
        ]
    pattern = _first(arguments, known["pattern_arguments"].entries) if kind == "search" else ""
    checks = kind != "edit" and "check_words" in tool.part_lists and (kind != "read" or parts[-1] != "build")
    return CallEffect(kind, paths, pattern, own if checks and kind in ("run", "read", "other") else "")


def _listed_path(arguments: Mapping[str, Any], known: Vocabulary) -> str:
    files = arguments.get("files", arguments.get("paths"))
    only = files[0] if isinstance(files, list) and len(files) == 1 else ""
    if isinstance(only, dict):
        return _first(only, known["path_arguments"].entries)
    return only if isinstance(only, str) else ""


def _by_command(command: str, folder: str, known: Vocabulary) -> tuple[CallEffect, str]:
    """The effect, and the command without its comments. An empty command asks for more output."""
    if not command.strip():
        return CallEffect("wait"), ""
    # A notebook runs a command that has "!" before it.
    script = shell_parser.parse(command.removeprefix("!").replace("\n!", "\n"))
    if _SQL_READ.match(command):
        return CallEffect("read", remote=True), script.bare
    return effect_of(script, known, folder), script.bare


def _by_content(code: str, otherwise: CallEffect, known: Vocabulary) -> CallEffect:
    """SQL, an edit block, or JavaScript that calls Codex's tools."""
    if otherwise.kind not in ("run", "other"):
        return otherwise
    head = code[:20_000]
    if _SQL_READ.match(head):
        return CallEffect("read", remote=True)
    if "<<<<<<< SEARCH" in head:
        return CallEffect("edit")
    if "tools." not in head and "clock." not in head:
        return otherwise
    effects = []
    commands = [_unescape(found[2]) for found in _SCRIPT_COMMAND.finditer(head)][:8]
    for tool in dict.fromkeys(_SCRIPT_TOOL.findall(head)):
        if tool == "exec_command" and commands:
            effects += [effect_of(shell_parser.parse(command), known) for command in commands]
        else:
            inner = _by_name(
                tool, {"input": head, "chars": re.search(r"chars\W{1,4}[\w\\]{1,}", head)}, known
            )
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
