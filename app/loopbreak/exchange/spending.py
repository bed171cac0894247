"""The budgets' part in a request: the note near a limit, and the halt at one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopbreak.budget.accounts import Share
from loopbreak.exchange.commands import Hangup, Send, Settle
from loopbreak.exchange.context import Context
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.states import DONE, RELAYING, State
from loopbreak.journal.identity import digest
from loopbreak.policy import budgets as policy
from loopbreak.policy.history import Verdict
from loopbreak_detectors import Detection, Message


class Spending:
    def __init__(self, context: Context, incidents: Incidents) -> None:
        self._context, self._incidents, self._budgets = context, incidents, context.budgets
        self.meter = incidents.meter
        self.reported = False
        """This request is the one that found the budget spent."""

    @property
    def can_pay(self) -> bool:
        self.meter.post()
        return not (self._budgets and self._budgets.spent())

    def note(self) -> Verdict | None:
        """One for each agent of a conversation and each budget, until its limits change."""
        budgets, history = self._budgets, self._context.history
        # With no session, a note on a first prompt would be replayed to everyone who ever sends that prompt.
        if not budgets or not (history.session or history.latest_replies(1)) or budgets.spent():
            return None
        if (share := policy.running_low(budgets)) is None:
            return None
        found = policy.detection(share, budgets, spent=False)
        first = budgets.conversation.raise_flag(self._flag("noted", found, history.session))
        given = any(
            (each.incident, each.action) == (found.incident, "advise") for _, each in history.records()
        )
        return Verdict(found, "advise") if first and not given else None

    def halt(self, *, under_way: bool) -> Detection | None:
        """The spent budget to halt on. It is reported once, however many requests meet it."""
        if not (budgets := self._budgets):
            return None
        share = budgets.spent()
        if share and under_way:
            share = budgets.spent(self.meter.committed())
        return self._found(share) if share else None

    def moved_to(self, state: State, body: bytes, delivered: Callable[[], Sequence[Message]]) -> None:
        """Spend is written before each upstream call, whose `body` this is, and before the response ends."""
        self._context.guarded("budget", lambda: self._charge(state, body, delivered), None)

    def _charge(self, state: State, body: bytes, delivered: Callable[[], Sequence[Message]]) -> None:
        commands, budgets = self._context.commands, self._budgets
        if commands and isinstance(send := commands[-1], Send):
            self.meter.sent(body, send.route)
        elif state is DONE or state is RELAYING:
            self.meter.close() if state is DONE else self.meter.post()
            if budgets and budgets.follows_history and (replies := delivered()):
                anchors = self._context.history.anchors
                budgets.anchors = [key for reply in replies for key in anchors.for_reply(reply)]
        else:
            return
        if budgets:  # Only a hangup goes first, since that stops the spending.
            hangups = (at for at, command in enumerate(commands, 1) if type(command) is Hangup)
            commands.insert(max(hangups, default=0), Settle())

    def _found(self, share: Share) -> Detection | None:
        budgets, incidents = self._budgets, self._incidents
        assert budgets
        found = policy.detection(share, budgets, spent=True)
        self.reported = share.account.raise_flag(self._flag("spent", found))
        if budgets.follows_history and budgets.source and share.account is budgets.conversation:
            budgets.anchors = [budgets.source]  # The client may drop our reply, and ask again.
        if not self._context.enforcing:
            if self.reported:
                record = incidents.record(found, "observe")
                record.would = "halt"
                incidents.report(found, record)
            return None
        return found

    def _flag(self, name: str, found: Detection, *more: str) -> str:
        return f"{name}:{digest(found.incident, self._context.profile.behaviour.mode, *more)}"
