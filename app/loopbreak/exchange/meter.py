"""What a request's attempts cost: for its budgets, the totals, and the client after an intervention."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from loopbreak.budget.accounts import Spend
from loopbreak.budget.background import BackgroundResponse
from loopbreak.budget.calls import CallTotals, UpstreamCall, Use
from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Json, Piece, Unreadable, Usage
from loopbreak.dialects.usage import LOCAL, BodyEnd, is_local
from loopbreak.events.hub import Hub
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.journal.records import Record, Route
from loopbreak_detectors import Detection, Message
from loopbreak_detectors.repetition import looped_text

_BYTES_A_TOKEN = 4
_NO_USAGE = Usage()
_STEP = 256
"""A stream is charged after each so many bytes of text."""
_ASSUMED_LIMIT, _HIGHEST_LIMIT = 4096, 128_000
"""A loop is taken to end at these many tokens if the request has no limit, and whatever its limit."""


@dataclass(slots=True)
class _Call:
    """Holds the measurements of one upstream call, from which its `UpstreamCall` is made."""

    upstream: str
    model: str
    route: Route | None
    body_size: int
    attempt: Attempt | None = None
    """This is set while the reply is read."""
    usage: Usage | None = None
    written: int = 0
    """The model's text has this many bytes."""
    read: bool = False
    refused: bool = False
    is_local: bool = False
    unread: BodyEnd = field(default_factory=BodyEnd)
    id: str = ""
    """The upstream has this id for the response."""
    unseen: int = 0
    """With no usage, it is taken to have this many output tokens beyond its text."""
    length: int = 0
    """The model's text had this many characters, once the attempt is over."""
    cut_short: bool = False
    loops_from: int | None = None
    """Its text began to repeat after this many characters."""
    is_loop: bool = False
    """All of it repeats an earlier turn."""
    overruns: tuple[str, int | None] | None = None
    """In watch mode, this event would have cut it at this length or, with None, kept it from being sent."""

    @property
    def length_now(self) -> int:
        return self.attempt.watch.length if self.attempt else self.length

    def output_after(self, length: int, usage: Usage) -> int:
        return round(usage.output * (1 - length / self.length)) if self.length > length else 0


