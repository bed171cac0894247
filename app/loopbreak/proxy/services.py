"""What all requests share."""

from __future__ import annotations

from dataclasses import dataclass, field

from loopbreak.control.overrides import Controls
from loopbreak.dialects.cache import MessageCache
from loopbreak.events.hub import Hub
from loopbreak.exchange.known_models import KnownModels
from loopbreak.proxy.auth import Callers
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
    upstreams: Upstreams
    cache: MessageCache
    models: KnownModels = field(default_factory=KnownModels)
