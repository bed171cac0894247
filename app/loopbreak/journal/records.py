"""The journal's records. They are stored as JSON, so a field may be added but never changed."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json

S = TypeVar("S", bound=msgspec.Struct)


class Record(msgspec.Struct, omit_defaults=True):
    """A detection, as the rules get it back on later turns."""

    rule: str
    action: str
    time: float
    incident: str = ""
    state: Json = {}
    event: str = ""
    would: str = ""
    unmended: bool = False
    """A stream loop left the client with no whole answer."""
    stall: bool = False
    """The agent was stuck, and we acted. A later record of the rule `recovery` says that it got on."""
    advised: bool = False
    """The note had a model's advice."""


class Route(msgspec.Struct, omit_defaults=True):
    """A switch to another model."""

    model: str
    until: float
    upstream: str = ""
    instead_of: str = ""
    """The model that the client asked for. Its choice of another ends the switch."""


class FoldedTurn(msgspec.Struct, array_like=True):
    """A repeated turn that the model is not shown."""

    back: int
    """It begins this many messages before the entry's own."""
    size: int
    digest: str
    """The turn is left out only while its messages are the ones that were judged."""


class Entry(msgspec.Struct, omit_defaults=True):
    """Everything that we did at one message."""

    records: list[Record] = []
    note: str = ""
    """Appended to this message."""
    trim: str | None = None
    """Replaces the reasoning of the reply before this message."""
    dialect: str = ""
    """The dialect of `before` and `rewrite`."""
    before: list[Json] = []
    rewrite: Json | None = None
    said: tuple[str, str] | None = None
    """The text and reasoning of `rewrite`."""
    prior_note: str = ""
    """Appended to the prompt or tool result before this reply."""
    next_note: str = ""
    """Appended to the message after this reply."""
    fold: list[FoldedTurn] = []
    route: Route | None = None
    thread: str | None = None
    """With a session, the history that it was made in, from `Thread.listing`."""
    sent: list[str] = []
    """Digests of the reply that it changes, in the forms in which a client may send that back."""
    quotes: list[int] = []
    """The positions among its words of those that the history had too."""
    source: str = ""
    """A digest of that history. While it is the same, none of those words can be gone."""
    doubted: bool = False
    """The upstream once failed with it and not without, which may have been chance."""

    def without_edits(self) -> Entry:
        """Returns only what the rules remember, and any switch."""
        return Entry(self.records, route=self.route)

    @property
    def edits(self) -> bool:
        notes = self.note or self.prior_note or self.next_note
        return bool(notes or self.before or self.fold) or (self.trim, self.rewrite) != (None, None)


class Halt(msgspec.Struct):
    """An error ending, by which a resend of its request is refused."""

    code: Literal["loop_detected", "stopped_by_operator"]
    time: float
    rule: str
    event: str
    reason: str


class Looped(msgspec.Struct, omit_defaults=True):
    """The last loop of a model, or of one conversation with it."""

    time: float
    unmended: bool = False


class Ruling(msgspec.Struct, omit_defaults=True):
    """The judge's or the advisor's answer to one question."""

    verdict: str = ""
    """`stuck`, `progressing` or `unsure`. Empty while the question is open."""
    advice: str = ""
    tools: list[str] = []
    """Those whose calls it was asked about."""
    length: int = 0
    """That of the text it was asked about."""


class Kept(msgspec.Struct, array_like=True):
    """A message of a history that lives upstream, shortened."""

    role: str
    text: str
    reasoning: str
    calls: list[tuple[str, str, str]]
    call_id: str
    is_error: bool
    media: list[str]
    identity: tuple[str, bool]
    program_calls: list[str] = []
    """The ids of the calls that a program made."""
    provider_calls: list[str] = []


class Chain(msgspec.Struct, omit_defaults=True):
    """What a request needs when it names an earlier response in place of its history, or one part of that."""

    conversation: str
    messages: list[Kept]
    link: Json | None = None
    anchors: list[str] = []
    prefixes: list[str] = []
    """Each message's, as `Anchors` had them, since the shortened messages would give others."""
    parts: str = ""
    """The names of the parts that come before `messages`, with spaces between."""
    lost: bool = False
    """The link was too large to keep, and the response cannot be continued without it."""


class StoredResponse(msgspec.Struct):
    """What stands behind the id that a client got after an intervention."""

    attempts: list[tuple[str, str]]
    """Each has its upstream, if that is not the client's own, and its id there. The last gave the ending."""
    fields: Json | None
    """The client got these in place of the last attempt's. It is None if they could not be kept."""


def encode(value: msgspec.Struct) -> bytes:
    return wire.dumps(msgspec.to_builtins(value, builtin_types=(msgspec.Raw,)))


def decode(data: bytes, kind: type[S]) -> S:
    """Raises ValueError."""
    parsed: Any = wire.loads(data)
    return msgspec.convert(parsed, kind)
