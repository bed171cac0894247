"""The end of a history that lives upstream, kept so that the rules can still read it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import cast

from loopbreak.journal.identity import identity, with_identity
from loopbreak.journal.records import Kept
from loopbreak.store.redact import without_keys
from loopbreak_detectors import Call, Message
from loopbreak_detectors.message import Role

MESSAGES = 120
_TEXT = 4_000
_ARGUMENTS = 16_000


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
