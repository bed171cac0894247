"""What the model and the user are told about a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.dialects.schemas import Tool
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Call, Detection, Message
from loopbreak_detectors.history.intent import WAY_OUT

ADVICE = "judgeAdvice"
"""In a detection's values: what the judge advises."""
_MOST_NAMES = 20
_CARRIED = 32_000
"""Characters of reasoning in a note, which stays in the conversation and so takes up its context."""


def escalates(profile: Profile, cuts: int) -> bool:
    """Whether this many stream cuts in a row call for the sterner note."""
    return 0 < profile.behaviour.retry.consecutive_limit <= cuts


def note(
    profile: Profile,
    found: Detection,
    cuts: int,
    advice: Sequence[str] = (),
    *,
    blocked: bool = False,
    report: bool = False,
) -> str:
    """`advice` is further paragraphs. `blocked` makes it the result of a call that was not run."""
    templates = profile.templates
    if escalates(profile, cuts) and found.level == "block":
        text = templates.fill("MSG_CONSECUTIVE_LOOP", {"count": cuts})
    else:
        text = templates.fill(found.message, found.values)
    if blocked:
        text = f"{templates.fill('MSG_NOT_EXECUTED')} {text}"
    if judged := found.values.get(ADVICE):
        advice = [templates.fill("MSG_ADVICE", {"advice": judged}), *advice]
    if report:
        advice = [templates.fill("MSG_REPORT")]
    elif phrase := found.values.get(WAY_OUT):
        advice = [templates.fill("MSG_IF_INTENDED", {"phrase": phrase}), *advice]
    return templates.note(text, *advice)


def finishing(profile: Profile, tools: Sequence[Tool]) -> str:
    """Returns how to end the task. A small model that is only told to finish does so in words, in vain."""
    known = profile.config.vocabulary["finishing_tools"]
    name = next((each.name for each in tools if each.name.lower() in known), "")
    return profile.templates.fill("MSG_FINISH_BY_TOOL" if name else "MSG_FINISH", {"tool": name})


def not_run(profile: Profile, calls: Sequence[Call]) -> list[str]:
    """Returns a paragraph that names the calls which a cut has dropped, if there are any."""
    names = ", ".join(list(dict.fromkeys(call.name for call in calls))[:_MOST_NAMES])
    return [profile.templates.fill("MSG_CALLS_NOT_RUN", {"names": names})] if calls else []


def held_back(profile: Profile, *, report: bool) -> str:
    """Returns the result of a call that was blocked only for another's sake."""
    templates = profile.templates
    why = templates.fill("MSG_REPORT" if report else "MSG_HELD_BACK")
    return f"{templates.fill('MSG_NOT_EXECUTED')} {why}"


def carried(profile: Profile, reasoning: str) -> list[str]:
    """Reasoning as a paragraph of a note, since many chat templates drop it from the model's own turn."""
    text, start = reasoning.strip(), _CARRIED // 4
    if len(text) > _CARRIED:
        text = f"{text[:start]}\n[…]\n{text[start - _CARRIED :]}"
    return [profile.templates.fill("MSG_REASONING_SO_FAR", {"reasoning": text})] if text else []


def visible(profile: Profile, said: Message) -> Message:
    """Upstreams reject an assistant message with neither text nor calls."""
    return said if said.calls or said.text.strip() else replace(said, text=profile.templates.fill("MSG_CUT"))


def halt_text(profile: Profile, found: Detection, *, tools: bool) -> str:
    hint = " " + profile.templates.fill("MSG_CHECK_TOOLS") if tools else ""
    return profile.templates.fill("MSG_HALT", {"rule": found.rule, "summary": found.summary, "tools": hint})
