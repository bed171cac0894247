"""Data repeats, so the stream rules cut it only at a bound."""

import base64
import io
import itertools
import json
import random
import tarfile
import wave

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak_detectors import Message, StreamWatcher
from tests.support.data import FEE, FORMS, GOODS, cut_off

PLACES = {
    "answer": lambda text: ("content", text),
    "a file in a call": lambda text: ("tool_arguments", json.dumps({"path": "out", "content": text})),
}
each_form = pytest.mark.parametrize("form", FORMS)
each_place = pytest.mark.parametrize("place", PLACES)


def first(channel, text, *conversation, ran_out=False, **options):
    watcher = StreamWatcher(conversation=conversation or [Message("user", "Extract it.")], **options)
    return next(iter([*watcher.feed(channel, text), *watcher.finish(ran_out=ran_out)]), None)


def length(found):
    return found.span.end - found.span.start


def sized(form, place, records, size):
    """Returns the channel, and a text of about this size with the first of these endless records."""
    sample = list(itertools.islice(records, size // 8))
    each = len(PLACES[place](FORMS[form](sample))[1]) / len(sample)
    return PLACES[place](FORMS[form](GOODS + sample[: int(size / each)]))


def numbered(cycle):
    return ({"name": each["name"], "quantity": at} for at, each in enumerate(itertools.cycle(cycle), 100))


@pytest.mark.sampled
@each_form
@each_place
@pytest.mark.parametrize("cycle", [[FEE], [FEE, *GOODS[:2]]], ids=["alone", "in a cycle"])
def test_exact_repeats_are_a_loop_past_8000_characters_or_4000_at_the_limit(form, place, cycle):
    def found(size, **options):
        channel, text = sized(form, place, itertools.cycle(cycle), size)
        return first(channel, cut_off(text), **options)

    assert found(7600) is None and found(3600, ran_out=True) is None
    assert found(4600, ran_out=True).details["records"] == "repeat"
    assert found(12_000).details["records"] == "repeat"
    assert 8000 <= length(found(12_000)) < 8200


@pytest.mark.sampled
@each_form
@each_place
@pytest.mark.parametrize("cycle", [[FEE], GOODS], ids=["alone", "in a cycle"])
def test_records_under_running_ids_end_at_64000_characters(form, place, cycle):
    found = first(*sized(form, place, numbered(cycle), 80_000))
    assert found.details["records"] == "run on"
    assert 64_000 <= length(found) < 68_000 and found.span.keep == found.span.end


def test_a_page_that_comes_again_with_drifting_boxes_ends_at_that_bound():
    dice, words = (
        random.Random(1),
        ["Spring news", "The water is on again", "Three plots are free", "Page two"],
    )
    blocks = (
        f'<div data-bbox="{90 + dice.randrange(4)} {100 * (at % 4 + 1) + dice.randrange(4)}">'
        + f"{words[at % 4]}</div>\n"
        for at in range(1600)
    )
    assert first("content", "".join(blocks)).span.end < 68_000


@pytest.mark.sampled
@each_form
@pytest.mark.parametrize(
    "records",
    [
        [
            {"name": f"{a} {b} {c} {d}", "quantity": 1}
            for a, b, c, d in itertools.product(*["abcdefghij"] * 4)
        ],
        [{"name": row, "quantity": seat} for row in range(100) for seat in range(150)],
        [{"name": at, "quantity": random.Random(at).randrange(1000)} for at in range(12_000)],
    ],
    ids=["words", "rows and seats", "measurements"],
)
def test_new_combinations_are_never_a_loop(form, records):
    assert first("content", FORMS[form](records)[:140_000]) is None


REQUESTS = {
    "lines": lambda count: "Label each.\n" + "\n".join(f"{at * 7919:x} is fine" for at in range(count)),
    "a list on one line": lambda count: "Label each: " + ", ".join(f"w{at * 7919:x}" for at in range(count)),
    "an array": lambda count: "Label each. " + json.dumps([{"a": at, "b": "x"} for at in range(count)]),
    "a count": lambda count: f"Write {count} rows of sample data.",
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from(list(PLACES)),
    st.sampled_from(list(REQUESTS)),
    st.integers(2, 1800),
    st.booleans(),
)
def test_as_many_records_as_the_request_explains_pass(form, place, request_, count, with_ids):
    records = list(itertools.islice(numbered([FEE]) if with_ids else itertools.repeat(FEE), count))
    prompt = Message("user", REQUESTS[request_](count))
    assert first(*PLACES[place](FORMS[form](records)), prompt, ran_out=True) is None


def test_a_request_explains_twice_its_lines_and_no_more():
    found = first("content", FORMS["JSON lines"]([FEE] * 2000), Message("user", REQUESTS["lines"](299)))
    assert found.details["count"] in range(600, 605)


def test_with_an_image_exact_repeats_are_only_ended_and_late():
    found = first("content", FORMS["table"]([FEE] * 3000), Message("user", "Read it.", media=("digest",)))
    assert (found.details["records"], length(found) // 1000) == ("run on", 64)


def test_one_label_on_each_line_passes_for_each_line_of_the_prompt():
    assert first("content", "positive\n" * 300, Message("user", REQUESTS["lines"](300))) is None
    assert first("content", "positive\n" * 300)


@pytest.mark.parametrize("unit", ["the same thing again, ", "0", " ", "a, b, "])
@pytest.mark.parametrize("channel", ["content", "tool_arguments"])
def test_a_loop_inside_one_value_is_cut_early_also_after_equal_records(unit, channel):
    head = json.dumps({"items": [FEE] * 60})[:-2] + ', {"name": "'
    found = first(channel, head + unit * (7000 // len(unit)), json_mode=True)
    assert "records" not in found.details and found.span.keep >= len(head) - 600


def test_words_after_equal_records_are_no_loop():
    closing = "\nAll of these were charged at the standard rate, and none of them is overdue.\n" * 2
    assert first("content", FORMS["table"]([FEE] * 150) + closing) is None


def silence():
    with wave.open(data := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16_000))
    return data.getvalue()


def archive():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as files:
        for name in "abcdef":
            files.addfile(tarfile.TarInfo(name))
    return data.getvalue()


@each_place
@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
@pytest.mark.parametrize("made", [silence, archive])
def test_padded_base64_is_data(made, encode, place):
    assert first(*PLACES[place](encode(made()).decode()), ran_out=True) is None
    endless = first(*PLACES[place](encode(made() + bytes(60_000)).decode()))
    assert endless.details["records"] == "run on"


def test_a_name_that_repeats_is_no_base64():
    assert length(first("content", "AbstractSingletonProxy" + "FactoryBean" * 500)) < 2000


def test_a_patient_watcher_reports_a_short_loop_only_at_the_end():
    watcher, loop = StreamWatcher(patience=4000), "The cat sat on the mat again. " * 100
    assert not watcher.feed("content", loop + "Then it left, and nobody has seen it since.")
    assert watcher.finish()[0].rule == "output_loop"
    watcher = StreamWatcher(patience=4000)
    assert not watcher.feed("content", loop) and watcher.feed("content", loop[:1200])[0].rule == "output_loop"
