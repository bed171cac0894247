"""Where suspicion begins, and what a client gets if the text from there on is held."""

import itertools
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopbreak_detectors import Config, StreamWatcher
from loopbreak_detectors.stream.registry import RULES
from loopbreak_detectors.stream.suspicion import LONGEST_HOLD
from loopbreak_detectors.stream.watcher import scan
from rig.corpus import percentile
from rig.holding import answers, figures, play
from tests.detectors.stream.cases import HEALTHY, LOOPS, OPENING, PARAGRAPH, prose
from tests.detectors.stream.test_properties import awkward, configs, quick, sizes
from tests.support.shared import SHARED, needs_shared

LINE = "total += count(rows)\n"
ANSWERS = {name: case for name, case in LOOPS.items() if case.channel != "tool_arguments"}
texts = st.lists(
    st.sampled_from([case.text[:6000] for case in (*LOOPS.values(), *HEALTHY.values())])
    | st.builds(str.__mul__, awkward, st.integers(1, 200)),
    min_size=1,
    max_size=3,
).map("".join)


def fed(text, config=None, channel="content", suspects=True):
    watcher = StreamWatcher(config, suspects=suspects)
    for character in text:
        watcher.feed(channel, character)
    return watcher


def every_rule(action, **others):
    actions = {rule.id: action for rule in RULES} | others
    return Config(rules={rule: {"action": action} for rule, action in actions.items()})


def test_a_line_is_suspect_from_its_first_character_until_it_differs():
    assert fed(LINE).suspect is None
    assert fed(LINE + "t").suspect == len(LINE)
    assert fed(LINE + "total += ").suspect == len(LINE)
    assert fed(LINE + "total += 1").suspect is None


def test_suspicion_moves_on_to_a_later_line():
    assert fed("ab\ncd\nef\nab\nef").suspect == len("ab\ncd\nef\nab\n")


def test_a_line_that_copies_a_distant_one_flows():
    assert fed(LINE + prose(300) + "\n" + LINE).suspect is None


@pytest.mark.parametrize("opening", ["", OPENING, prose(5000) + "\n"], ids=["first", "early", "late"])
@pytest.mark.parametrize(
    "unit",
    [LINE, "ok\n", "Let me check.\n\n", "    a = 1\n    b = 2\n", "再试一次。\r\n", PARAGRAPH[:159] + "\n"],
    ids=["line", "tiny", "paragraph", "two lines", "crlf", "longest"],
)
def test_the_client_gets_one_copy_of_a_short_line(opening, unit):
    text, once = opening + unit * 2000, len(opening + unit)
    assert play(text, 1).seen == once
    for delta in (3, 4, 7):
        assert once - delta < play(text, delta).seen <= once


@pytest.mark.parametrize("period", [300, 1000, 3000])
def test_a_long_copy_is_suspect_past_half_its_distance(period):
    unit = prose(period).replace("\n", " ")
    assert fed(unit + unit[: period // 2 - 8]).suspect is None
    played = play(unit * 5, 4)
    assert played.cut
    assert played.seen <= 1.5 * period + 256


def test_text_is_released_soon_after_a_copy_ends():
    unit = prose(200).replace("\n", " ")
    assert fed(unit * 2).suspect == len(unit)
    assert fed(unit * 2 + prose(80, 1)).suspect is None


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("one character", 200),
        ("numbered list", 500),
        ("counter in a sentence", 600),
        ("drifting word", 1100),
        ("copies that differ in case and spacing", 1000),
        ("paragraphs with new endings in the answer", 1500),
        ("mixed whitespace", 300),
        ("pool on lines", 600),
        ("pool in chinese on one line", 600),
    ],
)
def test_each_kind_of_loop_is_held_long_before_its_cut(name, most):
    played = play(LOOPS[name].text, 4)
    assert played.cut
    assert played.seen <= most < play(LOOPS[name].text, 4, hold=False).seen


def test_the_hold_slides():
    played = play(LOOPS["bare counting"].text, 4)
    assert LONGEST_HOLD - 128 <= played.wait <= LONGEST_HOLD


@pytest.mark.parametrize(
    "name", [name for name in HEALTHY if name.startswith(("asked", "counting", "a log"))]
)
def test_repetition_that_was_asked_for_flows(name):
    case = HEALTHY[name]
    assert play(case.text, 4, case.prompt).wait <= 160


def test_repetition_beyond_what_was_asked_for_is_held():
    played = play(LINE * 300, 4, "Write it 10 times.")
    assert played.cut
    assert 10 * len(LINE) <= played.seen < play(LINE * 300, 4, "Write it 10 times.", hold=False).seen


def test_nothing_is_suspect_unless_a_rule_could_cut_the_answer():
    text = LINE * 10
    assert fed(text, suspects=False).suspect is None
    assert fed(text, channel="reasoning").suspect is None
    assert fed(text, channel="tool_arguments").suspect is None
    assert fed(text, every_rule("off")).suspect is None
    assert fed(text, every_rule("advise", thinking_loop="block")).suspect is None
    assert fed(text, every_rule("advise", output_loop="block")).suspect == len(LINE)


def test_nothing_stays_suspect_once_the_last_rule_has_fired():
    assert fed(LINE * 100, every_rule("off", output_loop="block")).suspect is None


def test_other_channels_leave_suspicion_alone():
    watcher = fed(LINE * 2)
    watcher.feed("reasoning", prose(1000))
    watcher.feed("tool_arguments", prose(1000), 1)
    assert watcher.suspect == len(LINE)


@quick
@given(texts, sizes, configs, st.sampled_from(["", "Repeat it 50 times."]))
def test_suspicion_stays_in_bounds_and_changes_no_verdict(text, lengths, config, prompt):
    watcher, found, size = StreamWatcher(config, prompt=prompt, suspects=True), [], 0
    for length in itertools.cycle(lengths):
        piece = text[size : size + length]
        if not piece:
            break
        found += watcher.feed("content", piece)
        size += len(piece)
        assert watcher.suspect is None or max(0, size - LONGEST_HOLD) <= watcher.suspect <= size
    assert [*found, *watcher.finish()] == scan(text, prompt=prompt, config=config)


@pytest.mark.sampled
@pytest.mark.parametrize("name", ANSWERS)
def test_what_the_client_sees_depends_little_on_the_deltas(name):
    case, dice = ANSWERS[name], random.Random(name)
    seen = [
        play(case.text, delta, case.prompt).seen for delta in (4, dice.randint(2, 9), dice.randint(10, 32))
    ]
    assert max(seen) - min(seen) <= 160


@pytest.mark.slow
def test_memory_is_bounded_while_a_copy_goes_on():
    prompt = "Write it 10000 times."
    play(LINE * 500, len(LINE), prompt)  # What the process loads once is not the stream's.
    watcher = StreamWatcher(prompt=prompt, suspects=True)
    tracemalloc.start()
    for _ in range(9000):
        assert not watcher.feed("content", LINE)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 150_000


@pytest.fixture(scope="module")
def corpus():
    return answers(SHARED / "corpus/streams.jsonl.gz")


@pytest.mark.slow
@needs_shared
def test_the_client_sees_little_of_a_real_loop(corpus):
    assert percentile(figures(corpus, 4, "loop")["all"], 50) <= 300


@pytest.mark.slow
@needs_shared
def test_real_healthy_answers_seldom_wait_long(corpus):
    assert percentile(figures(corpus, 4, "healthy")["all"], 90) <= 160