class Meter:
    """Measures a request's calls. Usage that the upstream omits, or a cut hides, is estimated from text."""

    def __init__(self, context: Context) -> None:
        self._context, self._budgets, self._began = context, context.budgets, context.clock.monotonic()
        self._calls: list[_Call] = []
        self._posted: Spend = {}
        self._due, self._closed = _STEP, False
        self.background: BackgroundResponse | None = None
        """The meter was closed while the upstream was still writing this response."""

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def length(self) -> int:
        """Counts the characters that the model has produced in all attempts."""
        return sum(call.length_now for call in self._calls)

    def sent(self, body: bytes, route: Route | None) -> None:
        self.end_attempt()
        info = self._context.info
        model, upstream = (route.model, route.upstream) if route else (info.model, "")
        self._calls.append(_Call(upstream or info.upstream, model, route, len(body)))
        self._due = _STEP
        self.post()

    def reads(self, attempt: Attempt) -> None:
        self._calls[-1].attempt, self._calls[-1].read = attempt, True
        self._calls[-1].is_local = is_local(attempt.head.headers)

    def refused(self) -> None:
        """The latest call counts as a request, and costs no token."""
        if self._calls:
            self._calls[-1].refused = True
            self._context.info.waive_attempt()

    def wrote(self, pieces: Sequence[Piece]) -> bool:
        """Counts an event's text, and returns whether the budgets are due to be charged."""
        call = self._calls[-1]
        call.written += _size(piece[2] for piece in pieces)
        if call.written < self._due:
            return False
        self._due = call.written + _STEP
        return True

    def passed(self, data: bytes) -> None:
        """Takes bytes of the latest reply that the client gets unread."""
        if not (data and self._calls):
            return
        call = self._calls[-1]
        call.unread.add(data)
        if self._context.request.background and not call.id:
            with contextlib.suppress(Unreadable):
                call.id = wire.field(wire.raw_fields(data), "id", str) or ""

    def looped(self, found: Detection, reply: Message) -> None:
        """The latest call's reply, which has got this far, is a loop."""
        call = self._calls[-1]
        if found.span is None:
            call.is_loop = True
        elif call.loops_from is None:
            call.loops_from = call.length_now - max(0, len(looped_text(found, reply)) - found.span.keep)

    def overruns(self, event: str, *, whole: bool) -> None:
        """Enforce mode would have ended the latest call here or, if `whole`, an earlier one."""
        call = self._calls[-1]
        call.overruns = call.overruns or (event, None if whole else call.length_now)

    def saved(self) -> int:
        """Returns at most what the first call had left to write, less all that the others took."""
        taken = self._taken()
        if not (taken and taken[0][0].cut_short):
            return 0
        limit = min(self._context.request.token_limit or _ASSUMED_LIMIT, _HIGHEST_LIMIT)
        retries = sum(CallTotals.of(record).tokens for _, record in taken[1:])
        return max(0, limit - taken[0][1].usage.output - retries)

    def end_attempt(self, *, cut_short: bool = False) -> None:
        if not (self._calls and (attempt := (call := self._calls[-1]).attempt)):
            return
        call.attempt, call.length, call.cut_short = None, attempt.watch.length, cut_short
        call.usage, call.id = attempt.reader.usage, call.id or attempt.reader.id
        if attempt.watch.length and not (call.usage and call.usage.output):
            call.written = sum(size_of(reply.message) for reply in attempt.replies().values())
        if self._budgets and attempt.finished and call.usage and call.usage.output:
            shown = _size(reply.message.reasoning for reply in attempt.replies().values())
            self._context.known(call.route).hidden = max(0, call.usage.reasoning - tokens_in(shown))

    def post(self) -> None:
        """Brings the budgets up to date."""
        if not (budgets := self._budgets) or not self._calls:
            return
        spend = {
            "requests": len(self._calls),
            "seconds": self._context.clock.monotonic() - self._began,
            **budgets.spend_of([record for _, record in self._taken()]),
        }
        budgets.charge({name: amount - self._posted.get(name, 0) for name, amount in spend.items()})
        self._posted = spend

    def committed(self) -> Spend:
        """Returns what ending the latest call cannot save: its input, and its count as a request."""
        assert self._budgets
        inputs = [replace(each, usage=replace(each.usage, output=0)) for _, each in self._taken()[-1:]]
        return {"requests": float("inf"), **self._budgets.spend_of(inputs)}

    def close(self) -> None:
        """Reports the calls, once no more can follow."""
        if self._closed or not self._calls:
            return
        self._closed = True
        self.end_attempt()
        context, last = self._context, self._calls[-1]
        last.usage = last.unread.usage(context.info.dialect, last.usage)
        # A model reasons before it writes, and is paid for that although its reply is cut or given up.
        for call in self._calls if self._budgets else ():
            call.unseen = context.known(call.route).hidden if call.written or not call.read else 0
        goes_on = context.request.background and last.id and not (last.usage and last.usage.output)
        if goes_on:
            last.unseen = max(0, (context.request.token_limit or _ASSUMED_LIMIT) - tokens_in(last.written))
        self.post()
        taken = self._taken()
        if goes_on and not last.refused:
            self.background = self._in_background(last.id, taken.pop()[1])
        for call, record in taken:
            if call.overruns:
                context.report(partial(_report_overrun, call, record.usage))
        context.report(lambda hub: hub.answered(context.info, [record for _, record in taken]))

    def closing(self, latest: Record, changed: Json) -> Closing:
        """Agents read input tokens as their context size, so `usage` has only the last attempt's."""
        self.end_attempt()
        read = [record for call, record in self._taken() if call.read]
        inputs, output = [each.usage.input for each in read] or [0], sum(each.usage.output for each in read)
        estimated = any(each.estimated for each in read)
        info = {
            "rule": latest.rule,
            "action": latest.action,
            "event_id": latest.event,
            "attempts": len(read),
            "usage": {"input_tokens": sum(inputs), "output_tokens": output, "estimated": estimated},
        }
        return Closing(info | changed, Usage(inputs[-1], output))

    def _in_background(self, id: str, estimate: UpstreamCall) -> BackgroundResponse:
        info, budgets = self._context.info, self._budgets
        who = info.id, info.tenant, info.conversation
        response = BackgroundResponse(id, *who, estimate.upstream, estimate.model[:256], estimate.usage.tier)
        if budgets:
            response.held, response.is_priced = dict(budgets.spend_of([estimate])), budgets.limits("cost")
            response.accounts = [account.key for account in budgets.accounts if account.key]
            response.trail = budgets.trail.for_response(id) if budgets.trail else ""
        return response

    def _taken(self) -> list[tuple[_Call, UpstreamCall]]:
        """Returns each call that the upstream took, with the record of its usage so far."""
        calls = [each for each in self._calls if not each.refused]
        given = [(each.attempt.reader.usage if each.attempt else each.usage) or _NO_USAGE for each in calls]
        known = max(given, key=lambda usage: usage.all_input, default=_NO_USAGE)
        taken: list[tuple[_Call, UpstreamCall]] = []
        for call, usage in zip(calls, given, strict=True):
            like = known if known.all_input else Usage(self._guessed(call))
            use: Use = "retries" if taken else "loops" if call.is_loop else "other"
            tier = LOCAL if call.is_local else usage.tier or self._context.request.dearer_tier
            if tier != usage.tier:
                usage = replace(usage, tier=tier)
            estimate = with_estimates(usage, like, call.written + call.unseen * _BYTES_A_TOKEN)
            record = UpstreamCall(call.upstream, call.model, use, *estimate)
            if use == "other" and call.loops_from is not None:
                record.looped = call.output_after(call.loops_from, record.usage)
            taken.append((call, record))
        return taken

    def _guessed(self, call: _Call) -> int:
        """An image's bytes say nothing of its tokens."""
        messages = self._context.history.messages
        if any(message.media for message in messages):
            return tokens_in(sum(map(size_of, messages)))
        return tokens_in(call.body_size)


def _report_overrun(call: _Call, usage: Usage, hub: Hub) -> None:
    assert call.overruns
    event, cut = call.overruns
    hub.overran(
        event, *((usage.all_input, usage.output) if cut is None else (0, call.output_after(cut, usage)))
    )


def with_estimates(given: Usage, like: Usage, written: int) -> tuple[Usage, int]:
    """Fills the gaps in `given` from the input of `like` and the bytes `written`, and counts the guesses."""
    output = given.output or tokens_in(written)
    if given.all_input:
        whole = replace(given, output=output)
    else:
        whole = replace(like, output=output, tier=given.tier or like.tier, beside=given.beside)
    return whole, whole.all_input + whole.output - given.all_input - given.output


def size_of(message: Message) -> int:
    return _size((message.text, message.reasoning, *(call.arguments for call in message.calls)))


def tokens_in(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)


def _size(texts: Iterable[str]) -> int:
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
