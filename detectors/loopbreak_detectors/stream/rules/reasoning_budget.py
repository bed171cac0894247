"""reasoning_budget: a cap on how much, or for how long, the model reasons."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.base import DetectorSpec, TapeDetector, TapeFinding
from loopbreak_detectors.stream.prompt_context import PromptContext
from loopbreak_detectors.stream.tape import Tape


@dataclass(frozen=True, slots=True)
class ReasoningBudgetOptions:
    max_chars: int = option(0, "Characters of reasoning in one reply. 0 is no limit.")
    max_seconds: float = option(0.0, "Seconds from the request to the end of the reasoning. 0 is no limit.")


class Length(TapeDetector):
    def __init__(self, options: ReasoningBudgetOptions, context: PromptContext) -> None:
        self._limit = options.max_chars
        self.stride = options.max_chars + 1

    def look(self, tape: Tape) -> TapeFinding | None:
        return _over(self._limit, "characters", tape.end) if tape.end > self._limit else None


def overtime(options: ReasoningBudgetOptions, seconds: float, length: int) -> TapeFinding | None:
    """For reasoning that is still going this long after the request."""
    if not 0 < options.max_seconds < seconds:
        return None
    return _over(max(1, round(options.max_seconds)), "seconds", length)


def _over(limit: int, measure: str, length: int) -> TapeFinding:
    # Nothing repeated, so all of the reasoning is kept.
    did = f"passed its budget of {limit:,} {measure}"
    return TapeFinding(measure, did, "", length, length, {"limit": limit, "length": length})


RULE = Rule(
    id="reasoning_budget",
    kind="stream",
    action="block",
    doc="""The reasoning passes a limit on its length or time. Off until a limit is set.

Fires when one reply's reasoning is longer than `max_chars`, or is still going `max_seconds` after the
request was sent. The time includes the wait for the first token.

It does not look for repetition, so it also cuts long reasoning that is getting somewhere. The model
is then asked for its answer, as for `unfinished_reasoning` and with that rule's `allowance`.""",
    options=ReasoningBudgetOptions,
    detector=DetectorSpec(("reasoning",), Length, lambda options, _: options.max_chars),
    messages={"MSG_REASONING_BUDGET": ("limit", "length")},
)
