"""What a shell command does: read, search, edit, run or wait."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from loopbreak_detectors.steps.calls import shell_parser
from loopbreak_detectors.steps.text import ends
from loopbreak_detectors.vocabulary import Vocabulary

_VALUE_FLAGS = ("-A", "-B", "-C", "-m", "-g", "-t", "--glob", "--type", "--include", "--exclude")
_SENDS = re.compile(r"-[a-zA-Z]*[XdFT]|--(request|data|form|upload|json|post)")
_SCRIPT_WRITES = re.compile(r"open\([^\n]{1,200}?['\"][wa]b?\+?['\"]|\.write_(?:text|bytes)\(|writeFile")
_PATCHED = re.compile(r"(?:\*\*\* (?:Update|Add|Delete) File: |\+\+\+ b/)([^\n\\\"]{1,300})")
_NUMBER = re.compile(r"[+-]?[\d.]+[smhd]?")
_BRIEF_SLEEP = re.compile(r"[0-4]?(\.\d+)?s?")
_STRENGTH = ("edit", "run", "wait", "search", "read")


@dataclass(slots=True)
class CallEffect:
    """What a call does, as far as its text shows."""

    kind: str
    paths: list[str] = field(default_factory=list)
    pattern: str = ""
    check: str = ""
    """The build, lint or test tool that it runs."""
    inert: bool = False
    """It can neither change nor find out anything."""
    runs: bool = False
    """Besides its own kind, it runs a program."""
    filing: bool = False
    """An edit that only makes, moves or removes files, and writes nothing of its own."""
    remote: bool = False
    """It reads something that can change by itself, such as a server or a process."""


def patched_files(text: str) -> list[str]:
    """The files that a patch names."""
    return _PATCHED.findall(ends(text, 50_000))[:20]


def effect_of(script: shell_parser.Script, known: Vocabulary, folder: str = "", depth: int = 0) -> CallEffect:
    """The strongest effect among a script's commands, with paths taken from `folder`."""
    effects: list[CallEffect] = []
    brief = True
    for command in script.commands:
        if not (words := _unwrapped(command, known)):
            continue
        program, arguments = words[0].rpartition("/")[2].lower(), words[1:]
        if program == "cd" and arguments:
            folder = posixpath.join(folder, arguments[0])[-300:]
        if len(arguments) > 1 and arguments[0].endswith("c") and depth < 2 and program in known["shells"]:
            effects.append(effect_of(shell_parser.parse(arguments[1]), known, folder, depth + 1))
            continue
        effect = _program(program, arguments, known)
        if effect.paths:
            effect.paths = [locate(folder, path) for path in effect.paths[:20]]
        effects.append(effect)
        if effect.kind == "wait":
            brief &= program == "sleep" and all(map(_BRIEF_SLEEP.fullmatch, arguments))
    if targets := [locate(folder, path) for path in script.targets if not path.startswith("/dev/")]:
        effects.append(CallEffect("edit", targets))
    kinds = {effect.kind for effect in effects}
    if not script.whole:
        effects.append(CallEffect("run"))
    elif "wait" in kinds and not brief:  # A real pause makes whatever follows it a poll.
        effects = [effect for effect in effects if effect.kind != "run"]
    if "run" in kinds and _SCRIPT_WRITES.search(ends(script.bare, 10_000)):
        effects.append(CallEffect("edit"))
    found = strongest(effects)
    if found.kind == "edit":
        found.paths = patched_files(script.bare) or found.paths
    return found


def strongest(effects: Sequence[CallEffect]) -> CallEffect:
    """Several effects as one: an edit outweighs a run, a run a wait, a wait a search, a search a read."""
    whole = CallEffect("read", inert=True)
    for effect in effects:
        if effect.kind in _STRENGTH[: _STRENGTH.index(whole.kind)]:
            whole.kind = effect.kind
        whole.check = whole.check or effect.check
        whole.inert &= effect.inert
        whole.runs |= effect.runs or effect.kind == "run"
        whole.remote |= effect.remote
    whole.filing = whole.kind == "edit"
    for effect in effects:
        if effect.kind == whole.kind:
            whole.paths += effect.paths
            whole.pattern = whole.pattern or effect.pattern
            whole.filing &= effect.filing
    if whole.kind == "search" and not whole.paths:
        whole.paths = [path for effect in effects for path in effect.paths]
    whole.paths = list(dict.fromkeys(whole.paths))[:20]
    return whole


