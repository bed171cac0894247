"""A request's schema is the caller's input, so checking a retry against it must be safe."""

import socket

import pytest

from loopbreak.policy.schema import is_valid, item_count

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
    ],
)
def test_values_are_held_against_the_schema(schema, valid, invalid):
    assert is_valid(valid, schema) and not is_valid(invalid, schema)


def test_many_records_are_all_checked():
    schema = {"items": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}}
    assert not is_valid([*({"id": at} for at in range(3000)), {"id": "last"}], schema)


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "never.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for address in (
            f"http://127.0.0.1:{listener.getsockname()[1]}/a",
            (tmp_path / "never.json").as_uri(),
        ):
            assert is_valid([1], {"$ref": address})
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_work_that_doubles_with_each_reference_comes_to_an_end():
    levels = {str(at): {"allOf": [{"$ref": f"#/$defs/{at + 1}"}] * 2} for at in range(60)} | {"60": NUMBERS}
    schema = {"$ref": "#/$defs/0", "$defs": levels}
    assert is_valid([1], schema) and item_count("[1, 2", schema) is None


def test_a_pattern_does_not_backtrack():
    hard = "a" * 5000 + "!"
    assert not is_valid(hard, {"pattern": "^(a+)+$"})
    assert is_valid({hard: 1}, {"patternProperties": {"^(a+)+$": False}, "additionalProperties": False})


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"type": "list"}, {"items": 3}, {"properties": []}])
def test_a_schema_that_makes_no_sense_lets_a_value_pass(schema):
    assert is_valid([{"a": 1}], schema) and item_count('[{"a": 1}, {"a"', schema) is None


@pytest.mark.parametrize(("count", "expected"), [(2, "too few"), (5, None), (6, "too many")])
def test_the_bounds_are_those_of_the_array_that_is_open(count, expected):
    tags = {"anyOf": [{"type": "array", "minItems": 3, "maxItems": 5}, {"type": "null"}]}
    schema = {"properties": {"first": {"maxItems": 1}, "tags": tags}}
    assert item_count('{"first": [1, 2], "tags": [' + '"a", ' * count, schema) == expected
