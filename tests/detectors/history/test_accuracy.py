"""The default rules on the corpora. Every run counts under its label, so a change that misses more fails."""

import pytest

from loopbreak_detectors import Config
from rig.corpus import judge, read_cases, summary
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
CONFIG = Config()


def judged(name, keep=lambda case: True):
    return [judge(case, CONFIG) for case in read_cases(SHARED / "corpus" / name) if keep(case)]


def test_every_real_loop_and_a_sample_of_healthy_runs():
    counts = summary(
        judged(
            "histories.jsonl.gz", lambda case: case["label"] == "loop" or sum(case["id"].encode()) % 8 == 0
        )
    )
    loops, healthy = counts["loop"], counts["healthy"]
    assert loops["cases"] == loops["advised_or_stopped"] == 95
    assert loops["stopped"] >= 78
    assert loops["delay_median"] <= 4
    assert healthy["cases"] >= 30
    assert healthy["stopped"] == 0
    assert healthy["advised_or_stopped"] <= 0.05 * healthy["cases"]


def test_every_reported_case():
    # A flood inside one reply is a stream rule's case.
    counts = summary(judged("reported-histories.jsonl", lambda case: case["kind"] != "duplicate_calls"))
    assert counts["loop"]["cases"] == counts["loop"]["stopped"] == 6
    assert counts["healthy"] == {"cases": 8, "stopped": 0, "advised_or_stopped": 0}


@pytest.mark.parametrize(
    ("name", "loops", "noted", "stopped", "healthy", "healthy_noted"),
    [
        ("hard-histories.jsonl", 13, 13, 11, 12, 4),
        ("novel-histories.jsonl", 9, 9, 9, 6, 0),
        pytest.param("histories.jsonl.gz", 95, 95, 78, 382, 8, marks=pytest.mark.slow),
        pytest.param("field-histories.jsonl.gz", 73, 71, 57, 306, 5, marks=pytest.mark.slow),
        pytest.param("agents-histories.jsonl.gz", 3, 3, 1, 190, 0, marks=pytest.mark.slow),
    ],
)
def test_a_whole_corpus(name, loops, noted, stopped, healthy, healthy_noted):
    counts = summary(judged(name))
    assert (counts["loop"]["cases"], counts["healthy"]["cases"]) == (loops, healthy)
    assert counts["loop"]["advised_or_stopped"] >= noted
    assert counts["loop"]["stopped"] >= stopped
    assert counts["healthy"]["advised_or_stopped"] <= healthy_noted
    assert counts["healthy"]["stopped"] == 0
