"""Rule options: every spelling, every error, and the model that settings embed."""

import pytest
from pydantic import BaseModel, ValidationError, create_model

from loopbreak_detectors import Config, ConfigError
from loopbreak_detectors.config import all_rules


@pytest.mark.parametrize(
    ("key", "given", "read"),
    [
        ("Block-After", " 4 ", 4),
        ("block_after", "1e3", 1000),
        ("block_after", 4.0, 4),
        ("progress", "OFF", False),
        ("progress", 1, True),
        ("exempt", "bash, poll,", ("bash", "poll")),
        ("exempt", ["bash", ""], ("bash",)),
    ],
)
def test_an_option_is_read_in_any_spelling(key, given, read):
    options = Config({"TOOL-LOOP": {key: given}}).options("tool_loop")
    value = getattr(options, key.lower().replace("-", "_"))
    assert (value, type(value)) == (read, type(read))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"bann": 1}, ": unknown 'bann'; did you mean 'ban'?"),
        ({"action": "blok"}, ".action: unknown 'blok'; did you mean 'block'?"),
        ({"action": "\udcff"}, ".action: unknown '\\udcff'; choose from off, observe, advise, block"),
        ({"ban": True}, ".ban: expected a whole number, got True"),
        ({"ban": 1.5}, ".ban: expected a whole number, got 1.5"),
        ({"ban": "3"}, ".ban: must be from 0 to 2, got '3'"),
        ({"patience": 0, "ban": 3}, ".patience: must be at least 1, got 0"),
        ({"exempt": [1]}, ".exempt: expected a list of strings, got [1]"),
    ],
)
def test_an_error_names_the_key_and_the_value(table, message):
    with pytest.raises(ConfigError) as caught:
        Config({"tool_loop": table})
    assert str(caught.value) == f"rules.tool_loop{message}"


def test_the_sensitivity_decides_only_what_was_not_given():
    options = Config({"output_loop": {"copies": 5}}, sensitivity="safe").options("output_loop")
    assert (options.copies, options.min_span) == (5, 1200)


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_default_is_a_value_that_a_user_may_set(rule):
    for options in rule.defaults.values():
        values = {name: getattr(options, name) for name in rule.fields}
        assert rule.model(**values).model_dump() == {"action": rule.action, **values}


def test_a_rules_model_can_be_embedded():
    outer: type[BaseModel] = create_model("Outer", loop=(all_rules()["output_loop"].model, None))
    read = outer(loop={"Min-Span": "900", "ACTION": "Off"})
    assert read.model_dump(exclude_unset=True) == {"loop": {"action": "off", "min_span": 900}}
    with pytest.raises(ValidationError) as caught:
        outer(loop={"copies": 1, "colour": 1})
    assert [error["loc"] for error in caught.value.errors()] == [("loop", "copies"), ("loop", "colour")]
