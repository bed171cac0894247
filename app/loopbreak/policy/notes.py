"""What the model and the user are told about a loop."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection


def escalates(profile: Profile, cuts: int) -> bool:
    """Whether this many stream cuts in a row call for the sterner note."""
    return 0 < profile.behaviour.retry.consecutive_limit <= cuts


def note(
    profile: Profile, found: Detection, cuts: int, advice: Sequence[str] = (), *, blocked: bool = False
) -> str:
    """`advice` is further paragraphs. `blocked` makes it the result of a call that was not run."""
    templates = profile.templates
    if escalates(profile, cuts) and found.level == "block":
        text = templates.fill("MSG_CONSECUTIVE_LOOP", {"count": cuts})
    else:
        text = templates.fill(found.message, found.values)
    if blocked:
        text = f"{templates.fill('MSG_NOT_EXECUTED')} {text}"
    return templates.note(text, *advice)


def halt_text(profile: Profile, found: Detection) -> str:
    return profile.templates.fill("MSG_HALT", {"rule": found.rule, "summary": found.summary})
