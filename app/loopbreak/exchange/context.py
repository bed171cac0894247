"""What the parts of one exchange share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from loopbreak.budget.accounts import Budgets
from loopbreak.control.allowances import Allowances
from loopbreak.dialects.base import Request
from loopbreak.dialects.servers import SERVERS, ModelServer
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.commands import Command, Faulted
from loopbreak.exchange.known_models import KnownModel, KnownModels
from loopbreak.journal.history import History
from loopbreak.journal.records import Route
from loopbreak.settings.model import Limits
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection, Message

T = TypeVar("T")


@dataclass(slots=True)
class Context:
    history: History
    profile: Profile
    info: RequestInfo
    limits: Limits
    keepalive: float
    """Seconds between no-op events while the client is sent nothing."""
    clock: Callable[[], float]
    can_edit: bool = True
    """False once the store has failed."""
    makes_reply: bool = True
    """False for a route that only counts tokens, which gets the edits and is not judged."""
    models: KnownModels = field(default_factory=KnownModels)
    budgets: Budgets | None = None
    """None if none is set."""
    allowances: Allowances | None = None
    commands: list[Command] = field(default_factory=list)
    """Those that the input in hand has caused so far."""

    @property
    def request(self) -> Request:
        return self.history.request

    @property
    def enforcing(self) -> bool:
        return self.profile.behaviour.mode == "enforce"

    def allows(self, found: Detection, reply: Message | None = None, passage: str = "") -> bool:
        """Whether the operator has called this repetition no loop. `passage` is the text of its span."""
        if not (allowances := self.allowances):
            return False
        if found.span:
            return allowances.cover_passage(found, passage)
        return allowances.cover_steps(found, self.history.messages, reply)

    def known(self, route: Route | None) -> KnownModel:
        """Of the request's model, or of the one that it was switched to."""
        info, route = self.info, route or Route(self.info.model, 0)
        return self.models.get(info.tenant, route.upstream or info.upstream, route.model)

    def server(self, route: Route | None) -> ModelServer:
        """The setting is about the upstream that the caller addressed."""
        here = route is None or route.upstream in ("", self.info.upstream)
        return (SERVERS.get(self.profile.behaviour.retry.server) if here else None) or self.known(
            route
        ).server

    def refused(self, route: Route | None) -> set[str]:
        return self.known(route).refused(self.info.dialect, self.clock())

    def guarded(self, place: str, work: Callable[[], T], otherwise: T) -> T:
        """For work that the request can do without."""
        try:
            return work()
        except Exception as error:
            self.commands.append(Faulted(place, error))
            return otherwise
