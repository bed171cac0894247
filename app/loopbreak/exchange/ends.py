"""The ways in which an attempt can end."""

from __future__ import annotations

from msgspec import Struct

from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head
from loopbreak.policy.decision import Decision
from loopbreak.policy.fit import Flaw
from loopbreak_detectors import Detection


class Answered(Struct, frozen=True):
    """Nothing speaks against the reply, so the client gets it as far as the upstream wrote it."""

    attempt: Attempt
    complete: bool = True
    """This is false for a stream that stopped short or failed, which must get no ending of ours."""


class Looped(Struct, frozen=True):
    """The reply loops, or makes a call that would go on with a loop."""

    attempt: Attempt
    decision: Decision


class Misfit(Struct, frozen=True):
    """A retry did not loop, and did not mend the answer either."""

    attempt: Attempt
    flaw: Flaw


class Reported(Struct, frozen=True):
    """The last retry has said what the model found out, which is all that it was asked for."""

    text: str


class Amended(Struct, frozen=True):
    """The upstream did not take something of ours, and the request is ready to go again without it."""

    how: str = "refused"
    """The attempt's span ends with this word."""


class Refused(Struct, frozen=True):
    """The upstream will not give a retry any reply that we can use."""


class Broken(Struct, frozen=True):
    """The upstream could not be reached, broke off, fell silent or went over a limit."""

    cause: ProxyError
    abrupt: bool = False
    """The client is to see the same break as it would without us, and no error of ours."""


class Unread(Struct, frozen=True):
    """The upstream's response passes as it came: from this `head` on, or else from where we were in it."""

    head: Head | None = None
    complete: bool = False
    """The head holds all of the body."""


End = Answered | Looped | Misfit | Reported | Amended | Refused | Broken | Unread


class Stopped(Exception):
    """The operator or a spent budget ends the request, whatever it was waiting for."""

    def __init__(self, found: Detection) -> None:
        super().__init__(found.summary)
        self.found = found
