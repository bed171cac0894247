"""Calls that a model's program makes are that program's business: the model never sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak_detectors.message import Message

_UNSEEN = Message("system")


def own_part(reply: Message) -> Message | None:
    """The reply without its program's calls, or None if those are all that it does."""
    own = tuple(call for call in reply.calls if not call.by_program)
    return reply if len(own) == len(reply.calls) else replace(reply, calls=own) if own else None


def without_programs(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages in their places, with an empty system message for each that is a program's."""
    ids = {call.id for message in messages for call in message.calls if call.by_program}
    if not ids:
        return messages
    return [
        _UNSEEN if message.role == "tool" and message.call_id in ids else own_part(message) or _UNSEEN
        for message in messages
    ]
