"""Names the last step of a request, so that a halt is found again however an agent reshapes its resend.

Agents change their tools, rewrite their first message, add reminders and append the reply that failed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loopbreak.journal.anchors import Anchors
from loopbreak.journal.identity import digest, identity
from loopbreak_detectors import Message
from loopbreak_detectors.steps.user_messages import own_words

_REACH = 12
"""How many messages may follow a halted step before the request is taken for a new one."""


def words_of(message: Message) -> str:
    """Returns a digest of a prompt or a result without its reminders, or nothing if it has only those."""
    found: str | None = message.memo.get(words_of)
    if found is None:
        text = own_words(message.text)
        found = message.memo[words_of] = digest(text, *message.media) if text or message.media else ""
    return found


def last_steps(messages: Sequence[Message]) -> Iterator[int]:
    """Yields the messages that a request since the last tool result can have ended with, newest first."""
    for at in reversed(range(len(messages))[-_REACH:]):
        message = messages[at]
        if message.role == "tool" or (message.role == "user" and (message.media or own_words(message.text))):
            yield at
        if message.role == "tool":
            return


def halt_key(messages: Sequence[Message], at: int, anchors: Anchors, session: str, model: str) -> str:
    """Another model is a fresh start."""
    message = messages[at]
    if anchors.keys[at].startswith("r:"):
        step = message.call_id
    elif session:
        # Sub-agents share a session and can take the same step, so their prompts must tell them apart.
        names = (identity(each)[0] if each.role == "assistant" else words_of(each) for each in messages[:at])
        step = digest(*filter(None, names), words_of(message))
    else:
        step = anchors.prefixes[at]
    return f"halt:{digest(session, step, model)}"
