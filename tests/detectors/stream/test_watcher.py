"""The watcher's contract: settings, spans, calls, budgets and notes."""

import json
import re
import tomllib
from importlib import resources

import pytest

from loopbreak_detectors import Config, ConfigError, Message, Span
from loopbreak_detectors.stream.registry import RULES
from loopbreak_detectors.stream.watcher import StreamWatcher, scan
from tests.detectors.stream.cases import LOOPS, OPENING, PARAGRAPH, prose

THRESHOLDS = {"phrase": "min_repeated", "near": "min_repeated", "semantic": "threshold", "drift": "copies"}
A_CASE = {case.rule: case for case in LOOPS.values()}


def calls(batch, count, **watcher):
    watching = StreamWatcher(**watcher)
    made = enumerate(batch * count, 1)
    return [(number, found) for number, call in made for found in watching.call(*call)]


def test_a_detection_names_its_evidence():
    lead = OPENING.strip() + "§"
    detection = scan(lead + PARAGRAPH * 5, "reasoning")[0]
    assert (detection.rule, detection.level, detection.message) == (
        "thinking_loop",
        "block",
        "MSG_THINKING_LOOP",
    )
    assert detection.summary == f"the reasoning repeated a {len(PARAGRAPH)}-character passage 2 times"
    assert detection.span == Span("reasoning", len(lead), len(lead + PARAGRAPH), 832)
    assert detection.unit == PARAGRAPH[:200]
    assert (detection.details["stream"], detection.details["kind"]) == ("thinking", "character")


@pytest.mark.parametrize("name", [name for name, case in LOOPS.items() if case.text.startswith(OPENING)])
def test_what_is_kept_holds_the_healthy_start_and_little_of_the_loop(name):
    case = LOOPS[name]
    span = scan(case.text, case.channel)[0].span
    assert len(OPENING) - 64 <= span.keep <= 0.65 * span.end


@pytest.mark.parametrize("rule", A_CASE)
def test_a_rule_is_turned_off_by_its_action_or_a_threshold_of_0(rule):
    case = A_CASE[rule]
    threshold = next((key for word, key in THRESHOLDS.items() if word in rule), "min_span")
    others = [found for found in scan(case.text, case.channel) if found.rule != rule]
    for settings in ({"action": "off"}, {threshold: 0}):
        assert scan(case.text, case.channel, config=Config({rule: settings})) == others


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        ("output_loop", "copies"),
        ("semantic_loop", "threshold"),
        ("chunk_loop", "copies"),
        ("repeated_calls", "copies"),
    ],
)
def test_one_copy_is_refused(rule, key):
    with pytest.raises(ConfigError, match=f"{rule}: {key} must be at least 2"):
        Config({rule: {key: 1}})


def test_each_rule_fires_once_a_channel_and_the_others_go_on():
    text = OPENING + "again and again. " * 300 + prose(3000) + " " * 3000 + "again and again. " * 300
    watcher = StreamWatcher()
    for channel, cycle in (("reasoning", "thinking_loop"), ("content", "output_loop")):
        rules = [detection.rule for detection in watcher.feed(channel, text)]
        assert (rules[0], rules[-1]) == (cycle, "whitespace_loop")
        assert len(rules) == len(set(rules))
    assert not watcher.finish()


def test_interleaved_calls_are_watched_apart():
    watcher, healthy, found = StreamWatcher(), prose(4000), []
    for at in range(0, 4000, 8):
        found += watcher.feed("tool_arguments", healthy[at : at + 8], 0)
        found += watcher.feed("tool_arguments", "go on.. ", 1)
        found += watcher.feed("tool_arguments", "go on.. ", 2)
    assert found == scan("go on.. " * 500, "tool_arguments")


def test_many_calls_do_not_disturb_the_answer():
    watcher = StreamWatcher()
    assert not watcher.feed("content", "and so on " * 50)
    for part in range(200):
        assert not watcher.feed("tool_arguments", '{"path": "a.txt"}', part)
    assert watcher.feed("content", "and so on " * 50)[0].span.start == 0


def test_json_mode_cuts_whitespace_sooner():
    text = '{"a": 1' + " \n" * 200
    assert not StreamWatcher().feed("content", text)
    assert StreamWatcher(json_mode=True).feed("content", text)[0].span == Span("content", 7, 8, 384)


