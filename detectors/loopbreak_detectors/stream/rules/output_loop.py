"""output_loop: an exact cycle in the answer."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import cycle

RULE = Rule(
    id="output_loop",
    kind="stream",
    action="block",
    doc="""The answer repeats a passage word for word.

Fires when the answer ends in `copies` equal passages in a row that cover at least `min_span`
characters. The passage may be one character long or `max_period`, in any script.

Refrains and dividers pass. Code, grids and repetition that the prompt asks for must run longer before
they are cut, and [data](behaviour.md#data) far longer.""",
    options=cycle.CycleOptions,
    detector=cycle.spec("content"),
    messages={"MSG_OUTPUT_LOOP": cycle.PLACEHOLDERS},
)
