"""What follows an error ending: a resend is refused, and a person's new message gets a fresh start."""

from __future__ import annotations

from loopbreak.journal.halts import last_steps, words_of
from loopbreak.journal.history import History
from loopbreak.journal.records import Halt
from loopbreak.policy.decision import Decision
from loopbreak_detectors import Detection

HALT_SECONDS = 60
"""For this long after an error ending, the same request is refused."""
FRESH_START = Decision(Detection("", "remember", "a person went on after a halt"), "reset")
"""The person may have mended what the agent was stuck on, so the same call must be able to run again."""
RESENDS, REPORTED_REFUSALS = "resends", 100
"""The first stands for the rule in the event about a request that was refused this many times."""


def flood(reason: str) -> Detection:
    summary = f"a client has sent one request {REPORTED_REFUSALS} times, and {reason}"
    return Detection(RESENDS, "advise", summary, details={"count": REPORTED_REFUSALS})


def standing_halt(history: History, now: float, since: float = 0) -> Halt | None:
    """Returns the halt that refuses this request. One from before `since` was overruled by the operator."""
    messages, (start, places) = history.messages, _open_halts(history)
    if not places or (halt := history.halts[places[-1]]).time <= max(since, now - HALT_SECONDS):
        return None
    last = next(last_steps(messages))
    if last > places[-1]:
        return halt if start >= 0 and words_of(messages[start]) == words_of(messages[last]) else None
    # The same first prompt again may be another sample of it, or another person's.
    return halt if history.session or any(each.role == "assistant" for each in messages[:last]) else None


def goes_on(history: History) -> bool:
    """Tells whether the request's last message is a person's answer to a halt."""
    places = _open_halts(history)[1]
    return bool(places) and places[-1] < next(last_steps(history.messages))


def _open_halts(history: History) -> tuple[int, list[int]]:
    """Returns the message of the last fresh start, or -1, and the steps that were halted since."""
    start = max((at for at, record in history.records() if record.action == "reset"), default=-1)
    return start, sorted(at for at in history.halts if at >= start and at > history.reset_at)
