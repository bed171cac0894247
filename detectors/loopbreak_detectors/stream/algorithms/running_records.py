"""Tells records whose numbers only run on or drift from records whose numbers are news."""

from __future__ import annotations

import operator
import re
import statistics
from collections import Counter

from loopbreak_detectors.steps.text import DIGITS
from loopbreak_detectors.stream.algorithms.periodic import tail_period

_FIGURE = re.compile(r"\d+(?:[:./T-]\d+)*")
"""A date, a time and a decimal are each one figure."""
_DRIFT = 0.1
"""A figure drifts if its usual step is at most this share of it."""
_EDGE = 4
_LONGEST_FIGURE = 18


def only_run_on(text: str) -> bool:
    """Takes copies of a passage that differ in their figures, and tells whether none of those is news."""
    shape = "".join(_FIGURE.sub("0", text).split())[:-_EDGE]
    period = tail_period(
        shape, 0, len(shape), len(shape) // 3, lambda period: max(len(shape) // 2, 2 * period)
    )
    columns = shape.count("0", -period) if period else 0
    figures = [_value(figure) for figure in _FIGURE.findall(text)[1:-1]]
    kinds = {_kind(figures[column::columns]) for column in range(columns)}
    # Counters that all wrap round, such as rows and seats, make new combinations.
    return "news" not in kinds and ("runs" in kinds or ("drifts" in kinds and "wraps" not in kinds))


def _kind(column: list[float]) -> str:
    steps = list(map(operator.sub, column[1:], column))
    if not any(steps):
        return "still" if steps else "news"
    if Counter(steps).most_common(1)[0][1] > 0.75 * len(steps):
        return "runs" if len(set(column)) == len(column) else "wraps"
    small = statistics.median(map(abs, steps)) <= _DRIFT * statistics.median(column)
    return "drifts" if small else "news"


def _value(figure: str) -> float:
    whole, point, fraction = figure[-_LONGEST_FIGURE:].partition(".")
    if point and whole.isdecimal() and fraction.isdecimal():
        return float(f"{whole}.{fraction}")
    return float("".join(DIGITS.findall(figure))[-_LONGEST_FIGURE:])
