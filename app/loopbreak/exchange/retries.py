"""The upstream requests of one client request: the first, each retry, and amended ones after a rejection."""

from __future__ import annotations

from dataclasses import replace

from msgspec import structs

from loopbreak.dialects import servers, wire
from loopbreak.dialects.base import Changes, Json
from loopbreak.exchange.commands import Count, Retract, Send
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.inputs import Opened
from loopbreak.exchange.retry_options import RetryOptions
from loopbreak.journal.records import Entry, Route
from loopbreak.policy import recovery, rejections, release
from loopbreak.policy.asks import Ask
from loopbreak.policy.rejections import STREAM
from loopbreak.policy.situation import SERVER_STOP
from loopbreak.store.redact import brief

_NOTHING = Ask()
_REASON_LENGTH = 300


class Retries:
    def __init__(self, context: Context, *, may_stream: bool) -> None:
        self._context, self._history, self._request = context, context.history, context.request
        self.count = 0
        self.route: Route | None = None
        self.body = self._request.body
        """The last one that was sent."""
        self.streams = False
        """That one asks for a stream, and the client did not."""
        self._may_stream, self._must_stream = may_stream, False
        self._extras: RetryOptions | None = None
        """Those of the latest retry, until it is over."""
        self._told = _NOTHING
        """The notes of earlier retries, which stay."""
        self._resample = False
        self._first_size = 0
        self._token_limit = 0
        """A lower one, since a retry did not fit the context."""
        self._sent = 0
        self._lessons: set[str] = set()
        """What the model refuses, if it takes the latest request."""
        self._own_error: Opened | None = None
        """The answer to the client's request, before we sent it again with other edits."""
        self._lost_edit_error = b""
        """The rejection that the dialect knows a way past. Every later request needs that way too."""
        self._left_out: dict[int, Entry] = {}
        """The messages whose edits the upstream seems to reject, each with the entry to keep if it does."""

    @property
    def ask(self) -> Ask:
        """What the latest retry adds."""
        return self._extras.ask if self._extras else _NOTHING

    @property
    def hidden(self) -> list[Json]:
        """Turns of the model, each with our note, that the client never sees."""
        return [*self._told.turn, *self.ask.turn]

    @property
    def has_edits(self) -> bool:
        """Tells whether the latest request had words of ours, so that a refusal of it may be our fault."""
        return bool(self.count or self._history.edited())

    @property
    def prior_note(self) -> str:
        return "\n\n".join(filter(None, (self._told.prior_note, self.ask.prior_note)))

    def changes(self) -> Changes:
        changes = self._history.changes(self.prior_note if self.count else "")
        if not (self.count or self.route):
            return changes
        ask, sampling = self.ask, self._sampling()
        fields = self._request.short_reply(self._token_limit, None) if self._token_limit else {}
        fields |= servers.fresh_request_ids(self._request.field, self._sent) if self.count else {}
        return replace(
            changes,
            tail=self.hidden,
            prefill=ask.prefill,
            prefill_message_fields=ask.message_fields,
            sampling=sampling.sampling,
            server_takes=sampling.server_takes,
            fields=fields | ask.fields | ({"model": self.route.model} if self.route else {}),
        )

    def changed(self) -> Json:
        """What the client should know of the last attempt, as it was not made the way that it asked."""
        sampling = self._request.sampling(self.changes())
        return ({"sampling": sampling} if sampling else {}) | (
            {"model": self.route.model} if self.route else {}
        )

    def send(self) -> Send:
        request, headers = self._request, dict[str, str]()
        # The client's own request can always go, but it is no retry.
        self.streams = False
        body = self._render() if self.count else self._context.guarded("edits", self._render, request.body)
        if self._lost_edit_error:
            body, headers = request.rescue(body, self._lost_edit_error) or (body, headers)
        self.body, self._sent = body, self._sent + 1
        self._first_size = self._first_size or len(body)
        return Send(
            None if body is request.body else body, self.route, headers, self.streams, bool(self.count)
        )

    def add(self, ask: Ask, plain: Ask, *, resample: bool) -> None:
        """Set up a retry."""
        self.count += 1
        self._resample, self._token_limit, self._lessons = resample, 0, set()
        self._extras = RetryOptions(ask, plain, self._context.refused(self.route))

    def finish(self, *, keep: bool) -> None:
        """The latest retry is over. Unless it is kept, its note is in no later request."""
        if keep:
            self._told = Ask(turn=self.hidden, prior_note=self.prior_note)
        self._extras = None

    def stop_streaming(self) -> None:
        """Later requests for this model are not streamed on a client's behalf either."""
        self._may_stream = False
        self._context.known(self.route).remember(self._history.dialect, {STREAM}, self._context.clock())

    # Rejections

    def amend(self, refusal: Opened) -> bool:
        """Do without whatever of ours the upstream may have rejected. False if nothing is left to try."""
        status, error = refusal.status, refusal.error
        if self._lessons:  # A refusal inside a 200 comes after `accepted`.
            self._context.known(self.route).forget(self._history.dialect, self._lessons)
            self._lessons = set()
        if self.count or self.route:
            self._log(status, wire.error_message(error))
        if self.streams and rejections.blames_streaming(status, error, retry=bool(self.count)):
            self._may_stream, self._lessons = False, {STREAM}
            return True
        if self._shows_the_loop(error):
            return True
        if self.count or self.route:
            return self._rescue(refusal) or self._amend_retry(status, error) or self._leave_fallback()
        amended = self._rescue(refusal) or self._leave_out_edits(status)
        self._own_error = self._own_error or (refusal if amended else None)
        return amended

    def accepted(self) -> Retract | None:
        """The upstream takes the latest request. A first attempt may have needed to lose edits of ours."""
        context, history = self._context, self._history
        if self._lessons:
            context.known(self.route).remember(history.dialect, self._lessons, context.clock())
        if self.count or not self._left_out:
            return None
        kept = self._left_out.items()
        return Retract([(history.anchors.for_message(at), history.stamped(entry, at)) for at, entry in kept])

    def masked_error(self, latest: Opened) -> Opened | None:
        """The error that the client must see in place of this one, which our other edits may have caused."""
        status = latest.status
        if self.count or rejections.overflows(status, latest.error):
            return None
        return self._own_error if rejections.is_about_the_request(status) else None

    def resends_after(self, failure: ProxyError) -> bool:
        """Whether a request that the fallback model did not answer goes to the client's own."""
        if self.route:
            self._log(failure.status, failure.reason)
        return self._leave_fallback()

    def _sampling(self) -> Changes:
        context, left_out = self._context, self._extras.left_out if self._extras else set()
        changes = Changes()
        if self._resample:
            changes = recovery.sampling(
                context.profile, context.server(self.route), context.info.dialect, left_out
            )
        seed = self._request.own_sampling("seed")
        if self.count and type(seed) is int and seed >= 0 and "seed" not in left_out:
            # The same seed would draw the same loop.
            changes = replace(changes, sampling={**changes.sampling, "seed": seed + self.count})
        return changes

    def _render(self) -> bytes:
        changes, streaming = self.changes(), self._stream_fields(again=self._must_stream or bool(self.count))
        if streaming:
            changes = replace(changes, fields={**changes.fields, **streaming})
        body = self._request.render(changes)
        self.streams = streaming is not None
        return body

    def _stream_fields(self, *, again: bool) -> Json | None:
        context = self._context
        wanted = self._may_stream and release.streams_upstream(
            context.profile.behaviour, self._history, context.clock(), retry=again
        )
        return self._request.stream_fields() if wanted and STREAM not in context.refused(self.route) else None

    def _shows_the_loop(self, error: bytes) -> bool:
        """An error for a loop has none of the model's text. In a stream we get that, and can recover."""
        if self.streams or self._must_stream or not servers.reports_repetition(error):
            return False
        acts = self._context.profile.config.action(SERVER_STOP) == "block"
        self._must_stream = acts and self._stream_fields(again=True) is not None
        return self._must_stream

    def _amend_retry(self, status: int, error: bytes) -> bool:
        if rejections.overflows(status, error):
            limit = self._request.token_limit or 0
            if self._token_limit or limit <= 1 or not self.count:
                return False
            self._token_limit = rejections.shorter_limit(limit, max(1, len(self.body) - self._first_size))
            return True
        extras = self._extras
        if not (extras and rejections.blames_extras(status)) or servers.reports_repetition(error):
            return False
        amended = extras.drop(self._request.sampling(self.changes()), error)
        # A 500 is most often a passing fault.
        self._lessons = extras.learned(with_guess=status != 500) if amended else set()
        return amended

    def _leave_fallback(self) -> bool:
        """What the fallback model refused says nothing of the client's own."""
        route, extras = self.route, self._extras
        self.route, self._token_limit, self._lessons = None, 0, set()
        if route and extras:
            self._extras = RetryOptions(extras.wanted, extras.plain, self._context.refused(None))
        return bool(route)

    def _rescue(self, refusal: Opened) -> bool:
        context = self._context
        if self._lost_edit_error or not rejections.blames_lost_edit(refusal.status, context.info.mode):
            return False
        if context.guarded("rescue", lambda: self._request.rescue(self.body, refusal.error), None):
            self._lost_edit_error = refusal.error
        return bool(self._lost_edit_error)

    def _leave_out_edits(self, status: int) -> bool:
        history = self._history
        blamed = rejections.blamed_edits(status, history, again=bool(self._left_out))
        for index in blamed:
            entry, history.entries[index] = history.entries[index], Entry(history.entries[index].records)
            spared = rejections.may_be_chance(status, history, index) and not entry.doubted
            self._left_out[index] = structs.replace(entry, doubted=True) if spared else history.entries[index]
        return bool(blamed)

    def _log(self, status: int, reason: str) -> None:
        what = "a request to the fallback model" if self.route else "a retry"
        shown = brief(reason, _REASON_LENGTH, self._context.info.secrets)
        self._context.commands.append(
            Count("refused_retries", warning=f"{what} failed with {status}: {shown!r}")
        )
