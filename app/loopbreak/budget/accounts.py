"""Running totals, and the limits that one request is held to."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from loopbreak.budget.calls import CallTotals, UpstreamCall
from loopbreak.budget.trail import Trail
from loopbreak.dialects.base import Usage
from loopbreak.settings.model import Budget

Spend = Mapping[str, float]
"""Spend has an amount for each measure. `estimated` is a part of `tokens`, and any other name is a flag."""
BUDGET = "budget"
"""This name stands for the rule in a budget's note or halt, which is no loop."""
MEASURES = tuple(Budget.model_fields)
PriceOf = Callable[[str, str, Usage], float]
"""This prices usage by upstream and model."""


def spend_of(calls: Sequence[UpstreamCall], price: PriceOf) -> Spend:
    """Returns the `tokens`, `estimated` and `cost` of these calls."""
    parts = [part for call in calls for part in call.billed()]
    totals = sum(map(CallTotals.of, parts), CallTotals())
    cost = sum(price(part.upstream, part.model, part.usage) for part in parts)
    return {"tokens": totals.tokens, "estimated": totals.estimated, "cost": cost}


class Account:
    """An account is a running total: what the store last had, and what this process has added since."""

    def __init__(self, key: str, changed: Callable[[Account], None] | None = None) -> None:
        """An account that is kept in the store has someone to tell that it has `changed`."""
        self.key, self._changed, self.is_stored = key, changed, changed is not None
        self._stored: Spend = {}
        self._unsent: defaultdict[str, float] = defaultdict(float)
        self._lock = threading.Lock()  # Large requests are handled in threads.

    def add(self, spend: Spend) -> None:
        with self._lock:
            for name, amount in spend.items():
                self._unsent[name] += amount
        if self._changed:
            self._changed(self)

    def total(self, name: str) -> float:
        with self._lock:
            return self._stored.get(name, 0) + self._unsent.get(name, 0)

    def totals(self) -> Spend:
        return {name: self.total(name) for name in {*self._stored, *self.unsent()}}

    def raise_flag(self, name: str) -> bool:
        """Marks something as done for this account, and returns False if it was marked already."""
        if self.total(name):
            return False
        self.add({name: 1})
        return True

    def unsent(self) -> Spend:
        with self._lock:
            return {name: amount for name, amount in self._unsent.items() if amount}

    def synced(self, stored: Spend, sent: Spend) -> None:
        with self._lock:
            self._stored = stored
            for name, amount in sent.items():
                self._unsent[name] -= amount


@dataclass(frozen=True, slots=True)
class Share:
    """A share says how much of one limit is used."""

    section: str
    """This table of the settings has the limit."""
    measure: str
    used: float
    limit: float
    account: Account

    @property
    def part(self) -> float:
        return round(self.used / self.limit, 9)


@dataclass(slots=True)
class Budgets:
    """These are the limits that hold for one request, and the accounts that it is charged to.

    `conversation` is charged even if only a wider budget is set.
    """

    conversation: Account
    limited: Sequence[tuple[str, Budget, Account]]
    price: PriceOf
    """It gives 0 unless a cost budget is set."""
    trail: Trail | None = None
    """With no session, the conversation's total is handed on from each reply to the next request."""
    hand_on: Sequence[str] = field(default_factory=list)
    """The conversation's total is left at these keys, once they are known."""
    source: str = ""
    """The conversation's total was found at this key."""
    reset: str = ""
    """This is the id of the conversation's last reset."""

    @property
    def accounts(self) -> list[Account]:
        return list(dict.fromkeys([self.conversation, *(account for _, _, account in self.limited)]))

    def spend_of(self, calls: Sequence[UpstreamCall]) -> Spend:
        """Returns the `tokens`, `estimated` and `cost` of these calls, and charges nothing."""
        return spend_of(calls, self.price)

    def limits(self, *measures: str) -> bool:
        """Tells whether any of these measures has a limit."""
        return any(getattr(budget, measure) for _, budget, _ in self.limited for measure in measures)

    def charge(self, spend: Spend) -> None:
        for account in self.accounts:
            account.add(spend)

    def shares(self) -> Iterator[Share]:
        for section, budget, account in self.limited:
            for measure in MEASURES:
                if limit := getattr(budget, measure):
                    yield Share(section, measure, account.total(measure), limit, account)

    def spent(self, less: Spend | None = None) -> Share | None:
        """Returns a limit that is reached, even when `less` is taken off what was used."""
        for share in self.shares():
            reduced = replace(share, used=share.used - less.get(share.measure, 0)) if less else share
            if reduced.part >= 1:
                return share
        return None
