"""Follows a session from request to request, for the stalls that no one history shows."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from loopbreak_detectors.message import Message
from loopbreak_detectors.session_memory import SessionMemory
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.results.volatile import mask
from loopbreak_detectors.steps.text import DIGITS, digest, ends
from loopbreak_detectors.steps.user_messages import own_words

NOTHING = SessionMemory()
NO_REPLY = "none"
"""This stands in `SessionMemory.answers` for the hash of an empty reply."""
_MOST_STEPS = 128
_DEPTH = 32
"""A history that grows past this many turns is not going round in circles of its own length."""
_ANSWERS = 3
_LONG_CALL = 10
"""A client that takes this many seconds between a reply and its next request is waiting for something."""
_FORGOTTEN = 3600
_HASH = 10


def on_arrival(transcript: ParsedTranscript) -> SessionMemory:
    """Returns the session's memory, with what this request's history adds to it."""
    found: SessionMemory | None = transcript.memo.get("session")
    if found is None:
        found = transcript.memo["session"] = _arrived(transcript, transcript.session or NOTHING)
    return found


def after_reply(transcript: ParsedTranscript, reply: Message, now: float) -> SessionMemory:
    """Returns the memory that the session's next request is to have, once this reply is delivered."""
    memory, turns, messages = on_arrival(transcript), transcript.turns, transcript.messages
    calls, is_empty = transcript.reader.calls(reply), _is_empty(reply)
    is_finished = not (calls or is_empty) and transcript.ends_in_result()
    if is_finished or (len(turns) > _DEPTH and novelty_of(transcript).is_new(len(turns) - 1)):
        return NOTHING
    if not (calls or is_empty or memory.steps):
        return NOTHING  # A plain chat needs no memory, and so costs no write.
    if calls and memory.extended and transcript.is_instruction(-1):
        memory = NOTHING  # A person may well ask for old steps again.
    keys = [call.key[:_HASH] for call in calls if not call.aside]
    is_redone = any(call.key not in novelty_of(transcript).called for call in calls) and knows(memory, keys)
    memory = _with_steps(replace(memory, was_redone=memory.was_redone or is_redone), keys)
    answer = "" if memory.extended else answer_key(transcript, reply)
    echoes = memory.echoes + 1 if answer in memory.answers else 0
    answers = (*(each for each in memory.answers if each != answer), answer)[-_ANSWERS:] if answer else ()
    return replace(
        memory, time=now, length=len(messages), last=_link(messages[-1]), answers=answers, echoes=echoes
    )


def knows(memory: SessionMemory, keys: Iterable[str]) -> bool:
    return all(key[:_HASH] in memory.steps for key in keys)


def shown_key(transcript: ParsedTranscript) -> str:
    """Returns a hash of the last message's lines, without times, counts of steps or second copies."""
    if "shown" not in transcript.memo:
        message = transcript.messages[-1]
        unit = transcript.config.vocabulary["countdowns"].pattern.pattern
        count = re.compile(rf"(?:{unit})[\W_]{{0,3}}\d+|\d+ (?:{unit})")
        text = count.sub(lambda found: DIGITS.sub("", found[0]), mask(own_words(message.text)).lower())
        opening = next((each.text for each in transcript.messages if each.role == "user"), "")
        task = "" if opening is message.text else own_words(opening)
        lines = sorted(set(map(str.strip, text.splitlines())))
        transcript.memo["shown"] = digest(task, *lines, *message.media)[:_HASH]
    return str(transcript.memo["shown"])


def answer_key(transcript: ParsedTranscript, reply: Message) -> str:
    """Names a request with its reply, if that is empty or an action. Words may be asked for again."""
    calls, known = transcript.reader.calls(reply), transcript.config.vocabulary
    if _is_empty(reply):
        return f"{shown_key(transcript)} {NO_REPLY}"
    if not calls or any(call.kind == "wait" or known["wait_verbs"].has_any(call.words) for call in calls):
        return ""
    return f"{shown_key(transcript)} {digest(*(call.key for call in calls))[:_HASH]}"


def _arrived(transcript: ParsedTranscript, memory: SessionMemory) -> SessionMemory:
    messages, pause = transcript.messages, transcript.now - memory.time
    if memory == NOTHING or pause > _FORGOTTEN or transcript.reset_at >= len(messages) - 1:
        memory = NOTHING
    else:
        follows = memory.length <= len(messages) and _link(messages[memory.length - 1]) == memory.last
        if follows and any(each.role == "assistant" for each in messages[memory.length :]):
            memory = replace(memory, extended=memory.extended + 1)
        elif follows:
            memory = replace(memory, extended=0)
        else:
            # Agents that share a session take turns, so only a history that had grown can begin again.
            went_round = memory.extended > 1 and memory.was_redone and not memory.was_new
            memory = replace(
                memory, restarts=memory.restarts + went_round, extended=0, was_new=False, was_redone=False
            )
        if pause >= _LONG_CALL:
            memory = replace(memory, waited=True, answers=())
        elif memory.waited and (
            not transcript.turns or novelty_of(transcript).is_new(len(transcript.turns) - 1)
        ):
            memory = replace(memory, waited=False)
    steps = transcript.turns[-1].steps if transcript.turns else ()
    if any(step.waiting for step in steps):
        memory = replace(memory, was_new=True, restarts=0)
    return _with_steps(memory, [digest(step.key)[:_HASH] for step in steps if not step.call.aside])


def _with_steps(memory: SessionMemory, keys: list[str]) -> SessionMemory:
    if knows(memory, keys):
        return memory
    steps = tuple(dict.fromkeys((*memory.steps, *keys)))[-_MOST_STEPS:]
    return replace(memory, steps=steps, was_new=True, restarts=0)


def _is_empty(reply: Message) -> bool:
    return not (reply.text.strip() or reply.calls or reply.provider_calls)


def _link(message: Message) -> str:
    return digest(message.call_id, ends(own_words(message.text), 1000))[:_HASH]
