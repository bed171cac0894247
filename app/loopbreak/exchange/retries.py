"""The upstream requests of one client request: the first, each retry, and amended ones after a rejection."""

from __future__ import annotations

import logging
from collections.abc import Sequence, Set
from dataclasses import replace

from msgspec import structs

from loopbreak.dialects import servers, wire
from loopbreak.dialects.base import Changes, Json
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head, UpstreamRequest
from loopbreak.exchange.retry_options import RetryOptions
from loopbreak.journal.records import Entry, FoldedTurn, Route
from loopbreak.policy import recovery, rejections, release
from loopbreak.policy.asks import Ask
from loopbreak.policy.decision import SERVER_STOP
from loopbreak.policy.rejections import STREAM, USAGE
from loopbreak.store.redact import brief

log = logging.getLogger("loopbreak")
_NOTHING = Ask()
_REASON_LENGTH = 300


class Retries:
    """Builds each upstream request, and takes out whatever of ours the upstream rejects."""

    def __init__(self, context: Context) -> None:
        self._context, self._history, self._request = context, context.history, context.request
        self.count = 0
        self.route: Route | None = None
        self.fold: Sequence[FoldedTurn] = ()
        """The retries leave out these repeated turns."""
        self.body = self._request.body
        """This is the last body that was sent."""
        self.streams = False
        """The last request asks for a stream, and the client did not."""
        self.asks_for_usage = False
        """The last request asks for usage, and the client did not."""
        self._may_ask_usage = context.enforcing and bool(
            context.budgets and context.budgets.limits("tokens", "cost")
        )
        self._may_stream, self._must_stream = context.makes_reply, False
        self._options: RetryOptions | None = None
        """These belong to the latest retry, until it is over."""
        self._told = _NOTHING
        """These notes of earlier retries stay in the request."""
        self._resample = False
        self._without: Set[str] = frozenset()
        self._first_size = 0
        self._token_limit = 0
        """A retry that did not fit the context gets this lower limit."""
        self._sent = 0
        self._lessons: set[str] = set()
        """If the model takes the latest request, it was these options that it refused."""
        self._own_error: Head | None = None
        """The upstream gave this answer to the client's request, before we sent it with other edits."""
        self._lost_edit_error = b""
        """The dialect knows a way past this rejection, which every later request needs too."""
        self._left_out: dict[int, Entry] = {}
        """The upstream seems to reject these messages' edits. If it does, these entries replace them."""

    @property
    def ask(self) -> Ask:
        """Returns what the latest retry adds."""
        return self._options.ask if self._options else _NOTHING

    @property
    def hidden(self) -> list[Json]:
        """Returns the turns of the model, each with our note, that the client never sees."""
        return [*self._told.turn, *self.ask.turn]

    @property
    def has_edits(self) -> bool:
        """Tells whether the latest request had words of ours, so that a refusal of it may be our fault."""
        return bool(self.count or self._history.edited())

    @property
    def prior_note(self) -> str:
        return "\n\n".join(filter(None, (self._told.prior_note, self.ask.prior_note)))

    def changes(self) -> Changes:
        changes = self._history.changes(self.prior_note if self.count else "", self.fold)
        if not (self.count or self.route):
            return changes
        ask, sampling = self.ask, self._sampling()
        fields = self._request.shorter_retry(self._token_limit, None) if self._token_limit else {}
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
        """Returns how the last attempt differed from what the client asked for, which it should know."""
        sampling = self._request.sampling(self.changes())
        return ({"sampling": sampling} if sampling else {}) | (
            {"model": self.route.model} if self.route else {}
        )

    def next_request(self) -> UpstreamRequest:
        request, headers = self._request, dict[str, str]()
        # The client's own request can always go, but it is no retry.
        self.streams = self.asks_for_usage = False
        body = self._render() if self.count else self._context.guarded("edits", self._render, request.body)
        if self._lost_edit_error:
            body, headers = request.rescue(body, self._lost_edit_error) or (body, headers)
        self.body, self._sent = body, self._sent + 1
        self._first_size = self._first_size or len(body)
        return UpstreamRequest(
            None if body is request.body else body, self.route, headers, self.streams, bool(self.count)
        )

    def add(self, ask: Ask, plain: Ask, *, resample: bool, without: Set[str]) -> None:
        """Sets up a retry, `without` some options. `plain` is for an upstream that refuses those of `ask`."""
        self.count += 1
        self._resample, self._token_limit, self._lessons = resample, 0, set()
        self._options = RetryOptions(ask, plain, {*self._context.refused(self.route), *without})
        self._without = without

    def finish(self, *, keep: bool) -> None:
        """Ends the latest retry. Unless it is kept, its note is in no later request."""
        if keep:
            self._told = Ask(turn=self.hidden, prior_note=self.prior_note)
        self._options = None

    def stop_streaming(self) -> None:
        """Stops streaming on a client's behalf, in this request and in later ones for this model."""
        self._may_stream = False
        self._context.known(self.route).remember(
            self._history.dialect, {STREAM}, self._context.clock.monotonic()
        )

    # Rejections

    def amend(self, refusal: Head) -> bool:
        """Leaves out what the upstream may have rejected of ours, and returns whether there was any."""
        status, error = refusal.status, refusal.error
        if self._lessons:  # A refusal inside a 200 comes after `accepted`.
            self._context.known(self.route).forget(self._history.dialect, self._lessons)
            self._lessons = set()
        if self.count or self.route:
            self._log(status, wire.error_message(error))
        if self.streams and rejections.blames_streaming(status, error, retry=bool(self.count)):
            self._may_stream, self._lessons = False, {STREAM}
            return True
        if self.asks_for_usage and rejections.blames_usage(status, error, retry=bool(self.count)):
            self._may_ask_usage, self._lessons = False, {USAGE}
            return True
        if self._shows_the_loop(error):
            return True
        if self.count or self.route:
            return self._rescue(refusal) or self._amend_retry(status, error) or self._leave_fallback()
        amended = self._rescue(refusal) or self._leave_out_edits(status)
        self._own_error = self._own_error or (refusal if amended else None)
        return amended

    async def accepted(self) -> None:
        """Learns from a request that the upstream takes, and drops for good any edits that it had to lose."""
        context, history = self._context, self._history
        if self._lessons:
            context.known(self.route).remember(history.dialect, self._lessons, context.clock.monotonic())
        if self._left_out and not self.count:
            log.warning("the upstream refused a request with our edits, and took it without them")
            context.count("retractions")
            kept = self._left_out.items()
            await context.store.retract(
                [(history.anchors.for_message(at), history.stamped(entry, at)) for at, entry in kept]
            )

    def masked_error(self, latest: Head) -> Head | None:
        """Returns the error that the client must see, if our other edits may have caused the latest one."""
        status = latest.status
        if self.count or rejections.overflows(status, latest.error):
            return None
        return self._own_error if rejections.is_about_the_request(status) else None

    def resends_after(self, failure: ProxyError) -> bool:
        """Tells whether a request that the fallback model did not answer goes to the client's own."""
        if self.route:
            self._log(failure.status, failure.reason)
        return self._leave_fallback()

    def _sampling(self) -> Changes:
        context, left_out = self._context, self._options.left_out if self._options else set()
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
        wants_usage = self._may_ask_usage and USAGE not in self._context.refused(self.route)
        usage = self._request.usage_fields() if wants_usage else {}
        if streaming or usage:
            changes = replace(changes, fields={**changes.fields, **(streaming or usage)})
        body = self._request.render(changes)
        self.streams, self.asks_for_usage = streaming is not None, bool(usage)
        return body

    def _stream_fields(self, *, again: bool) -> Json | None:
        context = self._context
        if self._request.stream or not self._may_stream:
            return None
        timed_out = context.clock.monotonic() - context.known(self.route).timed_out < release.RECENT
        wanted = release.streams_upstream(
            context.profile.behaviour, self._history, context.clock.date(), has_cause=again or timed_out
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
        options = self._options
        if not (options and rejections.blames_options(status)) or servers.reports_repetition(error):
            return False
        amended = options.drop(self._request.sampling(self.changes()), error)
        # A 500 is most often a passing fault.
        self._lessons = options.learned(with_guess=status != 500) if amended else set()
        return amended

    def _leave_fallback(self) -> bool:
        """What the fallback model refused says nothing of the client's own."""
        route, options = self.route, self._options
        self.route, self._token_limit, self._lessons = None, 0, set()
        if route and options:
            self._options = RetryOptions(
                options.wanted, options.plain, {*self._context.refused(None), *self._without}
            )
        return bool(route)

    def _rescue(self, refusal: Head) -> bool:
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
        log.warning("%s failed with %d: %r", what, status, shown)
        self._context.count("refused_retries")
