"""The upstream requests of one client request: the first, each retry, and amended ones after a rejection."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects.base import Changes, Json
from loopbreak.exchange.commands import Retract, Send
from loopbreak.exchange.refusal import Refusal
from loopbreak.exchange.setup import Setup
from loopbreak.journal.records import Entry, Route
from loopbreak.policy import rejections, release
from loopbreak.policy.asks import Ask

_NOTHING = Ask()


class Retries:
    def __init__(self, setup: Setup, *, may_stream: bool) -> None:
        self._setup, self._history, self._request = setup, setup.history, setup.request
        self.count = 0
        self.ask = _NOTHING
        """What the latest retry adds."""
        self.route: Route | None = None
        self.body = self._request.body
        """The last one that was sent."""
        self.streams = False
        """That one asks for a stream, and the client did not."""
        self._may_stream = may_stream
        self._plain = _NOTHING
        """For an upstream that rejects `ask`."""
        self._told = _NOTHING
        """The notes of earlier retries, which stay."""
        self._resample = False
        self._lost_edit_error = b""
        """The rejection that the dialect knows a way past. Every later request needs that way too."""
        self._reconnected = 0
        """The latest retry that was sent again because its connection closed."""
        self._left_out = -1
        """The message whose edit the upstream seems to reject."""

    @property
    def hidden(self) -> list[Json]:
        """Turns of the model, each with our note, that the client never sees."""
        return [*self._told.turn, *self.ask.turn]

    @property
    def prior_note(self) -> str:
        return "\n\n".join(filter(None, (self._told.prior_note, self.ask.prior_note)))

    def changes(self) -> Changes:
        changes = self._history.changes(self.prior_note if self.count else "")
        if not (self.count or self.route):
            return changes
        ask, seed = self.ask, self._request.seed
        fields = ask.fields | ({"model": self.route.model} if self.route else {})
        if self._resample and seed is not None and seed >= 0:
            fields["seed"] = seed + self.count  # The same seed would draw the same loop.
        return replace(
            changes,
            tail=self.hidden,
            prefill=ask.prefill,
            prefill_message_fields=ask.message_fields,
            sampling=self._setup.profile.behaviour.retry.sampling if self._resample else {},
            fields=fields,
        )

    def changed(self) -> Json:
        """What the client should know of the last attempt, as it was not made the way that it asked."""
        changes = self.changes()
        sampling = self._request.sampling(changes) | {
            name: value for name, value in changes.fields.items() if name == "seed"
        }
        return ({"sampling": sampling} if sampling else {}) | (
            {"model": self.route.model} if self.route else {}
        )

    def send(self) -> Send:
        request, headers = self._request, dict[str, str]()
        # The client's own request can always go, but it is no retry.
        self.streams = False
        body = self._render() if self.count else self._setup.guarded("edits", self._render, request.body)
        if self._lost_edit_error:
            body, headers = request.rescue(body, self._lost_edit_error) or (body, headers)
        self.body = body
        return Send(None if body is request.body else body, self.route, headers)

    def add(self, ask: Ask, plain: Ask, *, resample: bool) -> None:
        """Set up a retry."""
        self.count += 1
        self.ask, self._plain, self._resample = ask, plain, resample

    def finish(self, *, keep: bool) -> None:
        """The latest retry is over. Unless it is kept, its note is in no later request."""
        if keep:
            self._told = Ask(turn=self.hidden, prior_note=self.prior_note)
        self.ask = self._plain = _NOTHING

    def stop_streaming(self) -> None:
        self._may_stream = False

    def amend(self, status: int, error: bytes) -> bool:
        """Do without whatever of ours the upstream may have rejected. False if nothing is left to try."""
        if self.streams and rejections.blames_streaming(status, error, retry=bool(self.count)):
            self.stop_streaming()
            return True
        if rejections.blames_extras(status, switched=bool(self.route)) and self._drop_extras():
            return True
        if self.count or self._lost_edit_error or self._left_out >= 0:
            return False
        setup, history = self._setup, self._history
        if rejections.blames_lost_edit(status, setup.info.mode) and setup.guarded(
            "rescue", lambda: self._request.rescue(self.body, error), None
        ):
            self._lost_edit_error = error
            return True
        self._left_out = rejections.blamed_edit(status, history)
        if self._left_out >= 0:
            history.entries[self._left_out] = Entry(history.entries[self._left_out].records)
        return self._left_out >= 0

    def resends_after(self, failure: Refusal) -> bool:
        """Whether a request that got no reply is sent again, as it is or without another model."""
        # llama.cpp closes its connection just after a stream, which is just when a retry takes it up.
        if failure.code == "upstream_broken" and self._reconnected < self.count:
            self._reconnected = self.count
            return True
        return bool(self.route) and self.amend(failure.status, b"")

    def retraction(self) -> Retract | None:
        """For a first attempt that the upstream took only without one of our edits."""
        index, history = self._left_out, self._history
        if index < 0 or self.count:
            return None
        return Retract(history.anchors.for_message(index), history.entries[index])

    def _render(self) -> bytes:
        setup, changes = self._setup, self.changes()
        wanted = self._may_stream and release.streams_upstream(
            setup.profile.behaviour, self._history, setup.clock(), retry=bool(self.count)
        )
        if streaming := self._request.stream_fields() if wanted else None:
            changes = replace(changes, fields={**changes.fields, **streaming})
        body = self._request.render(changes)
        self.streams = bool(streaming)
        return body

    def _drop_extras(self) -> bool:
        sampled = self._resample and bool(self._setup.profile.behaviour.retry.sampling)
        had = self.ask != self._plain or bool(self.route) or sampled
        self.ask, self._resample, self.route = self._plain, False, None
        return had
