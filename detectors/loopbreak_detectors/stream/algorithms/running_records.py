"""Tells records whose numbers only run on or drift from records whose numbers are news."""

from __future__ import annotations

import operator
import re
import statistics
from collections import Counter

from loopbreak_detectors.transcript.text import DIGITS

FIGURE = re.compile(r"\d+(?:[:./T-]\d+)*")
"""A date, a time and a decimal are each one figure."""
_DRIFT = 0.1
_LONGEST_FIGURE = 18


def only_run_on(text: str, columns: int) -> bool:
    """Takes copies of a passage that has this many figures, and tells whether none of them is news."""
    figures = [_value(figure) for figure in FIGURE.findall(text)[1:-1]]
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
