"""How a rule declares its options, and the pydantic types that read them.

Rules read their options for every piece of a stream, so options are slotted dataclasses, which are faster
to read than a model. Each field carries a pydantic `Field`, from which `Rule.model` is built.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from loopbreak_detectors.spelling import spelled, unknown

RuleAction = Literal["off", "observe", "advise", "block"]
"""The most that a rule may do. `block` lets it intervene: cut a stream, block a call, or halt."""

T = TypeVar("T")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def option(
    default: T,
    description: str,
    *,
    ge: float = 0,
    le: float | None = None,
    safe: T | None = None,
    eager: T | None = None,
) -> T:
    """A field of a rule's options: a bool, int, float, str or tuple of str.

    `ge` and `le` bound a number. `safe` and `eager` replace the default at those sensitivities.
    """
    at: dict[str, Any] = {"safe": safe, "eager": eager}
    info = Field(
        default,
        description=description,
        ge=ge if type(default) in (int, float) else None,
        le=le,
        json_schema_extra={level: value for level, value in at.items() if value is not None},
    )
    return dataclasses.field(default=default, metadata={FieldInfo: info})


def fields_of(options: type[Any]) -> dict[str, FieldInfo]:
    """The pydantic field of each option, by name."""
    return {field.name: field.metadata[FieldInfo] for field in dataclasses.fields(options)}


def levels(field: FieldInfo) -> Mapping[str, Any]:
    """An option's defaults at `safe` and `eager`, where they differ."""
    return cast(Mapping[str, Any], field.json_schema_extra or {})


def bounds(field: FieldInfo) -> tuple[float, float | None]:
    """The least and the most that a number may be."""
    least = next((each.ge for each in field.metadata if hasattr(each, "ge")), 0)
    return least, next((each.le for each in field.metadata if hasattr(each, "le")), None)


def _printable(problem: str) -> str:
    """A variable with undecodable bytes holds surrogates, which pydantic cannot put in a message."""
    return problem.encode(errors="backslashreplace").decode()


def _repeats(value: float, info: ValidationInfo) -> float:
    if 0 < value < 2:
        raise ValueError(f"{info.field_name} must be at least 2, or 0 to turn the rule off")
    return value


def _compile(patterns: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            problem = f"{pattern!r} is not a regular expression: {error}"
            raise ValueError(f"{info.field_name}: {_printable(problem)}") from error
    return patterns


Copies = Annotated[int, AfterValidator(_repeats)]
"""One copy is no repetition, so a count of copies is 0, for off, or at least 2."""
FractionalCopies = Annotated[float, AfterValidator(_repeats)]
Patterns = Annotated[tuple[str, ...], AfterValidator(_compile)]
"""Regular expressions."""


def _wrong(problem: str) -> PydanticCustomError:
    return PydanticCustomError("option", "{problem}", {"problem": _printable(problem)})


def _word(value: object, choices: Collection[str]) -> str:
    found = spelled(value, choices)
    if found is None:
        raise _wrong(unknown(value, choices))
    return found


def _number(value: Any, *, whole: bool) -> float:
    """Pydantic alone would take `True` for 1, and refuse "1e3" as a whole number."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise _wrong(f"expected a {'whole ' * whole}number, got {value!r}")
    return int(number) if whole else number


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(f"expected a string, got {value!r}")
    return value


def _strings(value: object) -> tuple[str, ...]:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise _wrong(f"expected a list of strings, got {value!r}")
    return tuple(item for item in items if item)


# Environment variables give only strings, so every type is also read from one.
_CONVERTERS = {
    bool: BeforeValidator(lambda value: _BOOLEANS[_word(value, _BOOLEANS)]),
    int: BeforeValidator(lambda value: _number(value, whole=True)),
    float: BeforeValidator(lambda value: _number(value, whole=False)),
    str: BeforeValidator(_string),
    tuple: BeforeValidator(_strings),
}
_SpelledAction = Annotated[RuleAction, BeforeValidator(lambda value: _word(value, get_args(RuleAction)))]


class RuleModel(BaseModel):
    """What a user may set for one rule: `action` and its options, in any spelling.

    Defaults are those of `balanced`. Pass on `model_dump(exclude_unset=True)`, so that the sensitivity
    still decides the rest.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        known = cls.model_fields
        return {spelled(word, known) or str(word): value for word, value in values.items()}


def model_of(name: str, action: RuleAction, options: type[Any]) -> type[RuleModel]:
    """The model of a rule with this default action and these options."""
    types = get_type_hints(options, include_extras=True)
    fields: dict[str, Any] = {
        key: (Annotated[types[key], _CONVERTERS[type(field.default)]], field)
        for key, field in fields_of(options).items()
    }
    chosen = Field(action, description="The most that the rule may do.")
    return create_model(name, __base__=RuleModel, action=(_SpelledAction, chosen), **fields)
