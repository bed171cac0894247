"""The anchors under which the first release wrote its edits. They are read, and never written.

They cover only the step before, so other people's conversations under the same key can have them too.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.journal.identity import identity
from loopbreak_detectors import Message


def anchors(messages: Sequence[Message]) -> list[str]:
    """One for each message, and an empty one for a system message."""
    found: list[str] = []
    seen: dict[str, int] = {}
    before = reply = ""
    for message in messages:
        if (role := message.role) == "system":
            found.append("")
            continue
        own, mixed = identity(message)
        stem = own if mixed else f"{own}{before}{reply}"
        count = seen[stem] = seen.get(stem, -1) + 1
        found.append(f"{stem}{count}")
        before = own[:8] if role == "user" else ""
        if role == "assistant":
            reply = own[:8]
    return found


def spare_anchors(messages: Sequence[Message]) -> dict[str, int]:
    """For the oldest step with counted ids, in case the client pruned the step before it."""
    found: dict[str, int] = {}
    for index, message in enumerate(messages):
        if message.role == "assistant" and found:
            break
        own, mixed = identity(message)
        if (message.calls or message.call_id) and not mixed:
            found["~" + own] = index
    return found
