"""drift_loop: one frame of words, over and over, round a word that changes."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.drift import Drift, DriftOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="drift_loop",
    kind="stream",
    action="block",
    doc="""The reply repeats one frame of words while a word or two in it drifts.

Fires when a sentence or a few lines recur many times in a row, and each copy differs from the rest in no more
than about two words. It watches reasoning, answers and tool-call arguments.

A real list can look the same, so the rule is patient. Lists of paths, records and code must run several
times longer, a count in the prompt is allowed in full, and copies that differ in their numbers pass.""",
    options=DriftOptions,
    detector=DetectorSpec(ALL_CHANNELS, Drift, lambda options, _: options.copies),
    messages={"MSG_DRIFT_LOOP": ("count", "period", "length")},
)
