"""A ReAct transcript that grows inside one message, read as the turns that it records."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loopbreak_detectors.message import Message

_READ = 200_000
"""The message is a new one in each request, so only its end is read."""
_MOST_TURNS = 64
_LABEL = re.compile(r"^(Thought|Action|Observation|Question|Final Answer)(?: \d{1,4})?:", re.M)


def unfolded(messages: Sequence[Message]) -> list[Message]:
    """Replies and their results, if the last message is a scratchpad that the model is to go on with."""
    if not messages or "\nObservation" not in messages[-1].text[-_READ:]:
        return []
    found: list[Message] | None = messages[-1].memo.get("unfolded")
    if found is None:
        found = messages[-1].memo["unfolded"] = _unfold(messages[-1].text[-_READ:])
    return found


def _unfold(text: str) -> list[Message]:
    _, *parts = _LABEL.split(text)
    turns: list[Message] = []
    said = label = body = ""
    for label, body in zip(parts[::2], parts[1::2], strict=True):
        if label in ("Question", "Final Answer"):  # What came before is an example, or the format.
            turns, said = [], ""
        elif label != "Observation":
            said += f"{label}:{body}"
        elif "Action:" in said:
            turns += [Message("assistant", said.strip()), Message("user", f"Observation:{body.rstrip()}")]
            said = ""
    # Someone who pastes a log and asks about it goes on in other words.
    waits = not body.strip() if label == "Thought" else label == "Observation" and "?" not in body[-200:]
    return turns[-2 * _MOST_TURNS :] if waits and len(turns) > 2 else []
