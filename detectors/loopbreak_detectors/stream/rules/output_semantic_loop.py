"""output_semantic_loop: paragraphs that recur in the answer."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import paragraphs

RULE = Rule(
    id="output_semantic_loop",
    kind="stream",
    action="block",
    doc="""The answer keeps coming back to the same paragraphs.

A paragraph is known by its first `fingerprint_length` characters, so its ending may vary. The rule fires at
the `threshold`-th sighting of one, within a stretch of `min_span` characters that has no new paragraph.
Paragraphs in code fences are not counted.

A chorus between new verses passes, unless `min_span` is 0.""",
    options=paragraphs.ParagraphsOptions,
    detector=paragraphs.spec("content"),
    messages={"MSG_OUTPUT_SEMANTIC_LOOP": paragraphs.PLACEHOLDERS},
)
