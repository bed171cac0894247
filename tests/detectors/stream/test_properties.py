"""What holds for any text."""

import itertools
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak_detectors import Config
from loopbreak_detectors.options import bounds
from loopbreak_detectors.stream.algorithms.periodic import tail_period
from loopbreak_detectors.stream.base import DetectorSpec
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.registry import RULES
from loopbreak_detectors.stream.tape import Tape, TapeReader
from loopbreak_detectors.stream.watcher import StreamWatcher, scan
from tests.detectors.stream.cases import HEALTHY, LOOPS, Case, prose
from tests.detectors.stream.test_peers import DSH, PI

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
channels = st.sampled_from(["reasoning", "content", "tool_arguments"])
configs = st.sampled_from([Config(), Config(sensitivity="eager"), Config(sensitivity="safe"), PI, DSH])
sizes = st.lists(st.integers(1, 9) | st.integers(1, 5000), min_size=1, max_size=8)
awkward = st.text('ab 01\n\n\\"u`.。|,一\ud83d\u200b', min_size=1, max_size=40)
EXACT = {"thinking_loop", "output_loop", "argument_loop"}


def in_pieces(text, channel, lengths, config=None, prompt=""):
    watcher, found, at = StreamWatcher(config, prompt=prompt), [], 0
    sizes = itertools.cycle(lengths)
    while at < len(text):
        length = next(sizes)
        found += watcher.feed(channel, text[at : at + length])
        at += length
    return [*found, *watcher.finish()]


@pytest.mark.sampled
@pytest.mark.parametrize("name", LOOPS)
def test_every_kind_of_loop_has_one_verdict_in_small_deltas(name):
    case = LOOPS[name]
    whole = scan(case.text, case.channel, prompt=case.prompt)
    assert in_pieces(case.text, case.channel, [1, 4, 7, 3], prompt=case.prompt) == whole


@quick
@given(
    st.lists(st.sampled_from([*LOOPS.values(), *HEALTHY.values()]), min_size=1, max_size=3),
    channels,
    sizes,
    configs,
)
def test_any_split_gives_the_same_detections(cases, channel, lengths, config):
    text = "".join(case.text[:9000] for case in cases)
    assert in_pieces(text, channel, lengths, config) == scan(text, channel, config=config)


@settings(quick, max_examples=150)
@given(st.lists(st.tuples(awkward, st.integers(1, 300)), max_size=5), channels, sizes, configs, awkward)
def test_awkward_text_gives_the_same_sound_detections_in_any_split(runs, channel, lengths, config, prompt):
    text = "".join(unit * count for unit, count in runs)
    found = scan(text, channel, prompt=prompt, config=config)
    assert in_pieces(text, channel, lengths, config, prompt) == found
    for detection in found:
        assert 0 <= detection.span.start <= detection.span.keep <= detection.span.end <= len(text)
        json.dumps([detection.details, detection.unit], ensure_ascii=False).encode()


