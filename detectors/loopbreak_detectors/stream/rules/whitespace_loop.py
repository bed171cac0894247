"""whitespace_loop: nothing but whitespace."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.whitespace import Whitespace, WhitespaceOptions
from loopbreak_detectors.stream.base import ALL_CHANNELS, DetectorSpec

RULE = Rule(
    id="whitespace_loop",
    kind="stream",
    action="block",
    doc="""The reply runs on with nothing but whitespace.

Fires on an unbroken run of spaces, tabs, line breaks and invisible characters, in any mix. It watches
reasoning, answers and tool-call arguments, where an escaped line break counts too.

Padded tables, indented code and text drawings pass, since any visible character ends the run.""",
    options=WhitespaceOptions,
    detector=DetectorSpec(ALL_CHANNELS, Whitespace, lambda options, _: options.min_span),
    messages={"MSG_WHITESPACE_LOOP": ("length",)},
)
