"""A shell command line, parsed into its programs and the files that it redirects to."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_PARSED = 6_000
_MOST_HEREDOCS = 8
_NOT_ASCII = re.compile(r"[^\t\n -~]")
_LONG_DELIMITER = re.compile(r"<<-?\s{0,8}(?:\S{64}|'[^']{64}|\"[^\"]{64})")
_WRITES = frozenset({">", ">>", "&>", "&>>", ">|"})
_OPAQUE = frozenset({"word", "raw_string", "heredoc_body", "command_name", "number", "string_content"})
_CHUNK = 256
_MOST_READ = 10 * _PARSED
"""Bytes that the parser may read. On some broken texts it reads to the end again for each token."""
_MOST_WORK = 1000
_TOKEN = re.compile(r"[\w./-]+|\|\||&&|[^ \t]", re.ASCII)
_WORK = {"|": 12, **dict.fromkeys('()[]{}<>`"', 3)}
"""What a token may cost the parser in a broken text, where a word costs 1."""
_EXPANSION = r"\$\((?:[^()]++|\([^()]*+\))*+\)|\$\{[^{}]*+\}|`[^`]*+`"
_QUOTING = re.compile(
    rf"""\\. | <<< | \$'(?:[^'\\]|\\.)*+'?
    | (?<![^\s;&|(])\#(?P<comment>[^\n]*+)
    | '(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\$`]++|\\.|{_EXPANSION}|\$(?![({{]))*+)"
    | ".*  # Its end is not known, so nothing after it is taken for a quotation.
    | <<-?[ \t]*+(?P<quote>['"\\]?)(?P<end>[\w.-]++)[^\n]*+\n(?P<body>(?:(?![ \t]*+(?P=end))[^\n]*+\n)*+)""",
    re.X | re.S,
)
_LITERAL = re.compile(rf"{_EXPANSION}|(?P<literal>(?:[^\\$`]++|\\.|\$(?![({{]))++)|.+", re.S)
_QUOTED = r"""'[^'\n]*'|"[^"$`\\\n]*\""""
_PLAIN_WORD = rf"""{_QUOTED}|-{{0,2}}[\w./*][\w./*,:+-]*+"""
_KEYWORDS = (
    "if|then|elif|else|fi|for|select|in|while|until|do|done|case|esac|function"
    "|declare|typeset|export|readonly|local|unset|unsetenv"
)
_PLAIN_COMMAND = rf"(?!(?:{_KEYWORDS})\b)[a-z][a-z0-9]*+(?: (?:{_PLAIN_WORD}))*+"
_PLAIN = re.compile(rf"{_PLAIN_COMMAND}(?:(?: && | \|\|? |; ){_PLAIN_COMMAND})*+", re.ASCII)
"""Programs and their literal words, in a row. Most commands are no more, and need no parser."""
_PLAIN_PIECE = re.compile(rf"{_QUOTED}|[^ ;]+|;")
_LONGEST_PLAIN = 1000


@dataclass(slots=True)
class Script:
    """What a command line holds, in order."""

    commands: list[list[str]] = field(default_factory=list)
    """The words of each simple command, unquoted."""
    targets: list[str] = field(default_factory=list)
    """Files that output is redirected to."""
    bare: str = ""
    """The text without its comments."""
    whole: bool = False
    """All of the text was understood."""


@functools.cache
def _language() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def parse(text: str) -> Script:
    """Parses the start of any text, and never raises."""
    return _plain(text) or _parsed(text)


def _plain(text: str) -> Script | None:
    if len(text) > _LONGEST_PLAIN or "<<" in text or not _PLAIN.fullmatch(text):
        return None
    commands: list[list[str]] = [[]]
    for piece in _PLAIN_PIECE.findall(text):
        if piece in ("&&", "||", "|", ";"):
            commands.append([])
        else:
            commands[-1].append(piece[1:-1] if piece[0] in "'\"" else piece)
    return Script(commands, [], text, whole=True)


def _parsed(text: str) -> Script:
    from tree_sitter import Parser

    head = _within_limits(text)
    # One byte for each character, so that the tree's offsets are offsets in the text.
    source = _affordable(_NOT_ASCII.sub("_", head))
    reader = _Ration(source.encode())
    root = Parser(_language()).parse(reader.read).root_node
    script = Script(whole=len(source) == len(text) and reader.left > 0 and not root.has_error)
    kept, position = [], 0
    stack = [root]
    while stack:
        node = stack.pop()
        kind = node.type
        if kind == "comment":
            kept.append(text[position : node.start_byte].rstrip())
            position = node.end_byte
        elif kind == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            script.commands.append([_word(head, part) for part in parts])
        elif kind == "file_redirect" and any(child.type in _WRITES for child in node.children):
            script.targets += [_word(head, part) for part in node.children_by_field_name("destination")[:1]]
        if kind not in _OPAQUE:
            stack += reversed(node.named_children)
    script.bare = "".join([*kept, text[position:]]).strip()
    return script


def _within_limits(text: str) -> str:
    """The parser's scanner is C code that keeps the open here-documents in a buffer of fixed size."""
    head = "<<".join(text[:_PARSED].split("<<", _MOST_HEREDOCS + 1)[: _MOST_HEREDOCS + 1])
    found = _LONG_DELIMITER.search(head)
    return head[: found.start()] if found else head


def _affordable(text: str) -> str:
    """As much as costs little even if it is broken: recovery from errors is worse than linear in tokens.

    A long quotation is one token, but only while nothing before it is broken. So it is blanked, and not
    merely left out of the count. The words are taken from the real text.
    """
    if len(text) * max(_WORK.values()) <= _MOST_WORK or _cut(text) == len(text):
        return text
    text = _QUOTING.sub(_blanked, text, _MOST_WORK // 4)
    return text[: _cut(text)]


def _cut(text: str) -> int:
    work = 0
    for token in _TOKEN.finditer(text):
        work += _WORK.get(token[0], 1)
        if work > _MOST_WORK:
            return token.start()
    return len(text)


def _blanked(found: re.Match[str]) -> str:
    """A comment, string or here-document, with one long word in place of what the shell takes literally."""
    if not (part := found.lastgroup):
        return found[0]
    if part == "double" or (part == "body" and not found["quote"]):
        inside = _LITERAL.sub(lambda each: _blank(each[0]) if each["literal"] else each[0], found[part])
    else:
        inside = _blank(found[part])
    text = found.string
    return text[found.start() : found.start(part)] + inside + text[found.end(part) : found.end()]


def _blank(text: str) -> str:
    return ("\n" if text.endswith("\n") else "").rjust(len(text), "_")


class _Ration:
    """Hands a text to the parser, and ends it early if the parser reads too much.

    Before 0.27, tree-sitter leaks memory when it reads from a callback.
    """

    def __init__(self, source: bytes) -> None:
        self._source, self.left = source, _MOST_READ

    def read(self, offset: int, _: object) -> bytes:
        chunk = self._source[offset : offset + _CHUNK] if self.left > 0 else b""
        self.left -= len(chunk)
        return chunk


def _word(text: str, node: Node) -> str:
    word = text[node.start_byte : node.end_byte]
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word
