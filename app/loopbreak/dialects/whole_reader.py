"""Reads a reply that is not streamed as a stream of one event, so that both go the same way."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects.base import Piece, Reader, Reply, Request, StreamEvent, Whole


class WholeFramer:
    """The body is one frame, which is complete only at its end."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.pending = 0

    def feed(self, data: bytes) -> list[bytes]:
        self._chunks.append(data)
        self.pending += len(data)
        return []

    def rest(self) -> bytes:
        chunks, self._chunks, self.pending = self._chunks, [], 0
        return b"".join(chunks)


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
            pieces += [
                (choice, "tool_arguments", call.arguments, at) for at, call in enumerate(message.calls)
            ]
        return StreamEvent(frame, pieces, ending=True)

    def reply(self, choice: int = 0) -> Reply:
        return self._replies[choice]

    def call(self, choice: int, position: int) -> tuple[str, str]:
        call = self._replies[choice].message.calls[position]
        return call.name, call.arguments
