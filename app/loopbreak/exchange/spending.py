"""The budgets' part in a request: the note near a limit, and the halt at one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopbreak.budget.accounts import Share
from loopbreak.dialects.base import Piece
from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import Stopped
from loopbreak.exchange.incidents import Incidents
from loopbreak.exchange.meter import Meter
from loopbreak.journal.identity import digest
from loopbreak.journal.records import Route
from loopbreak.policy import budgets as policy
from loopbreak.policy.decision import Decision
from loopbreak_detectors import Detection, Message


class Spending:
    """Charges a request's calls to its budgets, and raises Stopped once one of those is spent."""

    def __init__(self, context: Context, meter: Meter, incidents: Incidents) -> None:
        self._context, self._incidents, self._budgets = context, incidents, context.budgets
        self.meter = meter
        self.is_first_to_halt = False
        """This request is the one that found the budget spent, and so reports it."""

    @property
    def can_pay(self) -> bool:
        self.meter.post()
        return not (self._budgets and self._budgets.spent())

    def note(self) -> Decision | None:
        """Returns the note for a budget that runs low. Each agent gets it once, until the limits change."""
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
        return Decision(found, "advise") if first and not given else None

    def check(self) -> None:
        """Stops a request that has not called the upstream yet, if a budget is spent."""
        if self._budgets and (share := self._budgets.spent()):
            self._stop(share)

    def check_under_way(self) -> None:
        """Stops the latest call if a budget is spent, and ending the call would save some of it."""
        if budgets := self._budgets:
            self.meter.post()
            if budgets.spent() and (share := budgets.spent(self.meter.committed())):
                self._stop(share)

    def wrote(self, pieces: Sequence[Piece]) -> None:
        """Takes each event's text, and charges it in steps."""
        if self._budgets and self.meter.wrote(pieces):
            self.check_under_way()

    async def charge_call(self, body: bytes, route: Route | None) -> None:
        """Charges an upstream call and writes that, before the call is made."""
        context = self._context
        if not context.is_billed:
            return
        if not self.meter.has_calls:
            self.check()  # Other requests may have spent the rest while this one waited.
        context.guarded("budget", lambda: self.meter.sent(body, route), None)
        if self._budgets:
            await context.store.save_spend()

    async def settle(self, delivered: Callable[[], Sequence[Message]] = tuple, *, last: bool) -> None:
        """Writes the spend before the client has its ending. Unless that is the `last`, more may follow."""
        context, budgets = self._context, self._budgets

        def charge() -> None:
            self.meter.close() if last else self.meter.post()
            if budgets and (trail := budgets.trail) and (replies := delivered()):
                budgets.hand_on = [key for each in replies for key in trail.for_reply(each)]

        context.guarded("budget", charge, None)
        if not await self.keep_background() and budgets:
            await context.store.save_spend()

    async def keep_background(self) -> bool:
        """Writes the spend and who pays for any response that the upstream is still writing."""
        response, self.meter.background = self.meter.background, None
        if response is None:
            return False
        if self._budgets and response.trail:
            self._budgets.hand_on = [*self._budgets.hand_on, response.trail]
        await self._context.store.keep_background(response)
        return True

    def _stop(self, share: Share) -> None:
        """A spent budget is reported once, however many requests meet it. Watch mode only reports it."""
        budgets, incidents = self._budgets, self._incidents
        assert budgets
        found = policy.detection(share, budgets, spent=True)
        self.is_first_to_halt = share.account.raise_flag(self._flag("spent", found))
        if budgets.source and share.account is budgets.conversation:
            budgets.hand_on = [budgets.source]  # The client may drop our reply, and ask again.
        if self._context.enforcing:
            raise Stopped(found)
        if self.is_first_to_halt:
            record = incidents.record(found, "observe")
            record.would = "halt"
            incidents.report(found, record)

    def _flag(self, name: str, found: Detection, *more: str) -> str:
        return f"{name}:{digest(found.incident, self._context.profile.behaviour.mode, *more)}"
