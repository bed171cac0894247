"""Records in a syntax that no rule reads get the bounds of data where the request shows what they are."""

import json
import random

import pytest

from loopbreak_detectors import Message
from tests.detectors.stream.test_data import PLACES, REQUESTS, each_place, first, length
from tests.support.data import FEE, GOODS, OTHER_FORMS, listing

FIELDS = [form for form in OTHER_FORMS if form != "sentences"]
each_form = pytest.mark.parametrize("form", OTHER_FORMS)
each_form_of_fields = pytest.mark.parametrize("form", FIELDS)
LISTS = {
    "lines": listing,
    "dated lines": lambda records: "".join(
        f"{at}. 2026-03-{at % 28 + 1:02} {each['name']}, {each['quantity']}\n"
        for at, each in enumerate(records)
    ),
    "one line": lambda records: "; ".join(f"{each['name']} {each['quantity']}" for each in records),
    "JSON": json.dumps,
    "indented JSON": lambda records: json.dumps(records, indent=2),
}


def written(form, place, records):
    return PLACES[place](OTHER_FORMS[form](records))


@pytest.mark.sampled
@each_form
@pytest.mark.parametrize("source", LISTS)
def test_as_many_equal_records_as_the_request_lists_pass(form, source):
    for count, place in zip((40, 500), PLACES, strict=True):
        records = [*GOODS, *[FEE] * count, *GOODS]
        assert first(*written(form, place, records), Message("user", LISTS[source](records))) is None


@each_form
@each_place
def test_the_list_may_be_an_earlier_result(form, place):
    later = Message("assistant", "Read."), Message("user", "Convert it.")
    assert first(*written(form, place, [FEE] * 300), Message("tool", listing([FEE] * 300)), *later) is None


@pytest.mark.sampled
@each_form
@each_place
@pytest.mark.parametrize("order", ["in a cycle", "shuffled", "with running ids"])
def test_listed_records_that_differ_pass(form, place, order):
    records = {
        "in a cycle": GOODS * 100,
        "shuffled": random.Random(1).choices([FEE, GOODS[1]], k=300),
        "with running ids": [FEE | {"quantity": at} for at in range(300)],
    }[order]
    assert first(*written(form, place, records), Message("user", listing(records))) is None


@pytest.mark.sampled
@each_form_of_fields
@each_place
@pytest.mark.parametrize("request_", REQUESTS)
def test_equal_fields_pass_for_each_thing_that_is_to_be_labelled(form, place, request_):
    assert first(*written(form, place, [FEE] * 300), Message("user", REQUESTS[request_](300))) is None


@pytest.mark.sampled
@each_form
@each_place
def test_a_loop_is_cut_at_twice_the_list(form, place):
    found = first(*written(form, place, [FEE] * 2000), Message("user", listing([FEE] * 300)))
    assert found.details["records"] == "repeat" and 600 <= found.details["count"] <= 660


@pytest.mark.sampled
@each_form
@each_place
def test_records_that_count_on_past_the_list_get_no_retry(form, place):
    records = [FEE | {"quantity": at} for at in range(3000)]
    found = first(*written(form, place, records), Message("user", listing(records[:40])))
    assert found.details["records"] == "run on"


@pytest.mark.sampled
@each_form_of_fields
def test_with_an_image_equal_fields_are_only_ended_and_late(form):
    found = first(*written(form, "answer", [FEE] * 3000), Message("user", "Read it.", media=("digest",)))
    assert (found.details["records"], length(found) // 1000) == ("run on", 64)


def test_records_inside_a_json_answer_get_no_retry():
    text, prompt = json.dumps({"sql": OTHER_FORMS["SQL"]([FEE] * 400)}), Message("user", listing([FEE] * 40))
    found = first("content", text, prompt, json_mode=True)
    assert found.details["records"] == "run on" and length(found) >= 8000


@pytest.mark.parametrize(
    "unit",
    [
        "I will look at the pallet once more, and then decide what to do about it.\n",
        "    total = total + price(item)\n",
        "<read_file>\n<path>fees.txt</path>\n</read_file>\n",
        "Thought: I need the list.\nAction: search\nAction Input: fees\n",
        "```bash\ncat: fees.txt\n```\n",
    ],
)
def test_a_long_list_gives_no_room_to_prose_code_or_actions(unit):
    found = first("content", unit * 200, Message("user", REQUESTS["a list on one line"](300)))
    assert "records" not in found.details and length(found) < 2000


@pytest.mark.parametrize(
    "unit",
    [
        "I still have to put <b>Total</b> in the footer. ",
        'Should the footer have <td class="total"> in it? Let me see. ',
        "The footer calls total(1); so I will look at the footer. ",
        "フッターに<b>Total</b>を入れます。",
    ],
)
def test_sentences_that_quote_the_requests_markup_are_no_records(unit):
    found = first("content", unit * 400, Message("user", unit))
    assert "records" not in found.details and length(found) < 3000


@pytest.mark.parametrize(
    "record",
    [
        "<fee><name>{name}</name><note>Paid. Ask Dr. Lee!</note></fee>",
        '<fee name="{name}" note="Paid. Thanks."/>',
        "{{name: '{name}', tax: {{rate: 2}}, quantity: {quantity}}}, ",
        "('{name}', 'Paid. Thanks (twice). Bye.', {quantity}), ",
        "{{name: '{name}', note: 'Paid. Thanks.', tax: {{rate: 2}}, quantity: {quantity}}}, ",
    ],
)
def test_records_on_one_line_may_have_sentences_as_values(record):
    assert first("content", record.format(**FEE) * 300, Message("user", listing([FEE] * 300))) is None


def test_the_models_own_list_explains_nothing():
    conversation = Message("assistant", listing([FEE] * 300)), Message("user", "Go on.")
    assert length(first(*written("YAML", "answer", [FEE] * 300), *conversation)) < 2000
