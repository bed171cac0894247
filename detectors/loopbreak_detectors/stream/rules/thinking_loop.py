"""thinking_loop: an exact cycle in the reasoning."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import cycle

RULE = Rule(
    id="thinking_loop",
    kind="stream",
    action="block",
    doc="""The reasoning repeats a passage word for word.

Fires when the reasoning ends in `copies` equal passages in a row that cover at least `min_span`
characters. The passage may be one character long or `max_period`, in any script.

A draft that is quoted again passes. Code, grids, repetition that the prompt asks for, and reasoning that is
only a filler word from its start must run longer before they are cut.""",
    options=cycle.CycleOptions,
    detector=cycle.spec("reasoning"),
    messages={"MSG_THINKING_LOOP": cycle.PLACEHOLDERS},
)