def locate(folder: str, path: str) -> str:
    path = posixpath.join(folder, path[:300]) if folder else path[:300]
    return posixpath.normpath(path.replace("\0", ""))


def _unwrapped(words: list[str], known: Vocabulary) -> list[str]:
    """The command that `sudo`, `timeout 5`, `uv run`, `python -m` and their like start."""
    for _ in range(6):
        program = words[0].rpartition("/")[2] if words else ""
        lists = known.lists_with(program)
        second = words[1] if len(words) > 2 else ""
        if "wrappers" in lists and len(words) > 1:
            words = words[1:]
        elif ("runners" in lists and second in ("exec", "run")) or (
            (program, second) == ("pnpm", "exec") or (program.startswith("python") and second == "-m")
        ):
            words = words[2:]
        else:
            break
        skipped = (word[:1] in "-{" or "=" in word or _NUMBER.fullmatch(word) for word in words)
        words = words[next((at for at, skip in enumerate(skipped) if not skip), 0) :]
    return words


def _program(program: str, arguments: list[str], known: Vocabulary) -> CallEffect:
    operands = [word for word in arguments if not word.startswith("-") and not _NUMBER.fullmatch(word)]
    lists = known.lists_with(program)
    if "inert_programs" in lists:
        return CallEffect("read", inert=program != "test" and not any("$" in word for word in arguments))
    if "wait_programs" in lists or (program == "tail" and "-f" in arguments):
        return CallEffect("wait")
    if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z0]{0,3}i|--in-place", w) for w in arguments):
        return CallEffect("edit", operands[-1:])
    filing = "filing_programs" in lists
    if (filing or "edit_programs" in lists) and (operands or program != "tee"):
        changed = operands[-1:] if program in ("cp", "chmod") else operands
        return CallEffect("edit", changed, filing=filing)
    if "search_programs" in lists:
        return _grep(arguments)
    if program == "find":
        return _find(arguments, known)
    if "file_viewers" in lists:
        return CallEffect("read", operands[1:] if program in ("sed", "awk") else operands)
    if "file_readers" in lists:
        return CallEffect("read")
    if program == "git":
        return _git(arguments, known)
    return _other(program, arguments, operands, known)


def _other(program: str, arguments: list[str], operands: list[str], known: Vocabulary) -> CallEffect:
    if known["wait_programs"].has_any(each.lstrip("-") for each in arguments[:3]):
        return CallEffect("wait")
    if program == "curl" and not any(map(_SENDS.match, arguments)):
        return CallEffect("read", remote=True)
    if (program == "node" and "--check" in arguments) or (program == "ruby" and "-c" in arguments):
        return CallEffect("read" if program == "node" else "run", check=program)
    if program in known["builders"] and (verb := next(filter(known["build_verbs"].begin, operands[:2]), "")):
        return CallEffect("run", check=f"{program} {verb[:40]}")
    checks = program in known["checkers"] or program.endswith(("build", "lint", "test"))
    return CallEffect("run", check=program if checks else "")


def _grep(arguments: list[str]) -> CallEffect:
    operands = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if before == "-e" or not (word.startswith("-") or before in _VALUE_FLAGS)
    ]
    return CallEffect("search", operands[1:], operands[0] if operands else "")


def _find(arguments: list[str], known: Vocabulary) -> CallEffect:
    pairs = list(pairwise(arguments))
    started = [word for flag, word in pairs if flag.startswith("-exec")]
    effects = [_program(each, ["-i", "."] if "-i" in arguments else ["."], known) for each in started]
    if "-delete" in arguments or any(effect.kind == "edit" for effect in effects):
        return CallEffect("edit", filing=all(effect.filing for effect in effects))
    if any(effect.kind not in ("read", "search") for effect in effects):
        return CallEffect("run")
    pattern = " ".join(word for flag, word in pairs if flag in ("-name", "-iname", "-path", "-regex"))
    return CallEffect("search", [word for word in arguments[:1] if not word.startswith("-")], pattern)


def _git(arguments: list[str], known: Vocabulary) -> CallEffect:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in ("-C", "-c") else 1
    verb, rest = "".join(arguments[at : at + 1]), arguments[at + 1 :]
    if verb == "grep":
        return _grep(rest)
    lists = verb in ("branch", "remote", "tag") and all(word.startswith("-") for word in rest)
    if verb in known["git_reads"] or lists or (verb == "stash" and rest[:1] in (["list"], ["show"])):
        return CallEffect("read")
    return CallEffect("edit" if verb in known["git_edits"] else "run")
