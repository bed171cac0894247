"""Holds a model's JSON against the request's schema.

A schema is the caller's input. No reference is fetched, patterns run in linear time, and the work is bounded.
Where that leaves us unable to tell, the value passes.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic_core import SchemaError, SchemaValidator, core_schema, from_json

from loopbreak.dialects.wire import Json, as_object, objects
from loopbreak_detectors.stream.prompt_context import ItemCount

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_STEPS = 200_000
"""One validation may cost this much, where a keyword counts by the size of what it is given."""
_BRANCHES, _PATTERNS = 256, 64
_UNBOUNDED = "$schema", "patternProperties", "unevaluatedProperties", "unevaluatedItems"
"""jsonschema would handle these outside our count, or with patterns that can backtrack."""


class _TooMuchWork(Exception):
    pass


def partial(text: str) -> Any:
    """Returns as much of a JSON value as is there, or None if the text is not the start of one."""
    try:
        return from_json(text, allow_partial=True)
    except (ValueError, TypeError):
        return None


def is_valid(value: Any, schema: Json | None) -> bool:
    """Tells whether the schema allows this value."""
    try:
        return schema is None or _validator(_standard(schema)).is_valid(value)
    except Exception:  # A schema that is itself invalid can make a keyword raise anything.
        return True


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
    """Returns the schema without what is unbounded, and with Gemini's forms as those of JSON Schema."""

    def rewrite(part: Json) -> Json:
        if "patternProperties" in part:
            part.pop("additionalProperties", None)
        if isinstance(part.get("type"), str):
            part["type"] = [part["type"].lower(), *["null"] * (part.get("nullable") is True)]
        part |= {f"{end}Items": bound for end in ("min", "max") if (bound := _bound(part, end)) is not None}
        return {key: value for key, value in part.items() if key not in _UNBOUNDED}

    return json.loads(json.dumps(schema), object_hook=rewrite)


def _validator(schema: Json) -> Validator:
    # These take a tenth of a second and several megabytes to import, and most processes never need them.
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    left, matchers = _STEPS, dict[str, SchemaValidator | None]()

    def counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(validator: Validator, given: Any, value: Any, within: Json) -> Any:
            nonlocal left
            left -= 1 + _size(given) + _size(value) + len(within)
            if left < 0:
                raise _TooMuchWork
            return keyword(validator, given, value, within)

        return check

    def pattern(validator: Validator, given: str, value: Any, within: Json) -> Iterator[ValidationError]:
        if given not in matchers and len(matchers) < _PATTERNS:
            matchers[given] = _matcher(given)
        if (
            isinstance(value, str)
            and (matcher := matchers.get(given))
            and not matcher.isinstance_python(value)
        ):
            yield ValidationError("The string does not match its pattern.")

    def unique(validator: Validator, given: Any, value: Any, within: Json) -> Iterator[ValidationError]:
        items = [json.dumps(each, sort_keys=True) for each in value] if isinstance(value, list) else []
        if given and len(set(items)) < len(items):
            yield ValidationError("The array has equal items.")

    keywords = {**Draft202012Validator.VALIDATORS, "pattern": pattern, "uniqueItems": unique}
    counting = {name: counted(each) for name, each in keywords.items()}
    bounded = validators.extend(Draft202012Validator, counting)  # type: ignore[no-untyped-call]
    validator: Validator = bounded(schema, registry=Registry())  # An empty registry fetches nothing.
    return validator


def _matcher(pattern: str) -> SchemaValidator | None:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:  # It looks ahead or back, which takes backtracking.
        return None


def _size(value: Any) -> int:
    return len(value) if isinstance(value, dict | list) else len(value) // 64 if isinstance(value, str) else 0