@pytest.mark.parametrize("config", [Config(), Config(sensitivity="eager"), PI, DSH])
def test_no_rule_finds_a_loop_in_less_than_its_shortest_text(config):
    """The watcher relies on this to spare short texts their last look."""
    context = PromptContext((), True, config.vocabulary)
    wide = [Case(unit * 3000) for unit in ("İİİ İ.\n", "𠀀𠀁𠀂𠀃𠀄𠀅𠀆\n", "再试一次。", " ")]
    for case, rule in itertools.product([*LOOPS.values(), *wide], RULES):
        spec, options = rule.detector, config.options(rule.id)
        if not (isinstance(spec, DetectorSpec) and spec.on(options, case.channel)):
            continue
        detector = spec.make(options, context)
        text = case.text[len(case.text) // 3 :][: max(detector.shortest - 1, 0)]
        tape = Tape(case.channel, detector.reach)
        tape.append(text)
        for end in [*range(detector.stride, len(text), detector.stride), len(text)]:
            tape.end = end
            assert detector.look(tape) is None, rule.id


@quick
@given(
    st.integers(0, 10**6), st.integers(0, 20_000), channels, st.sampled_from(["eager", "balanced", "safe"])
)
def test_text_with_no_repetition_never_fires(seed, length, channel, level):
    assert scan(prose(length, seed), channel, config=Config(sensitivity=level)) == []


@quick
@given(st.integers(0, 3000), st.text(min_size=1, max_size=300), channels)
def test_any_long_enough_cycle_fires(lead, unit, channel):
    found = scan(prose(lead) + unit * (9000 // len(unit)), channel)
    (cycle,) = (detection for detection in found if detection.rule in EXACT)
    assert cycle.span.start <= lead


@settings(quick, max_examples=25)
@given(st.integers(0, 500), st.integers(300, 16_384), st.sampled_from([0, 0x400, 0x4E00, 0x1F400]))
def test_a_long_cycle_in_any_script_is_found_with_its_period(lead, period, script):
    unit = prose(period - 1, 1).translate({code: code + script for code in range(97, 123)}) + "§"
    text = prose(lead) + unit * 9
    (cycle,) = (detection for detection in scan(text, "reasoning") if detection.rule == "thinking_loop")
    assert (cycle.span.start, cycle.span.keep) == (lead, lead + period)
    assert cycle.span.end <= lead + 4 * period + 512


@settings(quick, max_examples=400)
@given(
    st.lists(st.tuples(st.text("ab", min_size=1, max_size=6), st.integers(1, 9)), max_size=4),
    st.integers(1, 4),
    st.integers(2, 60),
)
def test_tail_period_agrees_with_trying_every_period(runs, copies, least):
    text = "".join(unit * count for unit, count in runs) * copies

    def span(period):
        return max(least, 2 * period)

    fitting = (p for p in range(1, 81) if span(p) <= len(text))
    expected = next((p for p in fitting if text[-span(p) : -p] == text[p - span(p) :]), 0)
    assert tail_period(text, 0, len(text), 80, span) == expected


@quick
@given(st.text(st.sampled_from('a\\"\nun/é好'), max_size=60), st.integers(1, 9))
def test_arguments_are_unescaped_wherever_a_look_falls(text, stride):
    raw = json.dumps(text)
    tape, reader, pieces = Tape("tool_arguments", 100), TapeReader(), []
    tape.append(raw)
    for tape.end in [*range(stride, len(raw), stride), len(raw)]:
        pieces.append(reader.read(tape))
    assert "".join(pieces) == f'"{text}"'


@pytest.mark.slow
@pytest.mark.parametrize("config", [Config(), Config({"reasoning_budget": {"max_chars": 10**9}})])
def test_what_a_watcher_holds_stops_growing(config):
    text, watcher, peaks = prose(300_000), StreamWatcher(config), []
    tracemalloc.start()
    for third in range(0, len(text), 100_000):
        tracemalloc.reset_peak()
        for at in range(third, third + 100_000, 500):
            assert not watcher.feed("reasoning", text[at : at + 500])
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[2] < peaks[1] + 40_000


def any_options(rule):
    """Legal values of a rule's options, mostly at their lower bounds."""

    def values(name, field):
        if isinstance(field.default, bool):
            return st.booleans()
        least, most = bounds(field)
        lowest = 2 if name in ("copies", "threshold") else 1
        return st.sampled_from([min(max(value, least, lowest), most or 5000) for value in (1, 17, 40, 700)])

    return st.fixed_dictionaries({}, optional={name: values(name, f) for name, f in rule.fields.items()})


@settings(quick, max_examples=12)
@given(
    st.fixed_dictionaries({rule.id: any_options(rule) for rule in RULES}),
    st.sampled_from([*LOOPS.values()]),
    sizes,
)
def test_any_settings_give_one_verdict_in_any_split(rules, case, lengths):
    config, text = Config(rules), case.text[:1500]
    assert in_pieces(text, case.channel, lengths, config) == scan(text, case.channel, config=config)
