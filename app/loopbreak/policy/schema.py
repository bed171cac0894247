"""Holds a model's JSON against the request's schema.

A schema is the caller's input. No reference is fetched, patterns run in linear time, and the work is bounded.
Where that leaves us unable to tell, the value does not pass.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from pydantic_core import SchemaValidator, core_schema, from_json

from loopbreak.dialects.wire import Json, as_object, objects
from loopbreak_detectors.stream.prompt_context import ItemCount

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_STEPS = 200_000
"""One validation may cost this much, where a keyword counts by the size of what it is given."""
_BRANCHES, _PATTERNS = 256, 128
_UNCHECKED = "unevaluatedProperties", "unevaluatedItems", "$recursiveRef"
"""jsonschema would handle these outside our count, with patterns that can backtrack, or not at all."""
_LIMIT = re.compile(r"(m(?:in|ax))_?(items|length|properties)", re.IGNORECASE)
_PATTERN_PART = re.compile(r"\\.|\[(?:[^\]\\]|\\.)*+\]?|[()|]", re.DOTALL)
_LOOKAHEADS = 8


class _CannotTell(Exception):
    pass


def partial(text: str) -> Any:
    """Returns as much of a JSON value as is there, or None if the text is not the start of one."""
    try:
        return from_json(text, allow_partial=True)
    except (ValueError, TypeError):
        return None


def partial_string(text: str) -> str:
    """Returns as much of a JSON string as is there, even if it ends inside an escape."""
    try:
        return str(from_json(text, allow_partial="trailing-strings"))
    except (ValueError, TypeError):
        return ""


def is_valid(value: Any, schema: Json | None) -> bool:
    """Tells whether the schema is known to allow this value."""
    try:
        return schema is None or _validator(_standard(schema)).is_valid(value)
    except Exception:  # A schema that is itself invalid can make a keyword raise anything.
        return False


def if_bounded(schema: Json | None) -> Json | None:
    """Returns the schema if it may say how many items an array has."""
    return schema if schema and re.search(r'"m(?:in|ax)(?:I|_i)tems"', json.dumps(schema)) else None


def item_count(text: str, schema: Json) -> ItemCount | None:
    """Holds the longest array that is open at the end of this JSON against `minItems` and `maxItems`."""
    value, applying, longest = partial(text), [schema], (0, list[Json]())
    while value and isinstance(value, dict | list):
        applying = list(islice(_branches(applying, schema), _BRANCHES))
        if isinstance(value, list):
            arrays = [each for each in applying if "items" in each or _bound(each, "max") is not None]
            longest = max(longest, (len(value), arrays), key=lambda each: each[0])
            value, applying = value[-1], objects([each.get("items") for each in applying])
        else:
            name, value = list(value.items())[-1]
            inner = [
                as_object(each.get("properties")).get(name, each.get("additionalProperties"))
                for each in applying
            ]
            applying = objects(inner)
    count, arrays = longest
    most = [_bound(each, "max") for each in arrays]
    if most and all(bound is not None and count > bound for bound in most):
        return "too many"
    return "too few" if any(count <= (_bound(each, "min") or 0) for each in arrays) else None


def _branches(schemas: list[Json], root: Json) -> Iterator[Json]:
    """Yields these schemas and all that they refer to within `root`. A circle of them has no end."""
    waiting = schemas[:_BRANCHES]
    for schema in waiting:
        yield schema
        if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
            steps = reference.split("/")[1:]
            waiting.append(functools.reduce(lambda at, step: as_object(at.get(step)), steps, root))
        for key in ("anyOf", "oneOf", "allOf", "any_of"):
            waiting += objects(schema.get(key))[:_BRANCHES]


def _bound(schema: Json, end: str) -> int | None:
    """Gemini also takes snake case, and a number as a string."""
    given = str(schema.get(f"{end}Items", schema.get(f"{end}_items")))
    return int(given) if given.isdecimal() and len(given) < 10 else None


def _standard(schema: Json) -> Any:
    """Returns the schema with the forms of Gemini, OpenAPI and older drafts as those of draft 2020-12."""

    def rewrite(part: Json) -> Json:
        # This also meets the maps of properties, whose names may be any of these, with schemas as values.
        if isinstance(part.get("$schema"), str):
            del part["$schema"]  # It would select a validator that does not count its work.
        if isinstance(part.get("type"), str):
            part["type"] = [part["type"].lower(), *["null"] * (part.get("nullable") is True)]
        if isinstance(part.get("enum"), list) and part.get("nullable") is True:
            part["enum"].append(None)
        if isinstance(part.get("any_of"), list):
            part["anyOf"] = part.pop("any_of")
        if isinstance(part.get("items"), list):
            part["prefixItems"], part["items"] = part["items"], part.get("additionalItems", True)
        for strict, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(part.get(strict), bool) and bound in part and part.pop(strict):
                part[strict] = part[bound]
        return part | {
            limit[1] + limit[2].title(): int(value)
            for key, value in part.items()
            if (limit := _LIMIT.fullmatch(key)) and type(value) in (str, int)
        }

    return json.loads(json.dumps(schema), object_hook=rewrite)


def _validator(schema: Json) -> Validator:
    # These take a tenth of a second and several megabytes to import, and most processes never need them.
    from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
    from referencing import Registry

    left, matchers = _STEPS, dict[str, SchemaValidator]()
    standard = {**Draft202012Validator.VALIDATORS, "dependencies": Draft7Validator.VALIDATORS["dependencies"]}

    def spend(steps: int) -> None:
        nonlocal left
        left -= steps
        if left < 0:
            raise _CannotTell

    def counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(validator: Validator, given: Any, value: Any, within: Json) -> Any:
            spend(1 + _size(given) + _size(value) + len(within))
            return keyword(validator, given, value, within)

        return check

    def finds(pattern: str, text: str) -> bool:
        spend(1 + _size(pattern) + _size(text))
        for part, wanted in _without_lookaheads(pattern):
            if part not in matchers:
                if len(matchers) >= _PATTERNS:
                    raise _CannotTell
                # This engine never backtracks, and raises for a pattern that would need it to.
                matchers[part] = SchemaValidator(
                    core_schema.str_schema(pattern=part, regex_engine="rust-regex")
                )
            if matchers[part].isinstance_python(text) != wanted:
                return False
        return True

    def pattern(validator: Validator, given: str, value: Any, within: Json) -> Iterator[ValidationError]:
        if isinstance(value, str) and not finds(given, value):
            yield ValidationError("The string does not match its pattern.")

    def by_pattern(validator: Any, given: Json, value: Any, within: Json) -> Iterator[ValidationError]:
        for (pattern, inner), name in product(given.items(), as_object(value)):
            if finds(pattern, name):
                yield from validator.descend(value[name], inner)

    def additional(validator: Validator, given: Any, value: Any, within: Json) -> Any:
        patterns, named = within.get("patternProperties", ()), {"properties": within.get("properties", {})}
        rest = {
            name: inner
            for name, inner in as_object(value).items()
            if not any(finds(pattern, name) for pattern in patterns)
        }
        return standard["additionalProperties"](validator, given, rest, named)

    def unique(validator: Validator, given: Any, value: Any, within: Json) -> Iterator[ValidationError]:
        items = [json.dumps(each, sort_keys=True) for each in value] if isinstance(value, list) else []
        if given and len(set(items)) < len(items):
            yield ValidationError("The array has equal items.")

    def enum(validator: Validator, given: Any, value: Any, within: Json) -> Iterator[ValidationError]:
        """A label is quick to find, so a long list of them does not use up the work."""
        spend(1 + len(given) // 64 + len(within))
        if not isinstance(value, str | None):
            yield from counted(standard["enum"])(validator, given, value, within)
        elif value not in given:
            yield ValidationError("The value is none of those listed.")

    def unchecked(validator: Validator, given: Any, value: Any, within: Json) -> None:
        if given is not True:
            raise _CannotTell

    keywords: dict[str, Any] = (
        standard
        | dict.fromkeys(_UNCHECKED, unchecked)
        | {
            "pattern": pattern,
            "patternProperties": by_pattern,
            "additionalProperties": additional,
            "uniqueItems": unique,
        }
    )
    counting = {name: counted(each) for name, each in keywords.items()} | {"enum": enum}
    bounded = validators.extend(Draft202012Validator, counting)  # type: ignore[no-untyped-call]
    validator: Validator = bounded(schema, registry=Registry())  # An empty registry fetches nothing.
    return validator


def _without_lookaheads(pattern: str) -> list[tuple[str, bool]]:
    """Returns patterns that must be found, or must not, in place of one that begins by looking ahead.

    pydantic's pattern for a decimal does so, and zod's for an email address.
    """
    parts = list[tuple[str, bool]]()
    # To our engine, `\<` and `\>` are the ends of a word.
    rest = pattern = re.sub(r"\\([<>])|(\\.)", r"\1\2", pattern)
    while rest.startswith(("^(?=", "^(?!")) and len(parts) < _LOOKAHEADS:
        depth, ends = 0, []
        for mark in _PATTERN_PART.finditer(rest):
            depth += (mark[0] == "(") - (mark[0] == ")")
            if not depth and mark[0] == "|":
                return [(pattern, True)]  # The lookahead binds only the first alternative.
            if not depth:
                ends.append(mark.end())
        parts.append((f"^(?:{rest[4 : ends[0] - 1]})", rest[3] == "="))
        rest = "^" + rest[ends[0] :]
    return [*parts, (rest, True)]


def _size(value: Any) -> int:
    return len(value) if isinstance(value, dict | list) else len(value) // 64 if isinstance(value, str) else 0
