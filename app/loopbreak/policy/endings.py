"""How a reply ends when no further attempt follows."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from loopbreak.dialects.base import Ending
from loopbreak.policy import notes
from loopbreak.policy.fit import GAP
from loopbreak.policy.situation import UNFINISHED, Loop, Partway, Situation
from loopbreak.policy.structure import open_block
from loopbreak_detectors import Message


@dataclass(frozen=True, slots=True)
class Stop:
    """How to end a choice ourselves."""

    said: Message
    """The reply with its loop trimmed, and with our words. Its calls, if any, are delivered."""
    text: str = ""
    """All the answer text that a streamed client is to have, which starts with what it has."""
    ending: Ending = "stop"
    error: str = ""
    """Give this as the dialect's error."""
    usable: bool = False
    """The client gets all that it asked for, since only what followed that looped."""


def stop_for(loop: Loop, reply: Partway, at: Situation, *, halt: bool) -> Stop:
    """A normal stop is for a whole answer, or for a client that does better with an explanation."""
    said = replace(reply.good, calls=())
    if loop.detection.rule == UNFINISHED:
        return Stop(said, reply.text, "length")  # As it would have ended without us.
    words = notes.halt_text(at.profile, loop.detection, tools=bool(at.acts_by))
    return ending(said, reply.text, words, at, halt=halt, shown=loop.cut or reply.sent, broken=reply.broken)


def ending(
    said: Message,
    text: str,
    words: str,
    at: Situation,
    *,
    halt: bool = True,
    shown: bool = True,
    broken: bool = False,
) -> Stop:
    """As the setting `halt` says. `words` explain it. Unless `text` is to be `shown`, they replace it."""
    setting = at.profile.behaviour.halt
    if halt and setting == "error" and at.request.choices == 1:
        return Stop(replace(said, text=_then(said.text, words)), text, error=words)
    if at.request.json_mode:
        return Stop(said, text, "length")  # No words of ours may reach a JSON parser.
    text = text if shown else ""
    if setting != "auto":
        words = "" if not halt and said.text.strip() else words
        return Stop(replace(said, text=_then(said.text, words)), _then(text, words))
    if not at.acts_by or (at.acts_by == "text" and (broken or open_block(text))):
        return Stop(replace(said, text=said.text if text else ""), text, "length")
    return Stop(
        replace(said, text=_then(_closed(said.text) if text else "", words)), _then(_closed(text), words)
    )


def early_stop(loop: Loop, reply: Partway, at: Situation) -> Stop | None:
    """The ending, where a retry has nothing to add or no way to add it."""
    request, written, said = at.request, reply.written, replace(reply.good, calls=())
    if _forced_call_is_complete(loop, reply, at):
        return Stop(replace(said, calls=written.calls), reply.text, usable=True)
    if request.json_mode and loop.cut and (end := _complete_value(written.text)):
        return Stop(replace(said, text=written.text[:end]), written.text[:end], usable=True)
    if request.json_mode and reply.sent:
        return Stop(said, reply.text, "length")  # The server would make a retry begin a new value.
    return None


def by_operator(sent: Message, at: Situation) -> Stop:
    """For a streamed reply. Where calls are not held, the client may have half of one, which must not run."""
    text = sent.text
    unsafe = at.profile.behaviour.halt == "auto" and at.acts_by != "calls" and open_block(text)
    if at.request.json_mode or unsafe or sent.calls:
        return Stop(Message("assistant"), text, "length")
    return Stop(Message("assistant"), _then(_closed(text), at.profile.templates.fill("MSG_STOPPED")))


def _then(text: str, words: str) -> str:
    return text + GAP + words if text.strip() and words else text + words


def _closed(text: str) -> str:
    block = open_block(text)
    return text + block.closer if block else text


def _forced_call_is_complete(loop: Loop, reply: Partway, at: Situation) -> bool:
    """The client forced a tool, the call is whole, and only the text after it loops."""
    if not at.request.forced_tool or reply.finished or at.request.choices > 1:
        return False
    calls = reply.written.calls
    whole = bool(calls) and all(_complete_value(call.arguments) for call in calls)
    return whole and loop.channel in ("content", "reasoning")


def _complete_value(text: str) -> int:
    """Where the JSON value that the text starts with ends, or 0 if it is not complete."""
    try:
        return json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))[1]
    except (ValueError, RecursionError):
        return 0
