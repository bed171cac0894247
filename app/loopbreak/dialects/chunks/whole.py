"""A reply that was not streamed, which is one chunk."""

from __future__ import annotations

from typing import Generic, TypeVar

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Unreadable, Whole
from loopbreak.dialects.chunks.reader import ChunkReader
from loopbreak.dialects.chunks.shape import ChunkShape

S = TypeVar("S", bound=ChunkShape)


class ChunkWhole(Whole, Generic[S]):
    def __init__(self, body: bytes, shape: S) -> None:
        """Raises Unreadable."""
        self._shape, self._body = shape, wire.load_object(body)
        reader = ChunkReader(shape)
        event = reader.read(body)
        if event.failed or not event.data:
            raise Unreadable("no reply")
        reader.flush()
        self.opaque = event.opaque
        self.replies, self.usage = [reader.reply(step.choice) for step in event.data], reader.usage

    def render(self, closing: Closing) -> bytes:
        body = self._shape.after_retry(self._body) if closing.info.get("attempts", 1) > 1 else self._body
        return wire.dumps(self._shape.with_usage(body, closing.usage) | {"loopbreak": closing.info})
