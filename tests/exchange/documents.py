"""Answers that a program parses, each with a passage to get stuck on and a check of its own."""

import ast
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from xml.etree import ElementTree


@dataclass(frozen=True)
class Document:
    """It is valid with any number of copies of `unit` between `head` and `tail`. @ marks a name."""

    head: str
    unit: str
    tail: str
    check: Callable[[str], object]
    is_data: bool = False
    """Its unit is records, which are cut later, and which a retry must keep."""

    @property
    def looping(self):
        return self.head + self.unit * (9000 // len(self.unit) if self.is_data else 60)

    def named(self, name):
        return replace(self, head=self.head.replace("@", name))

    def text(self, copies=1):
        return self.head + self.unit * copies + self.tail

    def is_valid(self, text):
        try:
            return bool(self.check(text)) and "[loopbreak]" not in text
        except (ValueError, SyntaxError, ElementTree.ParseError):
            return False


def _only(pattern, text):
    [found] = re.findall(pattern, text, re.DOTALL)
    return found


def _fenced(text):
    _, code, _ = text.split("```")
    return code.partition("\n")[2]


def _function(code):
    [function] = ast.parse(code).body
    return isinstance(function.body[-1], ast.Return)


def _call(text):
    call = ElementTree.fromstring(_only(r"<write_file>.*</write_file>", text))
    return [child.tag for child in call] == ["path", "content"] and call[1].text.endswith("bye\n")


def _edit(text):
    _, old, new, _ = re.split(r"(?m)^(?:<<<<<<< SEARCH|=======|>>>>>>> REPLACE)$", _fenced(text))
    return old == "\n    pass\n" and _function("def main():" + new)


def _prose(text):
    """A break must show between a part and a new start."""
    return text.endswith("That is the whole story.") and all(
        part.count("The harbour") <= 1 for part in text.split("\n---\n")
    )


DOCUMENTS = {
    "fence": Document(
        "Here is the function.\n\n```python\ndef total(@):\n    result = 0\n",
        "    result = result + len(items)\n",
        "    return result\n```\n\nIt adds them up.",
        lambda text: _function(_fenced(text)),
    ),
    "bare code": Document(
        "def total(@):\n    result = 0\n",
        "    result = result + len(items)\n",
        "    return result\n",
        _function,
    ),
    "json": Document(
        '{\n  "name": "@",\n  "tags": [\n',
        '    {"kind": "colour", "value": "red"},\n',
        '    {"kind": "size"}\n  ]\n}',
        lambda text: json.loads(text if text.startswith("{") else text[text.index("\n{") :]),
        is_data=True,
    ),
    "json on one line": Document(
        '```json\n{"name": "@", "tags": [',
        '"dark red", "light blue", ',
        '"green"]}\n```',
        lambda text: json.loads(_fenced(text)),
        is_data=True,
    ),
    "xml call": Document(
        "I will write it.\n<write_file>\n<path>@.sh</path>\n<content>\n",
        "echo checking the build once more\n",
        "echo bye\n</content>\n</write_file>",
        _call,
    ),
    "edit block": Document(
        "@.py\n```python\n<<<<<<< SEARCH\n    pass\n=======\n    count = 0\n",
        "    count = count + step(count)\n",
        "    return count\n>>>>>>> REPLACE\n```\n",
        _edit,
    ),
    "prose": Document(
        "The harbour of @ was built long ago, and it grew with the wool trade. ",
        "Ships came and went with the tide. ",
        "That is the whole story.",
        _prose,
    ),
}
