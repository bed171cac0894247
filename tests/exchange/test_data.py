"""Data that loops is mended in every API, streamed or not, and only by a retry that keeps its records."""

import json

import pytest

from tests.exchange.playing import APIS, play, shown_text
from tests.support.data import FEE, FORMS, GOODS, OTHER_FORMS, cut_off, listing
from tests.support.upstream import Say

LAST = {"name": "Discount", "quantity": 2}
RIGHT = [*GOODS, FEE, LAST]
WAYS = {"streamed": (True, {}), "whole": (False, {}), "rebuilt": (False, {"stream_upstream": "always"})}
each_way = pytest.mark.parametrize("way", WAYS)
each_api = pytest.mark.parametrize("dialect", APIS)
each_form = pytest.mark.parametrize("form", FORMS)


def schema_of(**bounds):
    item = {"type": "object", "properties": {"quantity": {"type": "integer"}}, "required": ["name"]}
    items = {"type": "array", "items": {"$ref": "#/$defs/item"}, **bounds}
    return {"type": "object", "properties": {"items": items}, "$defs": {"item": item}}


def asking_for(dialect, schema):
    named = {"type": "json_schema", "name": "invoice", "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
        "responses": {"text": {"format": named}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "ollama": {"format": schema},
        "gemini": {
            "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}
        },
    }[dialect]


def played(way, first, *retries, dialect="chat", delta=16, **fields):
    """The last retry is given again as often as it is asked for."""
    stream, settings = WAYS[way]
    replies = [first, *(Say(each, delta=delta) for each in retries)]
    first.delta = delta
    return play(
        dialect,
        lambda _: replies.pop(0) if replies[1:] else replies[0],
        stream=stream,
        settings=settings,
        **fields,
    )


def looping(form, copies=400, records=(FEE,)):
    return Say(cut_off(FORMS[form](GOODS + list(records) * copies)), truncated=True)


@pytest.mark.sampled
@each_way
@each_form
def test_a_retry_that_keeps_the_good_records_is_the_answer(form, way):
    for dialect, delta in zip(APIS, (3, 7, 16, 40, 300), strict=True):
        got = played(way, looping(form), FORMS[form](RIGHT), dialect=dialect, delta=delta)
        assert (got.text, got.stopped, len(got.asked)) == (FORMS[form](RIGHT), True, 2), dialect


@pytest.mark.sampled
@each_way
@each_form
def test_a_retry_may_end_at_the_record_that_looped(form, way):
    got = played(way, looping(form), FORMS[form]([*GOODS, FEE]))
    assert (got.text, got.stopped) == (FORMS[form]([*GOODS, FEE]), True)


@pytest.mark.sampled
@each_way
@each_form
def test_a_long_cycle_is_mended(form, way):
    cycle = [{"name": f"{word} for the east wing", "quantity": 5} for word in "ABCDEFGHIJKLMNOPQRSTU"]
    right = FORMS[form]([*GOODS, *cycle, LAST])
    got = played(way, looping(form, 20, cycle), right)
    assert (got.text, got.stopped) == (right, True)


@pytest.mark.sampled
@each_way
@each_form
@pytest.mark.parametrize(
    "other", [[RIGHT[0], *RIGHT[2:]], [*GOODS, LAST], [*GOODS[:2], {**GOODS[2], "quantity": 1}, FEE]]
)
def test_a_retry_with_other_records_is_no_answer(form, way, other):
    got = played(way, looping(form), FORMS[form](other))
    assert not got.stopped and len(got.asked) == 3
    assert FORMS[form](RIGHT).startswith(got.text) and got.text.count(FEE["name"]) == 1


@each_way
@each_api
def test_a_retry_may_lay_its_json_out_anew(dialect, way):
    retry = json.dumps({"items": [dict(reversed(each.items())) for each in RIGHT]}, indent=4)
    got = played(way, looping("compact JSON"), retry, dialect=dialect, **asking_for(dialect, schema_of()))
    assert (json.loads(got.text), got.stopped) == ({"items": RIGHT}, True)


@pytest.mark.sampled
@each_way
@each_api
def test_a_retry_must_be_valid_against_the_schema(dialect, way):
    invalid, valid = (FORMS["indented JSON"]([*GOODS, FEE, last]) for last in ({"quantity": "two"}, LAST))
    fields = asking_for(dialect, schema_of())
    assert not played(way, looping("indented JSON"), invalid, dialect=dialect, **fields).stopped
    got = played(way, looping("indented JSON"), invalid, valid, dialect=dialect, **fields)
    assert (got.text, got.stopped) == (valid, True)


@pytest.mark.sampled
@each_way
@each_api
def test_the_schemas_own_bounds_count(dialect, way):
    short, right = looping("compact JSON", 40), FORMS["compact JSON"](RIGHT)
    got = played(way, short, right, dialect=dialect, **asking_for(dialect, schema_of(maxItems=10)))
    assert (got.text, got.stopped) == (right, True)
    many = FORMS["compact JSON"]([FEE] * 300)
    got = played(way, Say(many), right, dialect=dialect, **asking_for(dialect, schema_of(minItems=300)))
    assert (got.text, got.stopped) == (many, True)


@each_way
@pytest.mark.parametrize("unit", ["and it is red ", " ", "\\n"])
def test_a_loop_inside_a_value_is_mended(unit, way):
    head = json.dumps({"items": GOODS})[:-1] + ', "note": "It is ripe' + " " * (unit != " ")
    right = head + (unit if unit.strip() else " ") + '"}'
    first = Say(head + unit * (6000 // len(unit)), truncated=True)
    got = played(way, first, right, delta=4, response_format={"type": "json_object"})
    assert (got.text, got.stopped) == (right, True)


@each_way
@each_form
def test_repeats_that_end_by_themselves_arrive_as_they_came(form, way):
    text = FORMS[form]([*GOODS, *[FEE] * 90, LAST])
    got = played(way, Say(text), "A retry.")
    assert (got.text, got.stopped, len(got.asked)) == (text, True, 1)


@each_form
def test_a_whole_reply_that_left_its_loop_is_delivered_however_long(form):
    text = FORMS[form]([FEE] * 900)
    assert played("whole", Say(text), "A retry.").text == text


@each_way
def test_records_that_run_on_get_the_length_ending_and_no_retry(way):
    text = FORMS["JSON lines"]([{"id": at} | FEE for at in range(1500)])
    got = played(way, Say(text, truncated=True), "A retry.", delta=64)
    assert (got.stopped, len(got.asked)) == (False, 1)
    assert text.startswith(got.text) and len(got.text) > 64_000
    assert (got.text == text) == (way == "whole")


@each_way
def test_a_retry_of_data_has_no_penalties(way):
    got = played(way, looping("CSV"), FORMS["CSV"](RIGHT), temperature=0)
    assert got.asked[1].json["temperature"] == 0.7
    assert not {"presence_penalty", "frequency_penalty"} & got.asked[1].json.keys()


@pytest.mark.sampled
@each_way
@each_form
def test_a_prefill_ends_where_the_array_can_go_on_or_close(form, way):
    right = FORMS[form](RIGHT)

    def model(asked):
        shown, _ = shown_text(asked)
        return Say(right.removeprefix(shown)) if shown else looping(form)

    stream, settings = WAYS[way]
    got = play("chat", model, stream=stream, settings=settings, server=b"llama.cpp")
    assert (got.text, got.stopped) == (right, True)
    assert FORMS[form]([*GOODS, FEE]).startswith(shown_text(got.asked[1])[0])


def test_a_retry_on_ollama_states_its_temperature():
    got = played("streamed", looping("CSV"), FORMS["CSV"](RIGHT), dialect="ollama")
    assert got.asked[1].json["options"] == {"temperature": 0.8}


@each_way
@pytest.mark.parametrize(("after", "stopped"), [("", True), ("\nAnything else?", False)])
def test_json_mode_is_sampled_afresh_and_then_prefilled_without_its_format(way, after, stopped):
    right, (stream, settings) = FORMS["indented JSON"](RIGHT), WAYS[way]

    def model(asked):
        shown, _ = shown_text(asked)
        return Say(right.removeprefix(shown) + after) if shown else looping("indented JSON")

    fields = asking_for("chat", schema_of())
    got = play("chat", model, stream=stream, settings=settings, server=b"llama.cpp", **fields)
    assert got.stopped == stopped == (got.text == right)
    assert [bool(asked.json["response_format"]) for asked in got.asked] == [True, True, False]


@pytest.mark.sampled
@each_way
@each_form
def test_a_prefill_that_goes_on_with_the_loop_is_no_answer(form, way):
    longer, (stream, settings) = FORMS[form]([*GOODS, *[FEE] * 9]), WAYS[way]

    def model(asked):
        shown, _ = shown_text(asked)
        return Say(longer.removeprefix(shown)) if shown else looping(form)

    assert not play("chat", model, stream=stream, settings=settings, server=b"llama.cpp").stopped


@pytest.mark.sampled
@each_way
@each_form
@pytest.mark.parametrize(
    "prompt",
    [
        "Extract the lines.\nHinge\nOak door\nBrass knob\nPallet delivery fee\nPallet delivery fee",
        "Give each one's kind.\n" + "\n".join(f"- Part {at}" for at in range(12)),
        "Write 12 rows for this invoice.",
    ],
)
def test_no_prefill_closes_the_records_where_more_copies_may_be_due(prompt, form, way):
    one_copy, (stream, settings) = FORMS[form]([*GOODS, FEE]), WAYS[way]

    def model(asked):
        shown, _ = shown_text(asked)
        return Say(one_copy.removeprefix(shown)) if shown else looping(form)

    got = play("chat", model, stream=stream, settings=settings, server=b"llama.cpp", prompt=prompt)
    assert (got.stopped, len(got.asked)) == (False, 3)


@each_way
def test_a_sample_of_its_own_may_have_equal_records(way):
    right = FORMS["indented JSON"]([*GOODS, *[FEE] * 9, LAST])
    got = played(way, looping("indented JSON"), right)
    assert (got.text, got.stopped) == (right, True)


@each_way
def test_csv_with_one_column_is_data(way):
    text = "label\n" + "spam\n" * 900
    assert played(way, Say(text), "A retry.", prompt="Label them, as CSV.").text == text


@pytest.mark.sampled
@each_way
@pytest.mark.parametrize("form", [form for form in OTHER_FORMS if form != "sentences"])
def test_fields_that_restate_the_prompt_are_mended_only_with_their_good_records(form, way):
    written, prompt = OTHER_FORMS[form], listing(RIGHT)
    endless = Say(cut_off(written(GOODS + [FEE] * 500)), truncated=True)
    got = played(way, endless, written(RIGHT[1:]), prompt=prompt)
    assert not got.stopped and endless.text.startswith(got.text) and FEE["name"] in got.text
    # With no line break to go by, a stream has sent a second copy before it is seen to repeat.
    too_late = way == "streamed" and "\n" not in endless.text
    mended = played(way, endless, written(RIGHT), prompt=prompt)
    assert (mended.text, mended.stopped) == ((got.text, False) if too_late else (written(RIGHT), True))
