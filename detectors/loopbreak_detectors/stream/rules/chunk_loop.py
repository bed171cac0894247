"""chunk_loop: one token, over and over."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.algorithms.chunks import Chunks, ChunksOptions
from loopbreak_detectors.stream.base import DetectorSpec

RULE = Rule(
    id="chunk_loop",
    kind="stream",
    action="block",
    doc="""The answer repeats one short chunk. Off until `copies` is set.

Fires when the answer ends in `copies` equal chunks, each about the size of a token. Chunks are found in the
text, not taken from the stream's events, so the verdict is the same however the provider splits it. Four
copies of a single character count as one chunk.

It ignores the context, so it also cuts a long row of zeros. `output_loop` finds the same loops a little
later and more safely.""",
    options=ChunksOptions,
    detector=DetectorSpec(("content",), Chunks, lambda options, _: options.copies),
    messages={"MSG_CHUNK_LOOP": ("count", "period", "length")},
)
