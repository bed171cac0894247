"""Call after call fails, whatever the errors are."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.history.base import HistoryDetector
from loopbreak_detectors.literal.call_run import PLACEHOLDERS, CallRun, CallRunOptions
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule


@dataclass(frozen=True, slots=True)
class FailingCallsOptions(CallRunOptions):
    limit: int = option(8, "Failed calls in a row before a note. 0 turns the rule off.")


_RUN = CallRun(
    "failing_calls",
    "MSG_FAILING_CALLS",
    "{count} calls in a row failed, the last to {tool}",
    belongs=lambda step, latest: step.failed,
    extends=lambda call, latest: call.name == latest.call.name,
    halves_itself=False,
)
RULE = Rule(
    _RUN.id,
    "history",
    "off",
    """Call after call fails, whatever the errors are.

Only failures before the run halve its limit. It is off by default because errors that change are often
progress. `no_progress` and `error_loop` judge errors that stay the same.""",
    FailingCallsOptions,
    HistoryDetector(_RUN.review, _RUN.check),
    {_RUN.message: PLACEHOLDERS},
)
