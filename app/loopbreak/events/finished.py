"""The record of a finished request. Its log line, its span and the histograms all follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from loopbreak.budget.calls import CallTotals
from loopbreak.events.payload import printable
from loopbreak.events.record import AttemptInfo, Finding

RequestOutcome = Literal[
    "ok", "recovered", "relayed", "halted", "stopped", "budget_spent", "refused", "failed", "abandoned"
]
_LONGEST_NAME = 200


class FinishedRequest(Struct, kw_only=True):
    """This says what a request was and how it ended. It has no conversation text, header or query."""

    client: str
    """The client is given by its network address."""
    method: str
    path: str
    status: int | None
    """There is no status if the request ended before its response began."""
    outcome: RequestOutcome
    error: str
    """The error is our own code for it, or the upstream's status."""
    arrived: float
    """The request arrived at this reading of `time.perf_counter`. Its other times are seconds."""
    first_byte: float | None
    duration: float

    # Only a model request that we could read has the rest.
    id: str = ""
    tenant: str = ""
    conversation: str = ""
    dialect: str = ""
    upstream: str = ""
    model: str = ""
    mode: str = ""
    stream: bool = False
    makes_reply: bool = False
    delay: float | None = None
    """For this long, the request waited for neither the client nor the model."""
    attempts: Sequence[AttemptInfo] = ()
    findings: Sequence[Finding] = ()

    @property
    def usage(self) -> CallTotals:
        """Adds up what the attempts used."""
        return sum((each.usage for each in self.attempts), CallTotals())

    @property
    def finding(self) -> Finding | None:
        """Returns the last finding that was acted on or, failing that, the last that was observed."""
        acted = [each for each in self.findings if each.action != "observe"]
        return next(reversed(acted or self.findings), None)

    def masked(self, secrets: Sequence[str]) -> FinishedRequest:
        """Returns a copy that can be shown, in which what the client chose is short, plain and has no key."""
        method, path, model = (shown_name(each, secrets) for each in (self.method, self.path, self.model))
        return replace(self, method=method, path=path, model=model)


def shown_name(name: str, secrets: Sequence[str]) -> str:
    """Returns a name that a client chose, masked. Escapes lengthen it, so it is clipped again after them."""
    return name and printable(name, _LONGEST_NAME, secrets)[:_LONGEST_NAME]
