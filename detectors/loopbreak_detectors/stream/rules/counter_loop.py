"""counter_loop: a cycle in which only a counter moves."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.counters import Counters, CountersOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="counter_loop",
    kind="stream",
    action="block",
    doc="""The reply repeats a passage in which only a counter changes.

Fires when the text is an exact cycle once its numbers are masked, and each number either stays the same or
moves by a fixed step. It watches reasoning, answers and tool-call arguments.

Rows of real data pass, since their numbers do more than count. Code, dumps and cases that work out
a value from the counter must run several times longer, and a count in the prompt is allowed in full.
[Records](behaviour.md#data) under running ids, and text whose numbers only drift, end after 64,000
characters.""",
    options=CountersOptions,
    detector=DetectorSpec(ALL_CHANNELS, Counters, lambda options, _: options.min_span),
    messages={"MSG_COUNTER_LOOP": ("count", "period", "length")},
)
