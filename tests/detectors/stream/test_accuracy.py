"""The default rules on the corpora. Every text counts under its label, so a change that misses more fails."""

import pytest

from loopbreak_detectors import Config
from rig.corpus import judge, read_cases, summary
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
CONFIG = Config()


def counted(name, every=1):
    """Returns the counts of all of the loops, and those of one healthy text in `every`."""
    cases = enumerate(read_cases(SHARED / "corpus" / name))
    counts = summary(
        [judge(case, CONFIG) for at, case in cases if case["label"] == "loop" or at % every == 0]
    )
    return counts["loop"], counts["healthy"]


@pytest.mark.parametrize(
    ("name", "expected"), [("reported", (11, 11, 0, 8)), ("hard", (6, 7, 0, 9)), ("novel", (3, 5, 0, 3))]
)
def test_the_invented_cases(name, expected):
    """Those that are missed are a paraphrase, and two sets of records that end before their bound."""
    loops, healthy = counted(f"{name}-streams.jsonl")
    assert (loops["stopped"], loops["cases"], healthy["advised_or_stopped"], healthy["cases"]) == expected


@pytest.mark.parametrize("every", [6, pytest.param(1, marks=pytest.mark.slow)])
def test_accuracy_has_not_fallen(every):
    loops, healthy = counted("streams.jsonl.gz", every)
    assert loops["cases"] == 331
    assert loops["stopped"] >= 314
    assert healthy["advised_or_stopped"] == 0
    assert loops["delay_median"] <= 1000


@pytest.mark.slow
def test_the_field():
    loops, healthy = counted("field-streams.jsonl.gz")
    assert (loops["cases"], healthy["cases"]) == (303, 1311)
    assert loops["stopped"] >= 276
    assert healthy["advised_or_stopped"] == 0
