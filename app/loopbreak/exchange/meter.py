"""What a request's attempts cost: for its budgets, the totals, and the client after an intervention."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from loopbreak.budget.accounts import Spend
from loopbreak.dialects.base import Closing, Json, Piece, Usage
from loopbreak.events.record import UpstreamCall
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Overran, Spent
from loopbreak.exchange.context import Context
from loopbreak.journal.records import Record, Route
from loopbreak_detectors import Detection, Message
from loopbreak_detectors.repetition import looped_text

_BYTES_A_TOKEN = 4
_STEP = 256
"""Bytes of text between two charges of a stream."""
_ASSUMED_LIMIT, _HIGHEST_LIMIT = 4096, 128_000
"""Tokens at which a loop is taken to end when the request has no limit, and whatever its limit."""


@dataclass(slots=True)
class _Charge:
    """One upstream call."""

    upstream: str
    model: str
    body_size: int
    attempt: Attempt | None = None
    """While it is read."""
    usage: Usage | None = None
    written: int = 0
    """Bytes of the model's text."""
    read: bool = False
    refused: bool = False
    unread: deque[bytes] = field(default_factory=lambda: deque(maxlen=8))
    """The end of a stream that passed unread, where the usage may be."""
    length: int = 0
    """Characters of the model's text, once the attempt is over."""
    cut_short: bool = False
    loops_from: int | None = None
    """Characters before its text began to repeat."""
    is_loop: bool = False
    """All of it repeats an earlier turn."""
    overruns: tuple[str, int | None] | None = None
    """In watch mode, the event, and the length at which it would have been cut or None if never sent."""

    @property
    def length_now(self) -> int:
        return self.attempt.watch.length if self.attempt else self.length

    def output_after(self, length: int, usage: Usage) -> int:
        return round(usage.output * (1 - length / self.length)) if self.length > length else 0


