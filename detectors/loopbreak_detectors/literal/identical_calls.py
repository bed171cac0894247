"""The same call several times in a row, whatever it returns."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.history.base import HistoryDetector
from loopbreak_detectors.literal.call_run import PLACEHOLDERS, CallRun, CallRunOptions
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule


@dataclass(frozen=True, slots=True)
class IdenticalCallsOptions(CallRunOptions):
    limit: int = option(5, "Identical calls in a row before a note. 0 turns the rule off.")


_RUN = CallRun(
    "identical_calls",
    "MSG_IDENTICAL_CALLS",
    "{tool} was called {count} times in a row with the same arguments",
    belongs=lambda step, latest: step.call.exact == latest.call.exact,
    extends=lambda call, latest: call.exact == latest.call.exact,
)
RULE = Rule(
    _RUN.id,
    "history",
    "off",
    """The same call several times in a row, whatever it returns.

It is off by default because it also fires on polling and on paging without a cursor. `tool_loop` judges
the same calls by their results.""",
    IdenticalCallsOptions,
    HistoryDetector(_RUN.review, _RUN.check),
    {_RUN.message: PLACEHOLDERS},
)
