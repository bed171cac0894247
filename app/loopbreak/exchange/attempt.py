"""The upstream's reply to one attempt, with the release queue that it waits in on its way to the client."""

from __future__ import annotations

from collections import deque

from loopbreak.dialects.base import Reader, Reply, StreamEvent
from loopbreak.dialects.framer import Framer, WholeFramer
from loopbreak.dialects.servers import ModelServer, recognise
from loopbreak.dialects.whole_reader import WholeReader
from loopbreak.exchange.answer import Answer
from loopbreak.exchange.context import Context
from loopbreak.exchange.interfaces import Head
from loopbreak.exchange.response import RebuiltResponse, Response, StreamedResponse, WholeResponse
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.watch import Watch
from loopbreak.policy import release
from loopbreak.policy.decision import Decision
from loopbreak.policy.situation import without_loop
from loopbreak_detectors import Message

_LAST_FRAMES = 3
"""These are the finish reason, the usage and an end mark."""


class Attempt:
    """Each byte that the client does not have yet is in one place: `framer`, `frames` or `queue`.

    So whatever fails, `unreleased` can still pass it on as it came.
    """

    def __init__(
        self, context: Context, head: Head, retries: Retries, answer: Answer, earlier: Attempt | None
    ) -> None:
        self._context, self.head, self.answer, self.route = context, head, answer, retries.route
        self.framer, self.reader, self.response = _way_to_client(context, head, retries, earlier)
        self.readers: list[tuple[str, Reader]] = earlier.readers if earlier else []
        """All attempts of the request share this list of their readers, each with its route's upstream."""
        self.readers.append((self.route.upstream if self.route else "", self.reader))
        self.reader.hides_usage = retries.asks_for_usage
        self.streamed = not isinstance(self.framer, WholeFramer)
        """The upstream's reply is a stream, whatever the client's response is."""
        behaviour = context.profile.behaviour
        suspects = self.response.streamed and release.holds_suspects(behaviour, context.request)
        patience = release.PATIENCE if self.response.rebuilt and not retries.count else 0
        self.watch = Watch(context, self.reader, suspects=suspects, patience=patience)
        self.opening = b""
        """These are the first bytes of the body."""
        self.frames: deque[bytes] = deque()
        """These are complete, and not yet read."""
        # A rebuilt response is made from the reader, so its events need not be kept.
        self.queue: deque[StreamEvent] = deque(maxlen=1 if self.response.rebuilt else None)
        """This is the release queue: events that are read, and wait until the policy lets them go."""
        self.queued = 0
        """This many bytes have been read and not released."""
        self.finished = False
        """The reply's ending has been read."""
        self.passed = False
        """The client has had that ending too."""
        self.opaque = self.unread = False
        """One of its events was `StreamEvent.opaque` or `unread`."""
        self.body_ended = False
        self.is_open = True
        """It is being read."""
        self.interrupted = False
        """The clock ended it in the middle of a read, which cannot be taken up again."""
        self.joined = not retries.count
        """Its text may go out. A retry's may not, until it is fitted to the answer so far."""
        self.loops: dict[int, Decision] = {}
        """These are found in its choices, and not yet acted on."""
        if retries.count:
            answer.begin(retries.ask)
            self.response.spliced = self.response.streamed or answer.continues

    @property
    def size(self) -> int:
        """Counts the bytes of a reply that is not streamed to the client, and so is worked on all at once."""
        return 0 if self.response.streamed else self.framer.pending + self.queued

    @property
    def can_pass_unread(self) -> bool:
        """Tells whether the upstream's own bytes can still make the rest of the client's response."""
        lost = self.interrupted and not self.body_ended
        return not (self.response.spliced or self.response.rebuilt or lost)

    @property
    def forbids_retry(self) -> bool:
        """Tells whether a retry could lose or repeat something, such as a call that the client has."""
        return self.opaque or self.unread or bool(self.response.so_far().calls)

    def replies(self) -> dict[int, Reply]:
        return {choice: self.reader.reply(choice) for choice in self.watch.choices}

    def written(self) -> Message:
        """Returns the first choice as far as the model has written it."""
        return self.reader.reply(self.watch.choices[0]).message if self.watch.length else Message("assistant")

    def has_arrived(self) -> bool:
        """Tells whether the reply's ending is here, read or not, so that a hangup saves nothing."""
        if self.finished or self.body_ended:
            return True
        reader = self._context.request.reader()
        return any(reader.read(frame).ending for frame in list(self.frames)[-_LAST_FRAMES:])

    def recognise_server(self) -> ModelServer:
        """Returns the model's server, and remembers it if the header, first bytes or last event show it."""
        known = self._context.known(self.route)
        signs = self.head.header(b"server"), self.opening, self.queue[-1].raw if self.queue else b""
        known.server = next(filter(None, map(recognise, signs)), known.server)
        return self._context.server(self.route)

    # Releasing

    def join(self) -> None:
        """Lets a retry's text through, fitted to the draft. It must come before any of that is released."""
        if not self.joined and (fit := self.answer.fit):
            self.joined = True
            self.response.join(self.answer.draft.text, fit)

    def release_all(self) -> bytes:
        """Empties the queue, and returns its events as the client is to get them."""
        self.join()
        released = b"".join(map(self.response.release, self.queue))
        self.queue.clear()
        self.queued = 0
        return released

    def release_unfinished(self) -> bytes:
        """Does `release_all` for a reply whose text may not have been fitted yet."""
        if not self.joined:
            self.answer.settle(self.reader.reply(), complete=False)
        return self.release_all()

    def unreleased(self) -> bytes:
        """Takes all that the client does not have yet, as it came."""
        data = b"".join([*(event.raw for event in self.queue), *self.frames, self.framer.rest()])
        self.frames.clear()
        self.queue.clear()
        self.queued = 0
        return data

    def leave(self, *, goes_on: bool) -> None:
        """Ends this attempt's part in the response.

        If another `goes_on`, a client that has part of the answer gets the rest of the good text, as the
        retry is shown all of it.
        """
        draft = self.answer.draft
        self.response.cut(continued=draft.sent and self.answer.unfinished)
        if draft.sent and goes_on:
            self.response.extend(draft.text)

    # What came before a loop

    def can_part(self, calls: int) -> bool:
        """Tells whether this many of the queue's calls can be released, and nothing of the others."""
        rest = list(self.queue)[self._before_call(calls) :]
        return not any(at < calls for event in rest for at in _calls_in(event))

    def release_before(self, loop: Decision) -> None:
        """Gives the client what was held from before a loop, as it came, and drops the rest."""
        good = len(without_loop(self.reader.reply().message, loop).text)
        events = list(self.queue)[: self._before_call(loop.whole_calls)]
        while events and not _outlasts_loop(events[-1], good):
            events.pop()
        self.queue = deque(events)
        self.response.write(self.release_unfinished())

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


def _way_to_client(
    context: Context, head: Head, retries: Retries, earlier: Attempt | None
) -> tuple[Framer, Reader, Response]:
    """A stream to the client goes on across attempts. A whole response is made from one attempt alone."""
    request = context.request
    kind = head.header(b"content-type") if head.true_type is None else head.true_type
    framer = request.framer(kind, asked=request.stream or retries.streams)
    if earlier and earlier.response.streamed:
        return framer or WholeFramer(), request.reader(), earlier.response
    if framer and retries.streams:
        reader = request.reader(for_body=True)
        return framer, reader, RebuiltResponse(context, head, reader)
    if framer and not earlier:
        return framer, request.reader(), StreamedResponse(context, head.headers)
    reader = WholeReader(request)
    return WholeFramer(), reader, WholeResponse(context, head, reader)


def _calls_in(event: StreamEvent) -> list[int]:
    return [position for _, channel, _, position in event.pieces if channel == "tool_arguments"]


def _outlasts_loop(event: StreamEvent, good: int) -> bool:
    has_text = any(piece[1] == "content" for piece in event.pieces)
    return event.call or event.answer_end <= good or (event.opaque and not has_text)
