"""run_on_loop: word salad, or one name that grows without end."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.run_on import RunOn, RunOnOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="run_on_loop",
    kind="stream",
    action="block",
    doc="""The reply adds word after word, and never ends the sentence or the name.

Fires on a long stretch of words with next to no punctuation or line break. Either almost no word comes twice,
which is word salad, or there are no spaces, as in a path that keeps growing. It watches reasoning, answers
and tool-call arguments.

Speech without punctuation passes, since it reuses its small words. So do comma lists and encoded data.""",
    options=RunOnOptions,
    detector=DetectorSpec(ALL_CHANNELS, RunOn, lambda options, _: options.min_span),
    messages={"MSG_RUN_ON_LOOP": ("length",)},
)
