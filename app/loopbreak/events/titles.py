"""The few words by which an operator knows a conversation or a live stream. They are masked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from loopbreak.store.redact import REACH, brief, head, redact, tail
from loopbreak_detectors import Message

TITLE_LENGTH, INSTRUCTION_LENGTH, _LATEST_LENGTH = 120, 2000, 2000
GAP = "[…]"
"""This line stands for the middle of an instruction that is too long to keep."""
_MESSAGES, _CHARACTERS = 12, 200_000
"""The task is looked for only this far into a conversation."""
_NEAR = 600
"""Text this near to a cut is masked too, so that a key across the cut is known."""
_FROM_THE_HARNESS = re.compile(
    r"<(system-reminder|environment\w{0,8}|user_instructions|INSTRUCTIONS|session_context|ide_\w{1,20}"
    r"|local-command-\w{1,20})>.*?(?:</\1>|\Z)|\A# AGENTS\.md instructions[^\n]*|</?(?:task|user_\w{1,8})>",
    re.DOTALL,
)


def title_of(messages: Sequence[Message], secrets: Sequence[str]) -> str:
    """Returns the first line that the user wrote. Agents describe their surroundings before it."""
    return brief(next(_prompts(messages), "").partition("\n")[0].strip(), TITLE_LENGTH, secrets)


def instruction_of(messages: Sequence[Message], secrets: Sequence[str]) -> str:
    """Returns what the user wrote before the model first answered. A long text keeps its start and end."""
    text, half = "\n".join(_prompts(messages)), INSTRUCTION_LENGTH // 2 - len(GAP)
    if len(text) <= INSTRUCTION_LENGTH:
        return redact(text, secrets)
    # Only a private key reaches far, and masking that much takes longer than a short request does.
    reach = REACH if "PRIVATE KEY" in text[-half - REACH :] else _NEAR
    start, end = redact(text[: half + _NEAR], secrets), redact(text[-half - reach :], secrets)
    return f"{head(start, half)}\n{GAP}\n{tail(end, half)}"


def first_line(masked: str) -> str:
    """Returns the first line of a text that is masked already, clipped to the length of a title."""
    line = masked.partition("\n")[0].strip()
    return line if len(line) <= TITLE_LENGTH else line[: TITLE_LENGTH - 1] + "…"


def latest_of(reply: Message, secrets: Sequence[str]) -> str:
    """Returns the end of a reply, without a last word that may be half of a key."""
    calls = [f"{call.name}({call.arguments[-REACH:]}" for call in reply.calls[-1:]]
    parts = [reply.reasoning[-REACH:], reply.text[-REACH:], *calls]
    text = redact("\n".join(filter(None, parts))[-REACH:], secrets)
    return tail(head(text + " ", len(text)), _LATEST_LENGTH)


def _prompts(messages: Sequence[Message]) -> Iterator[str]:
    """Yields the user's own words in each message, until the model has answered some."""
    has_spoken = False
    for message in messages[:_MESSAGES]:
        if message.role == "assistant" and has_spoken:
            return
        if message.role == "user" and (own := _FROM_THE_HARNESS.sub("", message.text[:_CHARACTERS]).strip()):
            has_spoken = True
            yield own
