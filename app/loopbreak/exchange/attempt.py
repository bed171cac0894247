"""The upstream's reply to one attempt, on its way from bytes to the release queue."""

from __future__ import annotations

from collections import deque

from loopbreak.dialects.base import Reader, Reply, StreamEvent
from loopbreak.dialects.framer import Framer
from loopbreak.dialects.whole_reader import WholeFramer
from loopbreak.exchange.setup import Setup
from loopbreak.exchange.watch import Watch
from loopbreak.policy.decide import Loop


class Attempt:
    """Each byte that the client does not have yet is in one place: `framer`, `frames` or `queue`.

    So whatever fails, `unreleased` can still pass it on as it came.
    """

    __slots__ = (
        "began",
        "body_ended",
        "finished",
        "framer",
        "frames",
        "loops",
        "queue",
        "queued",
        "reader",
        "watch",
    )

    def __init__(self, setup: Setup, framer: Framer | WholeFramer, reader: Reader) -> None:
        self.framer, self.reader, self.watch = framer, reader, Watch(setup, reader)
        self.began = setup.clock()
        self.frames: deque[bytes] = deque()
        """Complete, and not yet read."""
        self.queue: deque[StreamEvent] = deque()
        """The release queue: events that are read, and wait until the policy lets them go."""
        self.queued = 0
        """The bytes in it."""
        self.finished = False
        """The reply's ending has been read."""
        self.body_ended = False
        self.loops: dict[int, Loop] = {}
        """By choice, those that are found and not yet acted on."""

    def clear_queue(self) -> None:
        self.queue.clear()
        self.queued = 0

    def replies(self) -> dict[int, Reply]:
        return {choice: self.reader.reply(choice) for choice in self.watch.choices}

    def unreleased(self) -> bytes:
        data = b"".join([*(event.raw for event in self.queue), *self.frames, self.framer.rest()])
        self.frames.clear()
        self.clear_queue()
        return data

    def unsent_text(self, end: int) -> str:
        """The answer text before this offset that is still in the queue."""
        text = self.reader.reply().message.text
        queued = sum(len(piece[2]) for event in self.queue for piece in event.pieces if piece[1] == "content")
        return text[len(text) - queued : end]
