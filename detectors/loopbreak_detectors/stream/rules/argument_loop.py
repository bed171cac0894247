"""argument_loop: an exact cycle in the arguments of a tool call."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import cycle

RULE = Rule(
    id="argument_loop",
    kind="stream",
    action="block",
    doc="""A tool call's arguments repeat a passage word for word.

Fires when the arguments end in `copies` equal passages in a row that cover at least `min_span`
characters. The passage may be one character long or `max_period`, in any script.

Arguments hold files and data, so with `context` on they need at least twice `min_span` and two more
copies. Grids and repetition that the prompt asks for must run longer still, and
[data](behaviour.md#data) far longer.""",
    options=cycle.CycleOptions,
    detector=cycle.spec("tool_arguments"),
    messages={"MSG_ARGUMENT_LOOP": cycle.PLACEHOLDERS},
)
