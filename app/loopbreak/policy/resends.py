"""When to refuse a harness that sends a halted request again and again."""

from __future__ import annotations

from loopbreak.journal.history import History
from loopbreak_detectors import Transcript

HALT_LIMIT = 2
HALT_SECONDS = 60
"""After HALT_LIMIT halts in a row with no progress, requests are refused for this long."""


def halts_in_a_row(history: History, transcript: Transcript, now: float, since: float = 0) -> int:
    """Those of the latest halted request that this one repeats, or extends with no progress.

    None counts if it came before `since`, when the operator last overruled a detection.
    """
    stuck_at = _stuck_at(history, transcript)
    places = [at for at in history.halts if at >= stuck_at > history.reset_at]
    if not history.session and all(message.role != "assistant" for message in history.messages):
        # The same first prompt again may be another sample of it, or another person's.
        places = [at for at in places if at < len(history.messages) - 1]
    halts = history.halts[max(places)] if places else None
    return halts.count if halts and halts.time > max(since, now - HALT_SECONDS) else 0


def refusal(halts: int) -> str:
    """The reason to refuse a request after this many halts in a row, if there is one."""
    if halts < HALT_LIMIT:
        return ""
    return (
        f"loopbreak halted this task {HALT_LIMIT} times in a row because the model kept looping, and nothing "
        f"has changed since. Give a new instruction, use another model, or wait {HALT_SECONDS} seconds."
    )


def _stuck_at(history: History, transcript: Transcript) -> int:
    """The last message before any halts and the harness's answers to them."""
    for index in range(history.last, 0, -1):
        role = history.messages[index].role
        nudge = role == "user" and not transcript.is_instruction(index)
        continued = role == "assistant" and index == history.last  # The client asks for the rest of it.
        if not (nudge or continued or role == "system" or history.halted(index)):
            return index
    return 0
