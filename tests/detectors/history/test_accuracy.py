"""The default rules on fixed samples of the corpora."""

import json
import statistics

import pytest

from benchmarks.history_accuracy import is_due_a_stop, judge, read_lines
from loopbreak_detectors import Config
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
CORPUS = SHARED / "corpus"


def test_a_fixed_sample_of_real_runs():
    config, rows = Config(), {"loop": [], "healthy": [], "recovered": []}
    for case in read_lines(CORPUS / "histories.jsonl.gz"):
        if case["label"] == "loop" or sum(case["id"].encode()) % 8 == 0:
            rows[case["label"]].append(judge(case, config) | {"due": is_due_a_stop(case)})
    loops, healthy = rows["loop"], rows["healthy"]
    assert min(len(loops), len(healthy)) >= 30
    assert sum(row["stopped"] or "advised_at" in row for row in loops) >= 0.95 * len(loops)
    due = [row["stopped"] for row in loops if row["due"]]
    assert sum(due) >= 0.85 * len(due) >= 50
    assert statistics.median(row["delay"] for row in loops if row["stopped"]) <= 4
    assert [row for row in healthy if row["stopped"]] == []
    assert sum("advised_at" in row for row in healthy) <= 0.05 * len(healthy)


def test_every_reported_case():
    outcomes = {}
    for case in read_lines(CORPUS / "reported-histories.jsonl"):
        if case["kind"] != "duplicate_calls":  # A flood inside one reply is a stream rule's case.
            row = judge(case, Config())
            outcomes[case["id"]] = row["stopped"] if case["label"] == "loop" else len(row) == 2
    assert len(outcomes) >= 14
    assert all(outcomes.values()), json.dumps(outcomes)


def test_the_hard_cases():
    rows = [(case["label"], judge(case, Config())) for case in read_lines(CORPUS / "hard-histories.jsonl")]
    assert all(row["stopped"] or "advised_at" in row for label, row in rows if label == "loop")
    assert [row for label, row in rows if label == "healthy" and row["stopped"]] == [] != rows


@pytest.mark.slow
def test_the_field():
    rows = {"loop": [], "healthy": [], "recovered": []}
    for case in read_lines(CORPUS / "field-histories.jsonl.gz"):
        rows[case["label"]].append(judge(case, Config()))
    assert sum(row["stopped"] for row in rows["loop"]) >= 0.7 * len(rows["loop"]) > 0
    assert not any(row["stopped"] for row in rows["healthy"])
