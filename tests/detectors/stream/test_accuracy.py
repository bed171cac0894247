"""Accuracy on fixed samples of real replies. A change that lowers it fails here."""

import pytest

from benchmarks.stream_accuracy import judge, read_cases, tally
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(("name", "expected"), [("reported", (11, 11, 0, 8)), ("hard", (6, 7, 0, 9))])
def test_the_invented_cases(name, expected):
    """The one that is missed is a paraphrase."""
    cases = read_cases(SHARED / f"corpus/{name}-streams.jsonl")
    result = tally(cases, {case["id"]: judge(case) for case in cases})
    assert (result["caught"], result["loops"], result["harmed"], result["healthy"]) == expected


@pytest.mark.parametrize("every", [6, pytest.param(1, marks=pytest.mark.slow)])
def test_accuracy_has_not_fallen(every):
    """All of the loops, and one healthy text in `every`."""
    corpus = read_cases(SHARED / "corpus/streams.jsonl.gz")
    cases = [case for index, case in enumerate(corpus) if case["label"] == "loop" or index % every == 0]
    result = tally(cases, {case["id"]: judge(case) for case in cases})
    assert result["caught"] >= 315
    assert result["harmed"] == 0
    assert result["median"] <= 1000
