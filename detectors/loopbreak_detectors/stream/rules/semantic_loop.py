"""semantic_loop: paragraphs that recur in the reasoning."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms import paragraphs

RULE = Rule(
    id="semantic_loop",
    kind="stream",
    action="block",
    doc="""The reasoning keeps coming back to the same paragraphs.

A paragraph is known by its first `fingerprint_length` characters, so its ending may vary. The rule fires at
the `threshold`-th sighting of one, within a stretch of `min_span` characters that has no new paragraph.
Paragraphs in code fences are not counted.

Reasoning that restates its goal between new steps passes, unless `min_span` is 0.""",
    options=paragraphs.ParagraphsOptions,
    detector=paragraphs.spec("reasoning"),
    messages={"MSG_SEMANTIC_LOOP": paragraphs.PLACEHOLDERS},
)
