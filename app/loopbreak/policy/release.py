"""How far the release queue may drain before a reply has been judged, and what to do when it is too large."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from loopbreak.dialects.base import StreamEvent

Hold = Literal["nothing", "calls", "answer"]
"""What waits for the verdict on a reply, beside its ending. Reasoning waits only behind one of these."""


def hold(*, enforcing: bool, judges_text: bool) -> Hold:
    """`judges_text` is for a reply whose text may be an action, which must not reach the agent unjudged."""
    return "nothing" if not enforcing else "answer" if judges_text else "calls"


def releasable(events: Sequence[StreamEvent], held: Hold) -> int:
    """How many events from the front may go. Order is kept, so one that waits holds all behind it."""
    count = 0
    for event in events:
        if event.ending or (event.call and held != "nothing"):
            break
        if held == "answer" and any(piece[1] == "content" for piece in event.pieces):
            break
        count += 1
    return count


def passes_unread(limit: str, *, enforcing: bool, streamed: bool, spliced: bool) -> bool:
    """Whether a reply over this limit goes on unread. Otherwise it ends with an error.

    A spliced response needs its writer, and an event that we cannot hold may be a looping call.
    """
    return not spliced and (limit == "reply" or not enforcing or not streamed)
