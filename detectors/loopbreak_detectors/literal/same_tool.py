"""One tool many times in a row, whatever its arguments and results."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.history.base import HistoryDetector
from loopbreak_detectors.literal.call_run import PLACEHOLDERS, CallRun, CallRunOptions
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule


@dataclass(frozen=True, slots=True)
class SameToolOptions(CallRunOptions):
    limit: int = option(10, "Calls in a row to one tool before a note. 0 turns the rule off.")


_RUN = CallRun(
    "same_tool",
    "MSG_SAME_TOOL",
    "{tool} was called {count} times in a row",
    belongs=lambda step, latest: step.call.name == latest.call.name,
    extends=lambda call, latest: call.name == latest.call.name,
)
RULE = Rule(
    _RUN.id,
    "history",
    "off",
    """One tool many times in a row, whatever its arguments and results.

It is off by default because it fires on most healthy runs of an agent that works through a shell.""",
    SameToolOptions,
    HistoryDetector(_RUN.review, _RUN.check),
    {_RUN.message: PLACEHOLDERS},
)
