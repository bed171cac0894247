"""The upstream's reply to one attempt, on its way from bytes to the release queue."""

from __future__ import annotations

from collections import deque

from loopbreak.dialects.base import Reader, Reply, StreamEvent
from loopbreak.dialects.framer import Framer, WholeFramer
from loopbreak.dialects.servers import ModelServer, recognise
from loopbreak.exchange.context import Context
from loopbreak.exchange.inputs import Opened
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
        context: Context,
        framer: Framer,
        reader: Reader,
        opened: Opened,
        *,
        suspects: bool = False,
    ) -> None:
        self.framer, self.reader, self.watch = framer, reader, Watch(context, reader, suspects=suspects)
        self._opened, self._request = opened, context.request
        self.opening = b""
        """The first bytes of the body."""
        self.began = context.clock()
        self.frames: deque[bytes] = deque()
        """Complete, and not yet read."""
        self.queue: deque[StreamEvent] = deque()
        """The release queue: events that are read, and wait until the policy lets them go."""
        self.queued = 0
        """The bytes in it."""
        self.finished = False
        """The reply's ending has been read."""
        self.finished_at = 0.0
        self.passed = False
        """The client has had that ending too."""
        self.opaque = self.unread = False
        """One of its events was."""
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

    def can_part(self, calls: int) -> bool:
        """Tells whether this many of the queue's calls can be released, and nothing of the others."""
        rest = list(self.queue)[self._before_call(calls) :]
        return not any(at < calls for event in rest for at in _calls_in(event))

    def drop_loop(self, good: int, calls: int) -> None:
        """Leaves in the queue what came before a loop: this many characters of the answer, and calls."""
        events = list(self.queue)[: self._before_call(calls)]
        while events and not _outlasts_loop(events[-1], good):
            events.pop()
        self.queue = deque(events)

    def _before_call(self, position: int) -> int:
        """Returns how many events come before the call at this position, and before the ending."""
        for count, event in enumerate(self.queue):
            if (
                event.ending
                or (event.call and not position)
                or any(at >= position for at in _calls_in(event))
            ):
                return count
        return len(self.queue)

    @property
    def is_chunked(self) -> bool:
        return not self._opened.header(b"content-length")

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


def _calls_in(event: StreamEvent) -> list[int]:
    return [position for _, channel, _, position in event.pieces if channel == "tool_arguments"]


def _outlasts_loop(event: StreamEvent, good: int) -> bool:
    has_text = any(piece[1] == "content" for piece in event.pieces)
    return event.call or event.answer_end <= good or (event.opaque and not has_text)
