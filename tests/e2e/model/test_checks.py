"""The checks that judge answers in benchmarks/recovery. These need no model."""

import hashlib

import pytest

from rig.model.checks import ends_in_a_loop, passes

VARIED = " ".join(hashlib.sha256(bytes([n])).hexdigest()[:12] for n in range(150))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", '{"name": "zoo"}'),
        ("json", 'Here it is:\n```json\n[{"id": 1}]\n```\nEnjoy.'),
        ("python", "```python\ndef double(n):\n    return 2 * n\n```"),
        ("xml", '```xml\n<?xml version="1.0"?>\n<zoo><cat/></zoo>\n```'),
    ],
)
def test_a_whole_answer_passes(kind, text):
    assert passes(kind, text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", '```json\n{"a": [1, 1,```json\n{"a": [1]}\n```'),
        ("json", '```json\n{"a": 1}'),
        ("json", "{}"),
        ("json", "7"),
        ("python", "def double(n):\n    return (2 *"),
        ("python", 'def double(n):\n    """Doubles it."""\n    pass'),
        ("python", "Sorry"),
        ("python", "def double(n):\n    break"),
        ("xml", "<zoo><cat></zoo>"),
        ("xml", "<zoo/>"),
    ],
)
def test_a_spliced_unclosed_or_empty_answer_fails(kind, text):
    assert not passes(kind, text)


@pytest.mark.parametrize(
    ("text", "result", "right"),
    [
        ("So 40 * 30 = 1,200.", 1200, True),
        ("That leaves 9-2", 2, True),
        ("It is -2.", 2, False),
        ("It is 12, or else 13.", 12, False),
        ("It is 12.5", 12, False),
        ("I cannot say.", 0, False),
    ],
)
def test_arithmetic_is_judged_by_the_last_number(text, result, right):
    assert passes("arithmetic", text, result) is right


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        (VARIED + "<item>cat</item>\n" * 60, True),
        ("".join(f'{{"id": {n}}},\n' for n in range(200)), True),
        ("<item>cat</item>\n" * 60 + VARIED, False),
        ("no " * 10, False),
    ],
    ids=["exact", "counting", "recovered", "short"],
)
def test_a_loop_counts_only_at_the_end(text, loops):
    assert ends_in_a_loop(text) is loops
