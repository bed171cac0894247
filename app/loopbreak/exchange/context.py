"""What one exchange is handed, and all its parts share."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from loopbreak.budget.accounts import Budgets
from loopbreak.control.allowances import Allowances
from loopbreak.dialects.base import Request
from loopbreak.dialects.servers import SERVERS, ModelServer
from loopbreak.events.failures import report_failure
from loopbreak.events.hub import Hub
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Client, Clock, Helper, Store, Upstream, Work
from loopbreak.exchange.known_models import KnownModel, KnownModels
from loopbreak.journal.history import History
from loopbreak.journal.records import Route
from loopbreak.settings.model import Limits, Timeouts
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection, Message

T = TypeVar("T")
log = logging.getLogger("loopbreak")


@dataclass(slots=True, kw_only=True)
class Context:
    """Holds a request as it was read, its settings, and its ways to the outside."""

    history: History
    profile: Profile
    info: RequestInfo
    limits: Limits
    timeouts: Timeouts
    models: KnownModels
    budgets: Budgets | None = None
    allowances: Allowances | None = None
    can_edit: bool = True
    """This is false once the store has failed."""

    client: Client
    upstream: Upstream
    store: Store
    helper: Helper
    hub: Hub
    clock: Clock
    work: Work

    request: Request = field(init=False)
    enforcing: bool = field(init=False)
    makes_reply: bool = field(init=False)
    """This is false for a route that counts or compacts a history, which gets the edits and is not judged."""
    is_billed: bool = field(init=False)

    def __post_init__(self) -> None:
        self.request, self.enforcing = self.history.request, self.profile.behaviour.mode == "enforce"
        self.makes_reply, self.is_billed = self.info.work == "reply", self.info.work != "count"

    def allows(self, found: Detection, reply: Message | None = None, passage: str = "") -> bool:
        """Tells whether the operator has called this repetition no loop. `passage` is its span's text."""
        if not (allowances := self.allowances):
            return False
        if found.span:
            return allowances.cover_passage(found, passage)
        return allowances.cover_steps(found, self.history.messages, reply)

    def known(self, route: Route | None) -> KnownModel:
        """Returns what is known of the request's model, or of the one that it was switched to."""
        info = self.info
        model, upstream = (route.model, route.upstream) if route else (info.model, "")
        return self.models.get(info.tenant, upstream or info.upstream, model)

    def server(self, route: Route | None) -> ModelServer:
        """Returns the model's server. The setting names only the one that the caller addressed."""
        here = route is None or route.upstream in ("", self.info.upstream)
        named = SERVERS.get(self.profile.behaviour.retry.server) if here else None
        return named or self.known(route).server

    def refused(self, route: Route | None) -> set[str]:
        """Returns the options of ours that the model does not take."""
        return self.known(route).refused(self.info.dialect, self.clock.monotonic())

    def report(self, tell: Callable[[Hub], object]) -> None:
        """Tells the hub something, which a job in another thread must not do itself."""
        self.work.on_loop(lambda: tell(self.hub))

    def count(self, name: str, label: str = "") -> None:
        self.report(lambda hub: hub.count(name, label))

    def count_failure(self, cause: ProxyError) -> None:
        """Counts and logs a failure of the upstream. One that becomes an HTTP error is counted as that."""
        log.warning("%s", cause.reason)
        self.count("upstream_errors", cause.code)

    def report_fault(self, place: str, error: Exception) -> None:
        self.report(lambda hub: report_failure(hub, place, error))

    def guarded(self, place: str, work: Callable[[], T], otherwise: T) -> T:
        """Does work that the request can do without, and counts a fault in it."""
        try:
            return work()
        except Exception as error:
            self.report_fault(place, error)
            return otherwise
