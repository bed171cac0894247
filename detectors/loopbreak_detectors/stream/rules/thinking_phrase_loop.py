"""thinking_phrase_loop: a pool of phrases in the reasoning."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import pool
from loopbreak_detectors.stream.base import DetectorSpec

RULE = Rule(
    id="thinking_phrase_loop",
    kind="stream",
    action="block",
    doc="""The reasoning goes round a small pool of phrases, in any order.

Phrases are lines and sentences, also in Chinese, Japanese and Korean and without line breaks. Over a stretch
with next to no new phrase, the rule fires when repeated phrases reach `min_repeated` characters and fill
`coverage` of it, and each is said `concentration` times on average.

Code quoted before and after an edit passes, as does a list of facts that is read through again.""",
    options=pool.PoolOptions,
    detector=DetectorSpec(("reasoning",), pool.Pool, lambda options, _: options.min_repeated),
    messages={"MSG_THINKING_PHRASE_LOOP": pool.PLACEHOLDERS},
)
