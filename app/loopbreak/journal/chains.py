"""The end of a history that lives upstream, kept so that the rules can still read it.

It is stored in parts, one for each turn, under a name that covers all that came before. The record of a
response only lists its parts, so each message is stored once.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.journal.identity import digest, identity, with_identity
from loopbreak.journal.records import Chain, Kept, decode
from loopbreak.store.redact import REACH, redact
from loopbreak_detectors import Call, Message
from loopbreak_detectors.message import Role

MESSAGES = 120
_TEXT = 4_000
_ARGUMENTS = 16_000
KEPT_BYTES = 256 << 10
"""This bounds the input that is kept to continue a halted response, and an answer that no upstream has."""


class Anchored(NamedTuple):
    """A message, with the anchor and the prefix that it had while it was whole."""

    message: Message
    anchor: str
    prefix: str


@dataclass(frozen=True, slots=True)
class Earlier:
    """A stored chain, read."""

    conversation: str
    link: Json | None
    steps: Sequence[Anchored]
    parts: Collection[str] = ()
    """Those that the store has."""
    lost: bool = False


@dataclass(frozen=True, slots=True)
class NewChain:
    conversation: str
    link: Json | None
    parts: dict[str, list[Anchored]]
    stored: Collection[str]
    """The parts that the store is known to have."""
    secrets: Sequence[str]
    needs_link: bool = True
    """Otherwise the upstream can go on from the response's own id, and the link only trims a loop."""

    def record(self) -> Chain:
        fits = len(wire.dumps(self.link)) <= KEPT_BYTES
        link, lost = self.link if fits else None, self.needs_link and not fits
        return Chain(self.conversation, [], link, parts=" ".join(self.parts), lost=lost)

    def part(self, name: str) -> Chain:
        messages, anchors, prefixes = zip(*self.parts[name], strict=True)
        return Chain("", [keep(each, self.secrets) for each in messages], None, list(anchors), list(prefixes))


def in_parts(steps: Sequence[Anchored]) -> dict[str, list[Anchored]]:
    """The latest turns by name. `steps` ends with a reply, as each part does."""
    parts: list[list[Anchored]] = []
    for count, step in enumerate(each for each in reversed(steps) if each.message.role != "system"):
        if step.message.role == "assistant":
            if count >= MESSAGES:
                break
            parts.append([])
        if len(parts[-1]) < MESSAGES:
            parts[-1].append(step)
    return {_name(part): part[::-1] for part in reversed(parts)}


def _name(newest_first: Sequence[Anchored]) -> str:
    """A stored chain may have no prefixes, and a name must not be shared by two conversations."""
    return (newest_first[0].prefix or digest(*(repr(step.message) for step in newest_first)))[:16]


def steps_in(chain: Chain) -> list[Anchored]:
    none = [""] * len(chain.messages)
    rows = zip(chain.messages, chain.anchors or none, chain.prefixes or none, strict=True)
    return [Anchored(restore(kept), anchor, prefix) for kept, anchor, prefix in rows]


def parse_part(stored: bytes) -> list[Anchored]:
    """Raises ValueError."""
    return steps_in(decode(stored, Chain))


def restore(kept: Kept) -> Message:
    calls = tuple(Call(*call, by_program=call[2] in kept.program_calls) for call in kept.calls)
    role = cast(Role, kept.role)
    message = Message(role, kept.text, kept.reasoning, calls, kept.call_id, kept.is_error, tuple(kept.media))
    if kept.provider_calls:
        message = replace(message, provider_calls=tuple(kept.provider_calls))
    return with_identity(message, kept.identity)


def shortened(message: Message, secrets: Sequence[str]) -> Message:
    """A new message in the form of the kept ones, so that a repeat still compares equal."""
    short = restore(kept := keep(message, secrets))
    short.memo[keep] = kept
    return short


def keep(message: Message, secrets: Sequence[str]) -> Kept:
    if keep in message.memo:  # The mask of a mask would be a different one.
        return cast(Kept, message.memo[keep])
    calls = [(call.name, _clip(call.arguments, _ARGUMENTS, secrets), call.id) for call in message.calls]
    text, reasoning = _clip(message.text, _TEXT, secrets), _clip(message.reasoning, _TEXT, secrets)
    media, made = list(message.media), [call.id for call in message.calls if call.by_program]
    return Kept(
        message.role,
        text,
        reasoning,
        calls,
        message.call_id,
        message.is_error,
        media,
        identity(message),
        made,
        list(message.provider_calls),
    )


def _clip(text: str, most: int, secrets: Sequence[str]) -> str:
    if len(text) <= most:
        return redact(text, secrets, _mask)
    side = most // 2 - 20
    # It is masked before the cut, which could halve a key.
    start, end = (redact(each, secrets, _mask) for each in (text[: side + 600], text[-side - REACH :]))
    return f"{start[:side]}\n{_letters(text[side:-side], 16)}\n{end[-side:]}"


def _mask(secret: str) -> str:
    """Calls that differ only in a token, as in paging, must still differ. So few letters give none away."""
    return _letters(secret, min(3, len(secret) // 4)).ljust(len(secret), "*")


def _letters(text: str, count: int) -> str:
    """Returns a digest in letters, since the rules mask what looks like a random id."""
    return "".join(
        chr(ord("g") + byte % 20)
        for byte in hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:count]
    )
