"""How far the release queue may drain before a reply has been judged, and what to do when it is too large."""

from __future__ import annotations

from typing import Literal

from loopbreak.dialects.base import StreamEvent

Hold = Literal["nothing", "calls", "answer"]
"""What waits for the verdict on a reply, beside its ending. Reasoning waits only behind one of these."""


def hold(*, enforcing: bool, judges_text: bool) -> Hold:
    """`judges_text` is for a reply whose text may be an action, which must not reach the agent unjudged."""
    return "nothing" if not enforcing else "answer" if judges_text else "calls"


def waits(event: StreamEvent, held: Hold) -> bool:
    """For the event at the front of the queue. Order is kept, so one that waits holds all behind it."""
    if event.ending or (event.call and held != "nothing"):
        return True
    return held == "answer" and any(piece[1] == "content" for piece in event.pieces)


def passes_unread(limit: str, *, enforcing: bool, streamed: bool, spliced: bool) -> bool:
    """Whether a reply over this limit goes on unread. Otherwise it ends with an error.

    A spliced response needs its writer, and an event that we cannot hold may be a looping call.
    """
    return not spliced and (limit == "reply" or not enforcing or not streamed)
