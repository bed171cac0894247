"""What all requests share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from loopbreak.budget.ledger import Ledger
from loopbreak.budget.prices import Prices
from loopbreak.control.overrides import Controls
from loopbreak.events.hub import Hub
from loopbreak.exchange.known_models import KnownModels
from loopbreak.journal.records import Ruling
from loopbreak.proxy.auth import Callers
from loopbreak.proxy.conversation_ids import ConversationIds
from loopbreak.proxy.memory import BodyRoom
from loopbreak.proxy.scheduler import Scheduler
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.store.base import Store
from loopbreak.store.learned_fixes import Fixes


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    profiles: Profiles
    store: Store
    hub: Hub
    controls: Controls
    fixes: Fixes
    callers: Callers
    ids: ConversationIds
    upstreams: Upstreams
    scheduler: Scheduler
    room: BodyRoom
    ledger: Ledger
    prices: Prices
    models: KnownModels = field(default_factory=KnownModels)
    questions: set[asyncio.Task[Ruling]] = field(default_factory=set)
    """Those that the judge has yet to answer. They may outlast their requests."""

    async def drop_questions(self) -> None:
        for task in self.questions:
            task.cancel()
        await asyncio.gather(*self.questions, return_exceptions=True)
