"""The end of a history that lives upstream, kept so that the rules can still read it.

It is stored in parts, one for each turn, under a name that covers all that came before. The record of a
response only lists its parts, so each message is stored once.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from loopbreak.dialects.base import Json
from loopbreak.journal.identity import digest, identity, with_identity
from loopbreak.journal.records import Chain, Kept, decode
from loopbreak.store.redact import without_keys
from loopbreak_detectors import Call, Message
from loopbreak_detectors.message import Role

MESSAGES = 120
_TEXT = 4_000
_ARGUMENTS = 16_000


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


@dataclass(frozen=True, slots=True)
class NewChain:
    conversation: str
    link: Json | None
    parts: dict[str, list[Anchored]]
    stored: Collection[str]
    """The parts that the store is known to have."""
    secrets: Sequence[str]

    def record(self) -> Chain:
        return Chain(self.conversation, [], self.link, parts=" ".join(self.parts))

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
    """The first release kept no prefixes, and a name must not be shared by two conversations."""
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
    return with_identity(message, kept.identity)


def shortened(message: Message, secrets: Sequence[str]) -> Message:
    """A new message in the form of the kept ones, so that a repeat still compares equal."""
    return restore(keep(message, secrets))


def keep(message: Message, secrets: Sequence[str]) -> Kept:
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
    )


def _clip(text: str, most: int, secrets: Sequence[str]) -> str:
    text = without_keys(text, secrets)  # Only the rules read this, and a cut could halve a key.
    if len(text) <= most:
        return text
    side = most // 2 - 20
    # Letters, since the rules mask what looks like a random id.
    middle = hashlib.sha256(text[side:-side].encode(errors="surrogatepass")).digest()
    return f"{text[:side]}\n{''.join(chr(ord('g') + byte % 20) for byte in middle[:16])}\n{text[-side:]}"
