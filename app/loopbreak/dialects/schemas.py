"""Finds a request's tools, and the JSON schema that it gives for its answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Raw
from pydantic.alias_generators import to_snake

from loopbreak.dialects import wire
from loopbreak.dialects.wire import Json

_LARGEST = 1 << 20
"""A field of more bytes than this is not searched."""
UNREAD: Json = {"not": {}}
"""This stands for a schema in such a field. It allows no value, since none can be checked."""
_PARAMETERS = "parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"
_NESTING = 4


class Tool(NamedTuple):
    name: str
    description: str
    schema: Json | None


def of_answer(fields: Mapping[str, Raw], paths: Iterable[str]) -> Json | None:
    """Returns the object at the first of these dotted paths that has one, in camel case or snake case."""
    for path in paths:
        first, *rest = path.split(".")
        if any(len(fields.get(name, b"")) > _LARGEST for name in (first, to_snake(first))):
            return UNREAD
        found = wire.field(fields, first, object) or wire.field(fields, to_snake(first), object)
        for name in rest:
            found = wire.as_object(found).get(name) or wire.as_object(found).get(to_snake(name))
        if isinstance(found, dict):
            return found
    return None


def tools_in(lists: Iterable[Raw]) -> list[Tool]:
    """Returns the tools in these JSON lists. Each API nests them in a way of its own."""
    level, found = [wire.loads(each) for each in lists if len(each) <= _LARGEST], []
    for _ in range(_NESTING + 1):
        for tool in wire.objects(level):
            if (name := wire.string(tool.get("name"))) and "tools" not in tool:  # A namespace has `tools`.
                schema = next(iter(wire.objects([tool.get(key) for key in _PARAMETERS])), None)
                found.append(Tool(name, wire.string(tool.get("description")), schema))
        level = [inner for each in level for inner in _inside(each)]
    return found


def of_tool(lists: Iterable[Raw], name: str) -> Json | None:
    """Returns the schema of this tool's arguments."""
    lists = list(lists)
    missing = UNREAD if any(len(each) > _LARGEST for each in lists) else None
    return next((tool.schema for tool in tools_in(lists) if tool.name == name), missing)


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return (each for key, each in value.items() if key not in _PARAMETERS)
    return value if isinstance(value, list) else ()
