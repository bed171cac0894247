"""What a request's attempts cost: for its budgets, the totals, and the client after an intervention."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from loopbreak.budget.accounts import Spend
from loopbreak.dialects.base import Closing, Json, Piece, Usage
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Spent
from loopbreak.exchange.setup import Setup
from loopbreak.journal.records import Record, Route
from loopbreak_detectors import Message

_BYTES_A_TOKEN = 4
_STEP = 256
"""Bytes of text between two charges of a stream."""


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


class Meter:
    """Where the upstream reports no usage, or a cut hides it, it is estimated from the length of the text."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._budgets, self._began = setup, setup.budgets, setup.clock()
        self._charges: list[_Charge] = []
        self._posted: Spend = {}
        self._due, self._closed = _STEP, False

    def sent(self, body: bytes, route: Route | None) -> None:
        self.end_attempt()
        info = self._setup.info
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

    def end_attempt(self) -> None:
        if not (self._charges and (attempt := (charge := self._charges[-1]).attempt)):
            return
        charge.attempt = None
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
            "seconds": max(0, self._setup.clock() - self._began),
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
        paid = list(self._paid())
        total = Usage(sum(each.all_input for _, each, _ in paid), sum(each.output for _, each, _ in paid))
        self._setup.commands.append(Spent(total, sum(estimated for _, _, estimated in paid)))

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
        messages = self._setup.history.messages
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
