"""What an exchange asks of its driver. With no command left, the driver reads from the upstream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from loopbreak.dialects.servers import UNKNOWN, ModelServer
from loopbreak.events.record import Incident, UpstreamCall
from loopbreak.exchange.errors import Headers, ProxyError
from loopbreak.journal.chains import NewChain
from loopbreak.journal.records import Entry, Halt, Looped, Route
from loopbreak.policy.judge import JudgeQuestion
from loopbreak_detectors import Detection, Message


class Command(Struct, frozen=True):
    """Commands are carried out in order."""


# To the client


class Respond(Command, frozen=True):
    status: int
    headers: Headers
    own: bool = False
    """No response of the upstream's is behind it."""


class Heartbeat(Command, frozen=True):
    """White space before a whole reply. The first sends the head, so any later status can only be 200."""

    headers: Headers
    data: bytes


class Write(Command, frozen=True):
    data: bytes


class Finish(Command, frozen=True):
    """The response is at its end. If it is not `whole`, the client must see the connection break."""

    data: bytes = b""
    whole: bool = True
    pause: float = 0
    """Seconds to wait before it."""


class Refuse(Command, frozen=True):
    """The whole response is an error of our own."""

    refusal: ProxyError


# To the upstream and the store


class Hangup(Command, frozen=True):
    """Close the upstream's response now, which is what stops a model."""

    how: str = "cut"
    server: ModelServer = UNKNOWN
    """Some need to be told as well."""


class Retract(Command, frozen=True):
    """Overwrite the entries whose edits the upstream rejects."""

    entries: Sequence[tuple[Sequence[str], Entry]]


class KeepHalt(Command, frozen=True):
    key: str
    halt: Halt


class Settle(Command, frozen=True):
    """Write what the request has spent so far."""


class Question(Command, frozen=True):
    """Always last in its list. Nothing is read from the upstream until the answer has come as an input."""


class Send(Question, frozen=True):
    """Call the upstream. Answered by `Opened` or `Failed`."""

    body: bytes | None
    """None means the client's own bytes."""
    route: Route | None = None
    list_headers: Mapping[str, str] = {}
    """Items to add to headers that are comma-separated lists."""
    streams: bool = False
    """It asks for a stream, and the client did not."""
    is_retry: bool = False


class Consult(Question, frozen=True):
    """Get the learned fix and the advisor's opinion that a detection asks for. Answered by `Advised`."""

    detection: Detection
    for_retry: bool = False
    """First find out whether its edit could be written."""


class Refer(Question, frozen=True):
    """Ask the judge about a reply that would be stopped. Answered by `Judged`."""

    referral: JudgeQuestion


class Claim(Question, frozen=True):
    """Write the entry of the request's last message, unless a twin request did. Answered by `Claimed`."""

    anchors: Sequence[str]
    entry: Entry
    lessons: Sequence[Detection] = ()
    """Detections that may have a fix to learn."""


class Save(Question, frozen=True):
    """Write what is kept of the reply. Answered by `Saved`."""

    entries: Sequence[tuple[Sequence[str], Entry]] = ()
    replies: Sequence[Message] = ()
    """What the client gets, and so will send back."""
    chain: tuple[str, NewChain] | None = None
    lessons: Sequence[Detection] = ()
    looped: Mapping[str, Looped] = {}
    stale: Sequence[str] = ()
    """Anchors that may hold the edits of an earlier reply in the same words. They are cleared first."""
    asked: str = ""
    """The key by which the same request, sent again, knows to clear them."""


# To the operator and the judge


class Report(Command, frozen=True):
    """Never waits behind another command, so a client that stalls or leaves loses the operator nothing."""


class Count(Report, frozen=True):
    name: str
    label: str = ""
    warning: str = ""
    """For the log."""


class Spent(Report, frozen=True):
    """What all of a request's attempts took."""

    calls: Sequence[UpstreamCall]


class Overran(Report, frozen=True):
    """In watch mode, what was spent past the point where this event's loop would have been stopped."""

    event: str
    input: int
    output: int


class ReferMeanwhile(Report, frozen=True):
    """Ask the judge, and go on. For a text, `JudgedMeanwhile` follows if the request is still open."""

    referral: JudgeQuestion


class Detected(Report, frozen=True):
    incident: Incident


class Resolved(Report, frozen=True):
    incident: Incident


class Escalated(Report, frozen=True):
    """In watch mode, an incident that was reported earlier would now get this action."""

    event: str
    would: str
    note: str


class Faulted(Report, frozen=True):
    """Our own code raised."""

    place: str
    error: Exception
