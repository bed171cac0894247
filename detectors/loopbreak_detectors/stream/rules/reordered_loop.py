"""reordered_loop: one sentence, over and over, in other word orders."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.reordering import Reordering, ReorderingOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="reordered_loop",
    kind="stream",
    action="block",
    doc="""The reply says one sentence again and again, in other word orders.

Fires on a long stretch of sentences that draw on the same few words, and in which those words change places,
as when a translation keeps offering variants. It watches reasoning, answers and tool-call arguments.

Lists of combinations or permutations pass, and so does the number of variants that the prompt asks for.""",
    options=ReorderingOptions,
    detector=DetectorSpec(ALL_CHANNELS, Reordering, lambda options, _: options.min_span),
    messages={"MSG_REORDERED_LOOP": ("count", "length")},
)
