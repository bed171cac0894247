"""What replies and refusals have shown of each model, for its later requests."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopbreak.dialects.servers import UNKNOWN, ModelServer

_MOST = 1000
_REFUSAL_SECONDS = 3600
"""A server may be upgraded, and a refusal may have had another cause."""


@dataclass(slots=True)
class KnownModel:
    """Holds what we have seen of one model at one upstream."""

    server: ModelServer = UNKNOWN
    """Some servers show themselves only at the end of a reply, which a cut never reaches."""
    heartbeats: bool = False
    """It sends white space while a whole reply is written, which its clients' timeouts may rely on."""
    timed_out: float = -math.inf
    """At this time, a client gave up waiting for one of its whole replies."""
    hidden: int = 0
    """Its latest reply was billed this many reasoning tokens that it did not show."""
    _refusals: dict[tuple[str, str], float] = field(default_factory=dict)

    def refused(self, dialect: str, now: float) -> set[str]:
        """Returns the options of ours that the model does not take."""
        refusals = list(self._refusals.items())
        return {name for (api, name), when in refusals if api == dialect and now - when < _REFUSAL_SECONDS}

    def remember(self, dialect: str, names: Iterable[str], now: float) -> None:
        self._refusals.update({(dialect, name): now for name in names})

    def forget(self, dialect: str, names: Iterable[str]) -> None:
        for name in names:
            self._refusals.pop((dialect, name), None)


class KnownModels:
    """Keeps the models that were used last. Each tenant has its own, as a reply may echo its request."""

    def __init__(self) -> None:
        self._models: dict[tuple[str, str, str], KnownModel] = {}
        self._lock = threading.Lock()  # Large requests are handled in threads.

    def get(self, tenant: str, upstream: str, model: str) -> KnownModel:
        key = tenant, upstream, model[:100]
        with self._lock:
            known = self._models.pop(key) if key in self._models else KnownModel()
            self._models[key] = known
            if len(self._models) > _MOST:
                del self._models[next(iter(self._models))]
        return known
