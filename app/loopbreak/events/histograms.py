"""Histograms of a request's times. They are given as counts, which workers add up like any counter."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from loopbreak.events.finished import FinishedRequest


class Histogram(NamedTuple):
    """A histogram has a name, a meaning, and the upper bounds of its buckets in seconds."""

    name: str
    meaning: str
    bounds: tuple[float, ...]


_OF_A_MODEL = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0)
_OF_OURS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
HISTOGRAMS = (
    Histogram("time_to_first_byte_seconds", "Time until the response's body began.", _OF_A_MODEL),
    Histogram("request_duration_seconds", "Time until the response ended, retries included.", _OF_A_MODEL),
    Histogram("added_delay_seconds", "Time spent waiting for neither the client nor the model.", _OF_OURS),
)
LABELS = ("upstream", "stream", "outcome")
"""No client can add a value to these, so they are bounded however many workers there are."""
SUM = "sum"
UNITS_A_SECOND = 1_000_000
"""Counts are whole numbers, so a sum is in microseconds."""


class RequestTimes:
    """This holds a process's histograms."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, bool, str], list[list[int]]] = {}
        """For each set of labels, each histogram has a row: its buckets, the one past them, and its sum."""

    def observe(self, request: FinishedRequest) -> None:
        """Adds the times of a model request."""
        labels = (request.upstream, request.stream, request.outcome)
        if (rows := self._rows.get(labels)) is None:
            rows = self._rows[labels] = [[0] * (len(each.bounds) + 2) for each in HISTOGRAMS]
        for index, seconds in enumerate((request.first_byte, request.duration, request.delay)):
            if seconds is not None:
                rows[index][bisect_left(HISTOGRAMS[index].bounds, seconds)] += 1
                rows[index][-1] += round(seconds * UNITS_A_SECOND)

    def counts(self) -> Counter[tuple[str, ...]]:
        """Returns each count under its histogram's name, its labels, and its bucket's index or `SUM`."""
        counts: Counter[tuple[str, ...]] = Counter()
        for (upstream, stream, outcome), rows in self._rows.items():
            for histogram, (*buckets, total) in zip(HISTOGRAMS, rows, strict=True):
                key = (histogram.name, upstream, str(stream).lower(), outcome)
                counts.update({(*key, str(index)): count for index, count in enumerate(buckets) if count})
                counts.update({(*key, SUM): total} if total else {})
        return counts
