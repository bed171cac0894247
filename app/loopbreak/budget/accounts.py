"""Running totals, and the limits that one request is held to."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from loopbreak.budget.calls import CallTotals, UpstreamCall
from loopbreak.dialects.base import Usage
from loopbreak.settings.model import Budget

Spend = Mapping[str, float]
"""By the measures of a budget. `estimated` is a part of `tokens`, and any other name is a flag."""
BUDGET = "budget"
"""Stands for the rule in a budget's note or halt, which is no loop."""
MEASURES = tuple(Budget.model_fields)


class Account:
    """What the store last had, and what this process has added since. The store's format is a `Spend`."""

    def __init__(self, key: str, changed: Callable[[Account], None] = lambda account: None) -> None:
        self.key, self._changed = key, changed
        self._stored: Spend = {}
        self._unsent: defaultdict[str, float] = defaultdict(float)
        self._lock = threading.Lock()  # Large requests are handled in threads.

    def add(self, spend: Spend) -> None:
        with self._lock:
            for name, amount in spend.items():
                self._unsent[name] += amount
        self._changed(self)

    def total(self, name: str) -> float:
        with self._lock:
            return self._stored.get(name, 0) + self._unsent.get(name, 0)

    def totals(self) -> Spend:
        return {name: self.total(name) for name in {*self._stored, *self.unsent()}}

    def raise_flag(self, name: str) -> bool:
        """False if it was raised already."""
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
    """How much of one limit is used."""

    section: str
    """The table of settings that has the limit."""
    measure: str
    used: float
    limit: float
    account: Account

    @property
    def part(self) -> float:
        return round(self.used / self.limit, 9)


@dataclass(slots=True)
class Budgets:
    """Those of one request. `conversation` is charged even if only a wider budget is set."""

    conversation: Account
    limited: Sequence[tuple[str, Budget, Account]]
    price: Callable[[str, str, Usage], float]
    """By upstream and model. Always 0 unless a cost budget is set."""
    follows_history: bool = False
    """With no session, the conversation's total is handed on from each reply to the next request."""
    anchors: Sequence[str] = field(default_factory=list)
    """Where it is handed on, once that is known."""
    source: str = ""
    """The anchor at which it was found."""
    space: str = ""
    """Comes before each anchor, to keep tenants and resets apart."""
    reset: str = ""
    """The id of the conversation's last reset."""

    @property
    def accounts(self) -> list[Account]:
        return list(dict.fromkeys([self.conversation, *(account for _, _, account in self.limited)]))

    def spend_of(self, calls: Sequence[UpstreamCall]) -> Spend:
        """Returns the `tokens`, `estimated` and `cost` of these calls, and charges nothing."""
        totals = sum(map(CallTotals.of, calls), CallTotals())
        cost = sum(self.price(call.upstream, call.model, call.usage) for call in calls)
        return {"tokens": totals.tokens, "estimated": totals.estimated, "cost": cost}

    def charge(self, spend: Spend) -> None:
        for account in self.accounts:
            account.add(spend)

    def shares(self) -> Iterator[Share]:
        for section, budget, account in self.limited:
            for measure in MEASURES:
                if limit := getattr(budget, measure):
                    yield Share(section, measure, account.total(measure), limit, account)

    def spent(self, less: Spend | None = None) -> Share | None:
        """A limit that is reached, even without `less`."""
        for share in self.shares():
            reduced = replace(share, used=share.used - less.get(share.measure, 0)) if less else share
            if reduced.part >= 1:
                return share
        return None
