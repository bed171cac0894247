"""What the stream rules know of the request that a reply answers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from loopbreak_detectors.detection import Channel
from loopbreak_detectors.message import Message
from loopbreak_detectors.stream import request_size, requested_repetition
from loopbreak_detectors.stream.request_items import RequestItems
from loopbreak_detectors.stream.sources import Sources
from loopbreak_detectors.stream.tape import Tape
from loopbreak_detectors.vocabulary import Vocabulary

ItemCount = Literal["too many", "too few"]
SchemaBounds = Callable[[Channel, int, int], ItemCount | None]
"""This takes a channel, a call's position and an offset, and holds the array that is open there against the
request's schema."""


class PromptContext:
    """Reads the request only when a rule has evidence, since most replies never need it."""

    def __init__(
        self,
        conversation: Sequence[Message],
        json_mode: bool,
        vocabulary: Vocabulary,
        bounds: SchemaBounds | None = None,
    ) -> None:
        self.conversation, self.json_mode = conversation, json_mode
        self._vocabulary, self._bounds = vocabulary, bounds
        self.ran_out = False
        """The reply has ended at the token limit."""

    @functools.cached_property
    def asked(self) -> requested_repetition.Asked:
        return requested_repetition.read(self.conversation, self._vocabulary)

    @functools.cached_property
    def size(self) -> request_size.RequestSize:
        return request_size.measure(self.conversation)

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources(self.conversation)

    @functools.cached_property
    def items(self) -> RequestItems:
        return RequestItems(self.conversation)

    def fits_schema(self, tape: Tape) -> ItemCount | None:
        return self._bounds(tape.channel, tape.part, tape.end) if self._bounds else None
