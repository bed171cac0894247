"""Calls that an agent writes in its reply, where the API's tool calls are not used."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loopbreak_detectors.message import Call
from loopbreak_detectors.steps.text import folded, load_object
from loopbreak_detectors.vocabulary import DEFAULT, Vocabulary

_SEARCHED = 200_000
_ACTIONS = ("action", "command", "tool")
_JSON = json.JSONEncoder(ensure_ascii=False)
_OPENING = re.compile(r"<(?:(?:function=|invoke name=\")([\w.-]{1,64})\"?|([a-z][a-z_-]{1,63}))>")
_PARAMETER = re.compile(r"<(?:parameter(?:=| name=\")(\w{1,64})\"?|(\w{1,64}))>")
_ACTION_LINE = re.compile(r"^[ *#]{0,4}Action(?: \d{1,4})?\**:\**", re.M | re.I)
_NAMED = re.compile(r"([\w.-]{1,64})\s{0,8}(?:\[|\(|\n\s{0,8}(?:Action Input:|<(\w{1,16})>))")
_FENCE = re.compile(
    r"```(?:(?<=^...)|(?<=^ ...)|(?<=^ {2}...)|(?<=^ {3}...))([\w+-]{0,32})[ \t]{0,8}\n", re.M
)
"""After at most three spaces. A pattern that starts with a literal is many times faster to search for."""


@dataclass(frozen=True, slots=True)
class WrittenCall:
    call: Call
    certain: bool
    """False for a code block, which an ordinary answer can hold too."""


def written_call(text: str, known: Vocabulary = DEFAULT) -> WrittenCall | None:
    """The call in a reply: an XML element, an `Action:` line, a JSON object, or a closing code block."""
    body = text.rpartition("</think>")[2].strip()
    fenced = _fenced(body, known)
    if fenced and fenced.name == "bash" and not body.startswith("<"):
        return WrittenCall(fenced, False)
    call = _element(body, known) or _action_line(body, known)
    found = WrittenCall(call, True) if call else None
    if found is None and (plain := _from_json(body, known) or fenced or _closing_snippet(body)):
        found = WrittenCall(plain, False)
    name = found.call.name.lower() if found else ""
    return None if name in known["final_actions"] or name in known["finishing_tools"] else found


def _call(name: str, arguments: Mapping[str, Any]) -> Call:
    return Call(name, _JSON.encode(arguments))


def _from_json(text: str, known: Vocabulary) -> Call | None:
    value = load_object(text)
    if value is None:
        return None
    value = {key: item for key, item in value.items() if key not in known["thought_fields"]}
    if any(
        item and isinstance(item, dict | list) and key.startswith(_ACTIONS) for key, item in value.items()
    ):
        value = {key: item for key, item in value.items() if key not in known["commentary_fields"]}
    inner = next(iter(value.values()), None)
    if len(value) == 1 and isinstance(inner, dict) and "name" in inner:
        value = inner
    name = next((value[key] for key in ("name", "tool", "action") if isinstance(value.get(key), str)), "")
    tables = [item for item in value.values() if isinstance(item, dict)]
    try:
        return (
            _call(name, tables[0]) if name and len(value) == 2 and tables else _call(name or "action", value)
        )
    except RecursionError:
        return None


def _element(text: str, known: Vocabulary) -> Call | None:
    """The first element that names a tool, up to the last closing tag of that name."""
    for _, found in zip(range(50), _OPENING.finditer(text, 0, _SEARCHED), strict=False):
        name = found[1] or found[2]
        if not found[1] and (
            name in known["other_tags"] or not ("_" in name or name in known["action_tags"])
        ):
            continue
        closing = "</invoke>" if "invoke name" in found[0] else "</function>" if found[1] else f"</{name}>"
        end = text.rfind(closing, found.end())
        if end < 0:
            continue
        inside = text[found.end() : end].strip()
        if inside.startswith("<function="):
            continue
        plain = {"command" if "bash" in name or name in ("shell", "command") else "input": inside}
        return _from_json(inside, known) or _call(name, _parameters(inside) or plain)
    return None


def _parameters(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    position = 0
    while len(values) < 100 and text.startswith("<") and (found := _PARAMETER.search(text, position)):
        name = found[1] or found[2]
        end = text.find("</parameter>" if found[1] else f"</{name}>", found.end())
        if end < 0:
            return {}
        values[name if name not in values else f"{name}{len(values)}"] = text[found.end() : end].strip()
        position = end
    return values if len(values) < 100 else {}


def _action_line(text: str, known: Vocabulary) -> Call | None:
    found = _ACTION_LINE.search(text, 0, _SEARCHED) if "action" in folded(text[:_SEARCHED]) else None
    rest = text[found.end() :].strip() if found else ""
    if not rest:
        return None
    if named := _NAMED.match(rest):
        inside = rest[named.end() :].strip()
        inside = (
            inside.partition(f"</{named[2]}>")[0].strip()
            if named[2]
            else inside.removesuffix("]").removesuffix(")")
        )
        is_shell = named[1] in ("execute", "bash", "shell")
        return _call(named[1], {"command": inside}) if is_shell else Call(named[1], inside)
    return _from_json(rest, known) or _fenced(rest, known) or Call("action", rest)


def _closing_snippet(text: str) -> Call | None:
    """Code that ends the reply between `<code>` tags, or between fences within one line."""
    for opening, closing in (("<code>", "</code>"), ("```", "```")):
        if text.endswith(closing):
            _, found, code = text.removesuffix(closing).rpartition(opening)
            if found and code.strip():
                return _call("run", {"code": code.strip()})
    return None


def _fenced(text: str, known: Vocabulary) -> Call | None:
    """The code block that ends the reply, give or take a closing remark."""
    end = text.rfind("```", max(0, len(text) - 300))
    if end < 0:
        return None
    openings = list(_FENCE.finditer(text, 0, min(end, _SEARCHED)))
    # A block can hold other blocks, so the first that is marked as shell is taken whole.
    opening = next((found for found in openings if found[1] in known["shells"]), None)
    opening = opening or next((found for found in openings if found[1]), openings[0] if openings else None)
    if opening is None:
        return None
    language, code = opening[1], text[opening.end() : end].strip()
    if language in known["shells"]:
        return _call("bash", {"command": code})
    return _from_json(code, known) or (
        _call(language, {"code": code}) if language else _call("run", {"command": code})
    )
