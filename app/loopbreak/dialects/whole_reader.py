"""Reads a reply that is not streamed as a stream of one event, so that both go the same way."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects.base import Piece, Reader, Reply, Request, StreamEvent, Whole
from loopbreak_detectors import Call


class WholeReader(Reader):
    whole: Whole

    def __init__(self, request: Request) -> None:
        self._request = request
        self._replies: Sequence[Reply] = ()

    def read(self, frame: bytes) -> StreamEvent:
        """Raises Unreadable."""
        self.whole = self._request.whole(frame)
        self.id, self.usage, self._replies = self.whole.id, self.whole.usage, self.whole.replies
        pieces: list[Piece] = []
        for choice, reply in enumerate(self._replies):
            message = reply.message
            pieces += [(choice, "reasoning", message.reasoning, 0), (choice, "content", message.text, 0)]
            calls = (each for each in enumerate(message.calls) if not each[1].by_program)
            pieces += [(choice, "tool_arguments", call.arguments, at) for at, call in calls]
        return StreamEvent(frame, pieces, ending=True)

    def reply(self, choice: int = 0) -> Reply:
        return self._replies[choice]

    def call(self, choice: int, position: int) -> Call:
        return self._replies[choice].message.calls[position]
