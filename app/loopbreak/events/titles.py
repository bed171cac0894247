"""The few words by which an operator knows a conversation or a live stream. They are masked."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loopbreak.store.redact import REACH, brief, head, redact, tail
from loopbreak_detectors import Message

TITLE_LENGTH, _LATEST_LENGTH = 120, 300
_MESSAGES, _CHARACTERS = 12, 200_000
"""The task is looked for only this far into a conversation."""
_FROM_THE_HARNESS = re.compile(
    r"<(system-reminder|environment\w{0,8}|user_instructions|INSTRUCTIONS|session_context|ide_\w{1,20}"
    r"|local-command-\w{1,20})>.*?(?:</\1>|\Z)|\A# AGENTS\.md instructions[^\n]*|</?(?:task|user_\w{1,8})>",
    re.DOTALL,
)


def title_of(messages: Sequence[Message], secrets: Sequence[str]) -> str:
    """Returns the first line that the user wrote. Agents describe their surroundings before it."""
    for message in messages[:_MESSAGES]:
        if message.role == "user" and (own := _FROM_THE_HARNESS.sub("", message.text[:_CHARACTERS]).strip()):
            return brief(own.partition("\n")[0].strip(), TITLE_LENGTH, secrets)
    return ""


def latest_of(reply: Message, secrets: Sequence[str]) -> str:
    """Returns the end of a reply, without a last word that may be half of a key."""
    calls = [f"{call.name}({call.arguments[-REACH:]}" for call in reply.calls[-1:]]
    parts = [reply.reasoning[-REACH:], reply.text[-REACH:], *calls]
    text = redact("\n".join(filter(None, parts))[-REACH:], secrets)
    return tail(head(text + " ", len(text)), _LATEST_LENGTH)
