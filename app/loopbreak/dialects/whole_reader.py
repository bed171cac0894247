"""Reads a reply that is not streamed as a stream of one event, so that both go the same way."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects.base import Json, Reader, Reply, Request, StreamEvent, Whole, pieces_of
from loopbreak_detectors import Call


class WholeReader(Reader):
    """A reader whose only frame is a whole body."""

    whole: Whole

    def __init__(self, request: Request) -> None:
        self._request = request
        self._replies: Sequence[Reply] = ()

    def read(self, frame: bytes) -> StreamEvent:
        """Reads the whole body. Raises Unreadable."""
        self.whole = self._request.whole(frame)
        self.id, self._usage, self._replies = self.whole.id, self.whole.usage, self.whole.replies
        pieces = [piece for at, reply in enumerate(self._replies) for piece in pieces_of(reply.message, at)]
        return StreamEvent(frame, pieces, ending=True, opaque=self.whole.opaque)

    def body(self) -> Json:
        return self.whole.body

    def reply(self, choice: int = 0) -> Reply:
        return self._replies[choice]

    def call(self, choice: int, position: int) -> Call:
        return self._replies[choice].message.calls[position]