class Meter:
    """Where the upstream reports no usage, or a cut hides it, it is estimated from the length of the text."""

    def __init__(self, context: Context) -> None:
        self._context, self._budgets, self._began = context, context.budgets, context.clock()
        self._charges: list[_Charge] = []
        self._posted: Spend = {}
        self._due, self._closed = _STEP, False

    def sent(self, body: bytes, route: Route | None) -> None:
        self.end_attempt()
        info = self._context.info
        model, upstream = (route.model, route.upstream) if route else (info.model, "")
        self._charges.append(_Charge(upstream or info.upstream, model, len(body)))
        self._due = _STEP
        self.post()

    def reads(self, attempt: Attempt) -> None:
        self._charges[-1].attempt, self._charges[-1].read = attempt, True

    def refused(self) -> None:
        """The latest call counts as a request, and costs no token."""
        if self._charges:
            self._charges[-1].refused = True

    def wrote(self, pieces: Sequence[Piece]) -> bool:
        """For each event, while a budget is set. True if the budgets were charged."""
        charge = self._charges[-1]
        charge.written += _size(piece[2] for piece in pieces)
        if charge.written < self._due:
            return False
        self._due = charge.written + _STEP
        self.post()
        return True

    def passed(self, data: bytes) -> None:
        if self._charges:
            self._charges[-1].unread.append(data)

    def looped(self, found: Detection, reply: Message) -> None:
        """The latest call's reply, which has got this far, is a loop."""
        charge = self._charges[-1]
        if found.span is None:
            charge.is_loop = True
        elif charge.loops_from is None:
            charge.loops_from = charge.length_now - max(0, len(looped_text(found, reply)) - found.span.keep)

    def overruns(self, event: str, *, whole: bool) -> None:
        """Enforce mode would have ended the latest call here or, if `whole`, an earlier one."""
        charge = self._charges[-1]
        charge.overruns = charge.overruns or (event, None if whole else charge.length_now)

    def saved(self) -> int:
        """At most what the first call had left to write, less all that the others took."""
        paid = list(self._paid())
        if not (paid and paid[0][0].cut_short):
            return 0
        limit = min(self._context.request.token_limit or _ASSUMED_LIMIT, _HIGHEST_LIMIT)
        retries = sum(usage.all_input + usage.output for _, usage, _ in paid[1:])
        return max(0, limit - paid[0][1].output - retries)

    def end_attempt(self, *, cut_short: bool = False) -> None:
        if not (self._charges and (attempt := (charge := self._charges[-1]).attempt)):
            return
        charge.attempt, charge.length, charge.cut_short = None, attempt.watch.length, cut_short
        if attempt.streamed and b"usage" in (rest := b"".join(charge.unread)):
            for frame in attempt.framer.feed(rest):
                attempt.reader.read(frame)
        charge.usage = attempt.reader.usage
        if attempt.watch.length and not (charge.usage and charge.usage.output):
            charge.written = sum(size_of(reply.message) for reply in attempt.replies().values())

    def post(self) -> None:
        """Brings the budgets up to date."""
        if not (budgets := self._budgets) or not self._charges:
            return
        paid = list(self._paid())
        spend = {
            "requests": len(self._charges),
            "seconds": max(0, self._context.clock() - self._began),
            "tokens": sum(usage.all_input + usage.output for _, usage, _ in paid),
            "estimated": sum(estimated for _, _, estimated in paid),
            "cost": sum(budgets.price(each.upstream, each.model, usage) for each, usage, _ in paid),
        }
        budgets.charge({name: amount - self._posted.get(name, 0) for name, amount in spend.items()})
        self._posted = spend

    def committed(self) -> Spend:
        """What ending the latest call cannot save. So neither its input nor a request limit cuts it."""
        assert self._budgets
        spend = {"requests": float("inf")}
        for charge, usage, _ in list(self._paid())[-1:]:
            cost = self._budgets.price(charge.upstream, charge.model, replace(usage, output=0))
            spend |= {"tokens": usage.all_input, "cost": cost}
        return spend

    def close(self) -> None:
        if self._closed or not self._charges:
            return
        self._closed = True
        self.end_attempt()
        self.post()
        calls: list[UpstreamCall] = []
        for charge, usage, estimated in self._paid():
            call = UpstreamCall(charge.upstream, charge.model, "other", usage, estimated)
            if calls or charge.is_loop:
                call.use = "retries" if calls else "loops"
            elif charge.loops_from is not None:
                call.looped = charge.output_after(charge.loops_from, usage)
            calls.append(call)
            if charge.overruns:
                event, cut = charge.overruns
                past = (
                    (usage.all_input, usage.output) if cut is None else (0, charge.output_after(cut, usage))
                )
                self._context.commands.append(Overran(event, *past))
        self._context.commands.append(Spent(calls))

    def closing(self, latest: Record, changed: Json) -> Closing:
        """Agents read input tokens as their context size, so `usage` has only the last attempt's."""
        self.end_attempt()
        read = [(usage, estimated) for charge, usage, estimated in self._paid() if charge.read]
        inputs, output = [usage.input for usage, _ in read] or [0], sum(usage.output for usage, _ in read)
        estimated = any(estimated for _, estimated in read)
        info = {
            "rule": latest.rule,
            "action": latest.action,
            "event_id": latest.event,
            "attempts": len(read),
            "usage": {"input_tokens": sum(inputs), "output_tokens": output, "estimated": estimated},
        }
        return Closing(info | changed, Usage(inputs[-1], output))

    def _paid(self) -> Iterator[tuple[_Charge, Usage, int]]:
        """Each call that the upstream took, with its usage and how many of those tokens are estimates."""
        charges = [each for each in self._charges if not each.refused]
        given = [(each.attempt.reader.usage if each.attempt else each.usage) or Usage() for each in charges]
        known = max(given, key=lambda usage: usage.all_input, default=Usage())
        for charge, usage in zip(charges, given, strict=True):
            like = known if known.all_input else Usage(self._guessed(charge))
            yield charge, *with_estimates(usage, like, charge.written)

    def _guessed(self, charge: _Charge) -> int:
        """An image's bytes say nothing of its tokens."""
        messages = self._context.history.messages
        if any(message.media for message in messages):
            return tokens_in(sum(map(size_of, messages)))
        return tokens_in(charge.body_size)


def with_estimates(given: Usage, like: Usage, written: int) -> tuple[Usage, int]:
    """`given` with its gaps filled from the input of `like` and the bytes `written`, and the tokens added."""
    whole = replace(given if given.all_input else like, output=given.output or tokens_in(written))
    return whole, whole.all_input + whole.output - given.all_input - given.output


def size_of(message: Message) -> int:
    return _size((message.text, message.reasoning, *(call.arguments for call in message.calls)))


def tokens_in(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)


def _size(texts: Iterable[str]) -> int:
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
