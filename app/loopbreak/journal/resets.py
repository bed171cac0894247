"""Names the steps of a history, so that the place of an operator's reset can be found again.

A name holds no text and must outlast pruning, so it covers only the step before. It is stored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from loopbreak.journal.identity import identity
from loopbreak_detectors import Message


def step_names(messages: Sequence[Message]) -> list[str]:
    """Returns a name for each message, and an empty one for a system message."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    prompt = reply = ""
    for message in messages:
        if message.role == "system":
            names.append("")
            continue
        own, mixed = identity(message)
        stem = own if mixed else own + prompt + reply
        names.append(f"{stem}{seen[stem]}")
        seen[stem] += 1
        prompt = own[:8] if message.role == "user" else ""
        reply = own[:8] if message.role == "assistant" else reply
    return names
