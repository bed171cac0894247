"""near_copy_loop: text made almost wholly of pieces of itself."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.near_copies import NearCopies, NearCopiesOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="near_copy_loop",
    kind="stream",
    action="block",
    doc="""The reply keeps repeating itself with small changes.

Fires on a long stretch that holds next to nothing new and repeats within itself. Case, spacing and list
numbers are ignored, and the pieces may come in any order. It watches reasoning, answers and tool-call
arguments.

A draft or list that is quoted again passes, however often, as long as new text comes between the quotes.
So do a few siblings that differ in a name.""",
    options=NearCopiesOptions,
    detector=DetectorSpec(ALL_CHANNELS, NearCopies, lambda options, _: options.min_repeated),
    messages={"MSG_NEAR_COPY_LOOP": ("count", "length")},
)
