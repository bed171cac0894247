"""The upstream's reply to one attempt, on its way from bytes to the release queue."""

from __future__ import annotations

from collections import deque

from loopbreak.dialects.base import Reader, Reply, StreamEvent
from loopbreak.dialects.framer import Framer, WholeFramer
from loopbreak.dialects.servers import ModelServer, recognise
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.setup import Setup
from loopbreak.exchange.watch import Watch
from loopbreak.policy.fit import Flaw
from loopbreak.policy.situation import Loop

_LAST_FRAMES = 3
"""The finish reason, the usage and an end mark."""


class Attempt:
    """Each byte that the client does not have yet is in one place: `framer`, `frames` or `queue`.

    So whatever fails, `unreleased` can still pass it on as it came.
    """

    def __init__(
        self,
        setup: Setup,
        framer: Framer,
        reader: Reader,
        opened: Opened,
        *,
        suspects: bool = False,
    ) -> None:
        self.framer, self.reader, self.watch = framer, reader, Watch(setup, reader, suspects=suspects)
        self._opened, self._request = opened, setup.request
        self.opening = b""
        """The first bytes of the body."""
        self.began = setup.clock()
        self.frames: deque[bytes] = deque()
        """Complete, and not yet read."""
        self.queue: deque[StreamEvent] = deque()
        """The release queue: events that are read, and wait until the policy lets them go."""
        self.queued = 0
        """The bytes in it."""
        self.finished = False
        """The reply's ending has been read."""
        self.finished_at = 0.0
        self.body_ended = False
        self.streamed = not isinstance(framer, WholeFramer)
        self.joined = True
        """Its text may go out. A retry's may not, until it is fitted to the answer so far."""
        self.flaw: Flaw | None = None
        self.loops: dict[int, Loop] = {}
        """By choice, those that are found and not yet acted on."""

    def clear_queue(self) -> None:
        self.queue.clear()
        self.queued = 0

    def has_arrived(self) -> bool:
        """Whether the reply's ending is here, read or not, so that a hangup saves nothing."""
        if self.finished or self.body_ended:
            return True
        reader = self._request.reader()
        return any(reader.read(frame).ending for frame in list(self.frames)[-_LAST_FRAMES:])

    def replies(self) -> dict[int, Reply]:
        return {choice: self.reader.reply(choice) for choice in self.watch.choices}

    def unreleased(self) -> bytes:
        data = b"".join([*(event.raw for event in self.queue), *self.frames, self.framer.rest()])
        self.frames.clear()
        self.clear_queue()
        return data

    def server(self) -> ModelServer | None:
        """The one that it comes from, if that shows in its header, its first bytes or its latest event."""
        signs = self._opened.header(b"server"), self.opening, self.queue[-1].raw if self.queue else b""
        return next(filter(None, map(recognise, signs)), None)
