"""A request's schema is the caller's input, so checking a retry against it must be safe."""

import datetime
import decimal
import socket
import uuid
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from loopbreak.policy.schema import is_valid, item_count, partial_string

NUMBERS = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (NUMBERS, [1, 2], [1, "two"]),
        (
            {"type": "ARRAY", "maxItems": "1", "items": {"type": "STRING", "nullable": True}},
            [None],
            ["a", "b"],
        ),
        ({"$ref": "#/definitions/a", "definitions": {"a": NUMBERS}}, [1], ["one"]),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "enum": ["a"]}, "a", "b"),
        ({"pattern": r"\d\d"}, "no 12", "no 1"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 2}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"properties": {"type": {"type": "string"}}, "required": ["type"]}, {"type": "a"}, {"type": 1}),
        ({"any_of": [{"type": "STRING", "max_length": "2"}]}, "ab", "abc"),
        ({"items": [{"type": "string"}], "additionalItems": {"type": "number"}}, ["a", 1], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, "2.50", "-."),
        ({"pattern": r"^a\ \<b\\"}, "a <b\\", "a b\\"),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"enum": [1, None]}, None, True),
        ({"patternProperties": {"^a": NUMBERS}}, {"ab": [1], "b": 1}, {"ab": ["one"]}),
        ({"patternProperties": {"^a": True}, "additionalProperties": False}, {"ab": 1}, {"b": 1}),
        ({"format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w'+\-\.]+@[a-z.]+$"}, "a.b@c.d", "a..b@c.d"),
        ({"pattern": r"^(?=.*[)(]|(x))\S+$"}, "a)", "ab"),
        ({"properties": {"$schema": NUMBERS, "min_items": NUMBERS}}, {"$schema": [1]}, {"$schema": 1}),
    ],
)
def test_values_are_held_against_the_schema(schema, valid, invalid):
    assert is_valid(valid, schema) and not is_valid(invalid, schema)


def test_many_records_are_all_checked():
    schema = {"items": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}}
    assert not is_valid([*({"id": at} for at in range(3000)), {"id": "last"}], schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "(?<=a)b"},
        {"pattern": "^(?!a)x|b"},
        {"not": {"pattern": "(?<=x)b"}},
        {"unevaluatedProperties": False},
        {"allOf": [{"pattern": f"ab|{at}"} for at in range(200)]},
    ],
)
def test_what_cannot_be_checked_does_not_pass(schema):
    assert not is_valid({"a": "ab"}, {"properties": {"a": schema}})
    assert is_valid({"b": "ab"}, {"properties": {"a": schema}})


class Fare(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: uuid.UUID
    day: datetime.date
    price: decimal.Decimal
    stop: Literal[*(f"stop {at}" for at in range(500))] | None
    seat: tuple[int, str]
    extras: dict[Annotated[str, Field(pattern="^[a-z]+$")], Annotated[int, Field(gt=0)]]
    onward: "Fare | None" = None


def test_a_thousand_records_are_checked_against_a_schema_of_pydantic():
    fare = {"id": str(uuid.UUID(int=1)), "day": "2026-03-01", "price": "2.50", "stop": "stop 499"}
    fare |= {"seat": [1, "A"], "extras": {"bags": 2}}
    schema = TypeAdapter(list[Fare]).json_schema()
    assert is_valid([*[fare] * 1000, fare | {"onward": fare, "stop": None}], schema)
    for wrong in ({"price": []}, {"stop": "stop 500"}, {"seat": [1, 2]}, {"extras": {"bags": 0}}, {"a": 1}):
        assert not is_valid([fare, fare | wrong], schema)


@pytest.mark.parametrize("end", ['"', "", "\\", "\\u00", "\\ud83d"])
def test_a_string_is_read_up_to_an_escape_that_was_cut(end):
    assert partial_string('"a\\nb' + end) == "a\nb"


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "never.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for address in (
            f"http://127.0.0.1:{listener.getsockname()[1]}/a",
            (tmp_path / "never.json").as_uri(),
        ):
            assert not is_valid([1], {"$ref": address})
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_work_that_doubles_with_each_reference_comes_to_an_end():
    levels = {str(at): {"allOf": [{"$ref": f"#/$defs/{at + 1}"}] * 2} for at in range(60)} | {"60": NUMBERS}
    schema = {"$ref": "#/$defs/0", "$defs": levels}
    assert not is_valid([1], schema) and item_count("[1, 2", schema) is None


def test_a_pattern_does_not_backtrack():
    hard = "a" * 5000 + "!"
    assert not is_valid(hard, {"pattern": "^(a+)+$"})
    assert not is_valid({hard: 1}, {"patternProperties": {"^(a+)+$": False}, "additionalProperties": False})


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"type": "list"}, {"items": 3}, {"items": {"properties": []}}]
)
def test_a_schema_that_makes_no_sense_lets_no_value_pass(schema):
    assert not is_valid([{"a": 1}], schema) and item_count('[{"a": 1}, {"a"', schema) is None


@pytest.mark.parametrize(("count", "expected"), [(2, "too few"), (5, None), (6, "too many")])
def test_the_bounds_are_those_of_the_array_that_is_open(count, expected):
    tags = {"anyOf": [{"type": "array", "minItems": 3, "maxItems": 5}, {"type": "null"}]}
    schema = {"properties": {"first": {"maxItems": 1}, "tags": tags}}
    assert item_count('{"first": [1, 2], "tags": [' + '"a", ' * count, schema) == expected
