"""Finds the period with which a string ends."""

from __future__ import annotations

from collections.abc import Callable

_ANCHOR = 24


def matched(text: str, low: int, end: int, lag: int, most: int) -> int:
    """How many characters before `end`, up to `most`, equal those `lag` earlier."""
    most = min(most, end - lag - low)
    done, step, growing = 0, 32, True
    while step and done < most:
        step = min(step, most - done)
        stop = end - done
        if text.startswith(text[stop - step : stop], stop - step - lag):
            done += step
            step = step * 2 if growing else step
        else:
            step, growing = step // 2, False
    return done


def tail_period(text: str, low: int, end: int, longest: int, span: Callable[[int], int]) -> int:
    """The least period `p` of the last `span(p)` characters of `text[low:end]`, or 0 if there is none.

    `span(p)` must be at least `2 * p`. Each round finds the nearest earlier copy of the text's end.
    A longer period must match further back than one that failed, so the copy sought grows quickly.
    """
    anchor = min(_ANCHOR, span(1) // 2)
    period = 0
    while end - anchor > low:
        at = text.rfind(text[end - anchor : end], max(low, end - anchor - longest), end - period - 1)
        if at < 0:
            break
        period = end - anchor - at
        needed = span(period) - period
        found = matched(text, low, end, period, needed)
        if found == needed:
            return period
        anchor = max(found + 1, period)
    return 0
