"""With their numbers as settings, the rules behave as pi-loop-police and dsh-loop-guard do."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak_detectors import Config
from loopbreak_detectors.stream.registry import RULES
from loopbreak_detectors.stream.watcher import scan
from tests.detectors.stream.cases import PHRASES, fill, prose


def only(**rules):
    return Config({rule.id: rules.get(rule.id, {"action": "off"}) for rule in RULES})


_CYCLE = {"max_period": 4000, "stride": 50, "copies": 2, "min_span": 1, "context": False}
_PARAGRAPHS = {"threshold": 3, "fingerprint_length": 60, "stride": 50, "min_span": 0, "context": False}
PI = only(
    thinking_loop=_CYCLE | {"min_period": 80},
    output_loop=_CYCLE | {"min_period": 100},
    semantic_loop=_PARAGRAPHS,
    output_semantic_loop=_PARAGRAPHS,
)
_SHORT = {"max_period": 512, "copies": 2, "min_run": 2048, "stride": 32, "context": False}
_LINES = {"min_repeated": 2048, "coverage": 0.6, "concentration": 4, "stride": 32, "memory": 4096}
_LINES |= {"sentences": False, "restart": False, "context": False}
DSH = only(
    chunk_loop={"copies": 60},
    output_loop=_SHORT | {"min_span": 256},
    thinking_loop=_SHORT | {"min_span": 512},
    output_phrase_loop=_LINES | {"arguments": False},
    thinking_phrase_loop=_LINES,
)


def rules(text, config, channel="content"):
    return [detection.rule for detection in scan(text, channel, config=config)]


def line(length, seed=0):
    return prose(length - 1, seed).replace("\n", "_") + "§"


@pytest.mark.parametrize(
    ("text", "channel", "expected"),
    [
        (line(80) * 2, "reasoning", ["thinking_loop"]),
        (line(79) * 2, "reasoning", []),
        (line(100) * 2, "content", ["output_loop"]),
        (line(99) * 2, "content", []),
        (line(4000) * 2, "content", ["output_loop"]),
        (line(4001) * 3, "content", []),
        ("-" * 160, "reasoning", ["thinking_loop"]),
        ("-" * 159, "reasoning", []),
        ("```\n" + "0 " * 100, "content", ["output_loop"]),
        ("0 " * 1000, "tool_arguments", []),
    ],
    ids=range(10),
)
def test_pi_windows(text, channel, expected):
    assert rules(text, PI, channel) == expected


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=70), st.integers(1, 12)), max_size=4))
def test_pi_cuts_at_the_first_stride_that_ends_in_two_equal_blocks(runs):
    text = "".join(unit * count for unit, count in runs)

    def doubled(end):
        return any(text[end - 2 * w : end - w] == text[end - w : end] for w in range(80, end // 2 + 1))

    expected = [end for end in [*range(50, len(text), 50), len(text)] if doubled(end)]
    assert [detection.span.end for detection in scan(text, "reasoning", config=PI)] == expected[:1]


def paragraphs(opening, count=3, separator="\n\n", between=150):
    return separator.join(f"{opening}{i}{line(30, i)}{separator}{line(between, 9 + i)}" for i in range(count))


@pytest.mark.parametrize(
    ("text", "fires"),
    [
        (paragraphs(line(60)), True),
        (paragraphs(line(60), between=30_000), True),
        (paragraphs(line(60), separator="\n\n\n"), True),
        (paragraphs(line(60), count=2), False),
        (paragraphs(line(59)), False),
        (paragraphs(line(60), separator="\n \n"), False),
        ("```\n\n" + paragraphs(line(60)), False),
        ("```\ncode\n```\n\n" + paragraphs(line(60)), True),
        ("".join(f"{line(40)}\n\n{line(99, i + 1)}\n\n" for i in range(3)), True),
        ("".join(f"  {line(39)}  \n\n{line(99, i + 1)}\n\n" for i in range(3)), False),
    ],
    ids=range(10),
)
def test_pi_fingerprints(text, fires):
    assert rules(text, PI) == ["output_semantic_loop"] * fires
    assert rules(text, PI, "reasoning") == ["semantic_loop"] * fires


def test_pi_tests_the_open_paragraph_and_keeps_the_text_before_it():
    before = paragraphs(line(60), count=2) + "\n\n"
    (detection,) = scan(before + line(60) + line(500, 5), config=PI)
    assert detection.span.keep == len(before)
    assert detection.span.end < len(before) + 110
    assert detection.details == {"stream": "output", "kind": "semantic", "count": 3}


@pytest.mark.parametrize(
    ("text", "channel", "expected"),
    [
        (line(32) * 8, "content", ["output_loop"]),
        ((line(32) * 8)[:-1], "content", []),
        (line(32) * 16, "reasoning", ["thinking_loop"]),
        ((line(32) * 16)[:-1], "reasoning", []),
        (line(512) * 2, "content", ["output_loop"]),
        (line(513) * 9, "content", []),
        ("=" * 2000, "reasoning", []),
        ("!" * 2048, "reasoning", ["thinking_loop"]),
        ("ok " * 60, "content", ["chunk_loop"]),
        ("ok " * 59, "content", []),
        ("ok " * 60, "reasoning", []),
        ("-" * 200, "content", []),
    ],
    ids=range(12),
)
def test_dsh_cycles_and_chunks(text, channel, expected):
    assert rules(text, DSH, channel) == expected


def shuffled(distinct, copies, length):
    lines = [line(length, seed) + "\n" for seed in range(distinct)] * copies
    random.Random(3).shuffle(lines)
    return "".join(lines)


def unique(count):
    return "".join(line(64, 100 + seed) + "\n" for seed in range(count))


@pytest.mark.parametrize(
    ("text", "fires"),
    [
        (shuffled(8, 4, 64), True),
        (shuffled(8, 4, 63), False),
        (shuffled(30, 3, 64), False),
        (line(1360, 99) + "\n" + shuffled(7, 5, 60), True),
        (line(1401, 99) + "\n" + shuffled(7, 5, 60), False),
        (unique(40) + shuffled(8, 10, 64), False),
        (fill(lambda _, dice: dice.choice(PHRASES["english"]) + " "), False),
    ],
    ids=["at 2048", "short", "low concentration", "at coverage", "low coverage", "long start", "no newlines"],
)
def test_dsh_line_pool(text, fires):
    assert rules(text, DSH) == ["output_phrase_loop"] * fires
    assert rules(text, DSH, "reasoning") == ["thinking_phrase_loop"] * fires
