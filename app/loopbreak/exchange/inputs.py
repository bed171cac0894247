"""All that can happen to an exchange."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.journal.records import Entry, Ruling
from loopbreak.policy.judge import JudgeQuestion


class Input(Struct, frozen=True):
    pass


class Begin(Input, frozen=True):
    """The request has been read, and its journal entries loaded."""


class Advised(Input, frozen=True):
    """Answers `Consult`."""

    paragraphs: Sequence[str] = ()
    can_edit: bool = True
    """False if the store takes no write, so that a retry could not be replayed."""


class Judged(Input, frozen=True):
    """Answers `Refer`. A judge that is down or slow is `unsure`."""

    ruling: Ruling


class JudgedMeanwhile(Input, frozen=True):
    referral: JudgeQuestion
    ruling: Ruling


class Claimed(Input, frozen=True):
    """Answers `Claim`, with the entry that counts: ours, another request's, or None if the store failed."""

    entry: Entry | None


class Saved(Input, frozen=True):
    """Answers `Save`."""

    written: bool = True


class Opened(Input, frozen=True):
    """Answers `Send`: the upstream's response has begun."""

    status: int
    headers: Headers = []
    """Those that may go to the client. One that names an encoding means that we cannot read the body."""
    error: bytes = b""
    """The start of the body, for an error status."""
    true_type: bytes | None = None
    """The content type that the body's first bytes show, where its label is not what was asked for."""

    def header(self, name: bytes) -> bytes:
        return next((value.lower() for each, value in self.headers if each == name), b"")


class Received(Input, frozen=True):
    """More of the upstream's body."""

    data: bytes


class Ended(Input, frozen=True):
    """The upstream's body is complete. It comes again as often as the exchange reads on."""


class Failed(Input, frozen=True):
    """The upstream could not be reached, broke off or fell silent."""

    cause: ProxyError


class Tick(Input, frozen=True):
    """About once a second, while the exchange waits."""


class Stopped(Input, frozen=True):
    """The operator stops the reply."""


class Closed(Input, frozen=True):
    """The last input: the response is over, the client has left, or the proxy is shutting down."""