@pytest.mark.parametrize(
    ("opening", "end"), [("```\n", 960), ("~~~py\n", 960), ("```\na\n```\n", 704), ("Use ``` here.\n", 704)]
)
def test_only_an_open_fence_raises_the_evidence(opening, end):
    assert scan(opening + "and so on " * 200)[0].span.end == end


def test_a_fence_is_remembered_after_it_is_out_of_reach():
    text = "```\n" + prose(100_000) + "§"
    watcher = StreamWatcher()
    for at in range(0, len(text), 1000):
        watcher.feed("content", text[at : at + 1000])
    assert not watcher.feed("content", "and so on " * 240)
    assert watcher.feed("content", "and so on " * 50)


def test_a_request_at_either_end_of_a_long_prompt_counts():
    ask, material = "Say 'and so on' 300 times.", prose(200_000)
    assert not scan("and so on " * 300, prompt=f"{ask}\n{material}")
    assert not scan("and so on " * 300, prompt=f"{material}\n{ask}")


def test_one_call_over_and_over():
    ((number, found),) = calls([("read", '{"a": 1, "b": 2}'), ("read", '{"b":2,"a":1}')], 20)
    assert (number, found.summary) == (10, "one reply made the same read call 10 times")
    assert (found.rule, found.span, found.tool) == ("repeated_calls", None, "read")


def test_a_batch_over_and_over():
    ((number, found),) = calls([("read", "not JSON"), ("grep", "{}"), ("read", "[" * 5000)], 9)
    assert (number, found.summary) == (12, "one reply made the same batch of 3 calls 4 times")


def test_calls_that_pass():
    press = [("press", '{"key": "down"}')]
    assert not calls([("read", json.dumps({"page": page})) for page in range(300)], 1)
    assert not calls(press, 9)
    assert not calls(press, 30, prompt="Press down 30 times")
    assert calls(press, 31, prompt="Press down 30 times")
    assert not calls(
        press, 30, config=Config(tools={"press": {"rules": {"repeated_calls": {"action": "off"}}}})
    )
    assert not calls(press, 30, config=Config({"repeated_calls": {"copies": 0}}))


def test_budgets_are_off_by_default():
    watcher = StreamWatcher()
    assert not watcher.feed("reasoning", prose(50_000))
    assert not watcher.elapsed(86_400)


def test_length_budget():
    config = Config({"reasoning_budget": {"max_chars": 5000}})
    assert not scan(prose(5000), "reasoning", config=config)
    assert not scan(prose(9000), "content", config=config)
    (found,) = scan(prose(20_000), "reasoning", config=config)
    assert found.summary == "the reasoning passed its budget of 5,000 characters"
    assert found.span.keep == found.span.end == 5001


def test_time_budget_ends_with_the_reasoning():
    config = Config({"reasoning_budget": {"max_seconds": 560}})
    thinking, answering = StreamWatcher(config), StreamWatcher(config)
    for watcher in (thinking, answering):
        watcher.feed("reasoning", "Let me see.")
        assert not watcher.elapsed(560)
    answering.feed("content", "Yes")
    assert not answering.elapsed(561)
    assert thinking.elapsed(561)[0].summary == "the reasoning passed its budget of 560 seconds"
    assert not thinking.elapsed(562)


def test_every_note_can_be_filled_from_its_detection():
    notes = tomllib.loads((resources.files("loopbreak.settings") / "messages/stream.toml").read_text())
    config = Config({"chunk_loop": {"copies": 60}, "reasoning_budget": {"max_chars": 900}})
    cases = [*A_CASE.values(), LOOPS["one character"]]
    found = [each for case in cases for each in scan(case.text, case.channel, config=config)]
    found += StreamWatcher().truncated(Message("assistant", reasoning="Hm. " * 500), 4000)
    found += StreamWatcher().abandoned(Message("assistant", "no " * 31))
    by_rule = {each.rule: each for each in [*found, calls([("a", "{}")], 10)[0][1]]}
    assert set(notes) == {name for rule in RULES for name in rule.messages}
    for rule in RULES:
        detection = by_rule[rule.id]
        note = notes[detection.message]
        assert note.startswith("[loopbreak] ")
        assert re.search("go on with the task|give your best answer", note.lower())
        assert (
            set(re.findall(r"{(\w+)}", note))
            <= set(rule.messages[detection.message])
            <= set(detection.values)
        )
