"""How a reply ends when no further attempt follows. A failure must never look like a success."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from loopbreak.policy import notes
from loopbreak.policy.decision import Decision, ErrorCode, Stop
from loopbreak.policy.fit import GAP
from loopbreak.policy.situation import ReplySoFar, Situation
from loopbreak.policy.structure import open_block
from loopbreak_detectors import Message

ERRORS: dict[ErrorCode, str] = {
    "loop_detected": "loopbreak halted a looping model (loop_detected); send a new message to go on.",
    "budget_exceeded": "loopbreak halted this task (budget_exceeded); raise or reset its budget to go on.",
    "stopped_by_operator": "loopbreak ended this reply (stopped_by_operator); send a new message to go on.",
}
"""These never vary. Agents search an error for a status such as 503, or "too long", and then try again."""
_CALL_MARKUP = re.compile(
    r"""
    <[|\uff5c] | [<\[]/?[\w:]{0,20}(?:tool|function|invoke)[^\n<>\[\]]{0,80}[>\]]
    | "name"\s*:[^{}]{1,200}"(?:arguments|parameters|input|args)"\s*:
    | \A\W{0,20}[\w.]+\(.*\)\W*\Z
    """,
    re.VERBOSE | re.IGNORECASE,
)


def stop_for(loop: Decision, reply: ReplySoFar, at: Situation, *, halt: bool, report: str = "") -> Stop:
    said, request = replace(reply.good, calls=()), at.request
    if loop.ran_out:
        return Stop(said, reply.text, "length")  # As it would have ended without us.
    reason = notes.halt_text(at.profile, loop.detection, tools=bool(at.acts_by))
    text, setting = reply.text if loop.in_stream or reply.sent else "", at.profile.behaviour.halt
    if setting == "stop":
        return _explained(said, text, reason if halt or not said.text.strip() else "", at)
    runs_out = loop.in_stream and (not at.acts_by or request.json_mode or request.forced_tool or loop.runs_on)
    if request.choices > 1 or (runs_out and setting == "auto"):
        return Stop(replace(said, text=said.text if text else ""), text, "length")
    return failure("loop_detected", said, text, reason, at, _without_calls(report))


def early_stop(loop: Decision, reply: ReplySoFar, at: Situation) -> Stop | None:
    """Returns the ending, if a retry has nothing to add or no way to add it."""
    request, written = at.request, reply.written
    said = replace(reply.good, calls=written.calls[: loop.whole_calls])
    if at.opaque and loop.in_stream and at.profile.behaviour.halt == "auto":
        return Stop(said, "", "length")  # Text of ours would lack its logprobs.
    if said.calls:
        return Stop(said, reply.text, usable=True)
    if request.json_mode and loop.in_stream and not at.opaque and (end := _complete_value(written.text)):
        return Stop(replace(said, text=written.text[:end]), written.text[:end], usable=True)
    return None


def by_budget(given: Message, reason: str, at: Situation) -> Stop:
    said = Message("assistant", given.text)
    if at.profile.behaviour.halt == "stop":
        return _explained(said, given.text, reason, at)
    return failure("budget_exceeded", said, given.text, reason, at)


def by_operator(sent: Message, at: Situation) -> Stop:
    """Where calls are not held, the client may have half of one, which must not run."""
    nothing, reason = Message("assistant"), at.profile.templates.fill("MSG_STOPPED")
    if at.profile.behaviour.halt != "stop":
        return failure("stopped_by_operator", nothing, sent.text, reason, at)
    return (
        Stop(nothing, sent.text, "length")
        if sent.calls
        else _explained(nothing, _closed(sent.text), reason, at)
    )


def failure(code: ErrorCode, said: Message, text: str, reason: str, at: Situation, report: str = "") -> Stop:
    """Returns the error ending. No words of ours may reach a JSON parser, or complete an action in text."""
    words = "" if at.request.json_mode else _then(reason, report)
    own = said.text if text else ""
    own, text = map(_closed, (own, text)) if at.acts_by == "calls" else (own, text)
    said = replace(said, text=_then(own, words))
    return Stop(said, _then(text, words), "length", code, reason=reason, report=report)


def _explained(said: Message, text: str, words: str, at: Situation) -> Stop:
    """Returns the normal stop that the setting `halt = "stop"` asks for."""
    if at.request.json_mode:
        return Stop(said, text, "length")
    return Stop(replace(said, text=_then(said.text, words)), _then(text, words))


def _without_calls(report: str) -> str:
    """A model that may make no call often writes one as text, in its template's markup."""
    markup = _CALL_MARKUP.search(report)
    if markup is None:
        return report.strip()
    block = open_block(before := report[: markup.start()])
    return (before[: block.start] if block else before.rpartition("\n")[0]).strip()


def _then(text: str, words: str) -> str:
    return text + GAP + words if text.strip() and words else text + words


def _closed(text: str) -> str:
    block = open_block(text)
    return text + block.closer if block else text


def _complete_value(text: str) -> int:
    """Returns where the JSON value that the text starts with ends, or 0 if it is not complete."""
    try:
        return json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))[1]
    except (ValueError, RecursionError):
        return 0
