"""output_phrase_loop: a pool of phrases in the answer or in tool-call arguments."""

from dataclasses import dataclass

from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import pool
from loopbreak_detectors.stream.base import DetectorSpec


@dataclass(frozen=True, slots=True)
class OutputPhraseLoopOptions(pool.PoolOptions):
    arguments: bool = option(True, "Watch tool-call arguments too.")


RULE = Rule(
    id="output_phrase_loop",
    kind="stream",
    action="block",
    doc="""The answer goes round a small pool of phrases, in any order.

Phrases are lines and sentences, also in Chinese, Japanese and Korean and without line breaks. Over a stretch
with next to no new phrase, the rule fires when repeated phrases reach `min_repeated` characters and fill
`coverage` of it, and each is said `concentration` times on average.

Refrains and boilerplate pass. Moves or records that differ only in their numbers must run longer.""",
    options=OutputPhraseLoopOptions,
    detector=DetectorSpec(
        ("content", "tool_arguments"),
        pool.Pool,
        lambda options, channel: options.min_repeated and (options.arguments or channel == "content"),
    ),
    messages={"MSG_OUTPUT_PHRASE_LOOP": pool.PLACEHOLDERS},
)
