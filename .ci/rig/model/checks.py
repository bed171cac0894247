"""Whether a program could use an answer, and whether a text ends in a loop. Uses none of the proxy."""

import ast
import json
import re
import warnings
import zlib
from xml.etree import ElementTree

FENCED = re.compile(r"^[ \t]*```[^`\n]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?")
TAIL = 600


def payload(text: str) -> str:
    """What a program takes from an answer: the first fenced block, or else all of it."""
    block = FENCED.search(text)
    return (block[1] if block else text).strip()


def is_json(text: str) -> bool:
    """It holds an object with a field, perhaps in a list, or a list of two values or more."""
    try:
        value = json.loads(text)
    except ValueError:
        return False
    if isinstance(value, list):
        return len(value) > 1 or any(isinstance(item, dict) and item for item in value)
    return isinstance(value, dict) and bool(value)


def is_python(text: str) -> bool:
    """It compiles, and has a function that does something. It is never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "answer", "exec")
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    steps = (step for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) for step in node.body)
    return any(not _is_filler(step) for step in steps)


def _is_filler(step: ast.stmt) -> bool:
    return isinstance(step, ast.Pass) or (isinstance(step, ast.Expr) and isinstance(step.value, ast.Constant))


def is_xml(text: str) -> bool:
    """It parses, and the root has an element inside."""
    try:
        return len(ElementTree.fromstring(text)) > 0
    except (ElementTree.ParseError, LookupError, ValueError):
        return False


def ends_with_number(text: str, result: int | None) -> bool:
    numbers = NUMBER.findall(text)
    return bool(numbers) and float(numbers[-1].replace(",", "")) == result


def passes(kind: str, text: str, result: int | None = None) -> bool:
    if kind == "arithmetic":
        return ends_with_number(text, result)
    return {"json": is_json, "python": is_python, "xml": is_xml}[kind](payload(text))


def ends_in_a_loop(text: str) -> bool:
    """With every number made the same, the last 600 characters add almost nothing to what came before."""
    data = re.sub(r"\d+", "0", text).encode()
    if len(data) < 2 * TAIL:
        return len(text) >= TAIL and len(zlib.compress(data, 9)) < len(text) / 5
    return len(zlib.compress(data, 9)) - len(zlib.compress(data[:-TAIL], 9)) < TAIL / 30
