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
    from tree_sitter import Parser

    head = _within_limits(text)
    # One byte for each character, so that the tree's offsets are offsets in the text.
    root = Parser(_language()).parse(_NOT_ASCII.sub("_", head).encode()).root_node
    script = Script(whole=len(head) == len(text) and not root.has_error)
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


def _word(text: str, node: Node) -> str:
    word = text[node.start_byte : node.end_byte]
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word
