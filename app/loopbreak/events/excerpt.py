"""The part of a conversation that is kept with an event, and that part as a corpus case."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from loopbreak.dialects.base import Json
from loopbreak.events.record import Incident
from loopbreak.events.titles import title_of
from loopbreak.store.redact import head, redact, redacted_unit, tail
from loopbreak_detectors import Call, Detection, Message
from loopbreak_detectors.repetition import Repetition, looped_text

MESSAGES = 80
CALLS = 16
"""At most this many calls of one message are kept."""
HISTORY_CHARACTERS = 64_000
STREAM_CHARACTERS = 64_000
_GAP = re.compile(r" \[… \d+ characters in all, \w{8} …\] ")


def excerpt_of(incident: Incident) -> Json:
    """Returns the text to keep with an event. It runs on the request path, so `redacted` masks it later."""
    detection = incident.detection
    history = list(incident.request.messages)
    repeated = set(detection.indexes)
    if incident.reply is not None and detection.span is None:
        if incident.is_loop:
            repeated.add(len(history))
        history.append(incident.reply)
    chosen = _chosen(history, repeated, 4 if detection.span else MESSAGES)
    texts = sum(bool(m.text) + bool(m.reasoning) + len(m.calls[:CALLS]) for m in (history[i] for i in chosen))
    size = min(4000, HISTORY_CHARACTERS // max(1, texts))
    # Calls are told apart by all of their text, which is not kept.
    steps = None
    if incident.is_loop and not detection.span:
        steps = Repetition.of_steps(detection, incident.request.messages, incident.reply)
    return {
        "task": title_of(history, incident.request.secrets),
        "repetition": dataclasses.asdict(steps) if steps else None,
        "note": _clip(incident.note, 8000),
        "noteWaits": incident.note_waits,
        "folded": incident.folded,
        "ending": incident.ending and {"form": incident.ending[0], "text": _clip(incident.ending[1], 2000)},
        "unit": _clip(redacted_unit(detection), 2000),
        "messages": [_message(history[index], index, index in repeated, size) for index in chosen],
        "stream": _stream(incident),
    }


def task_in(excerpt: Json | None) -> str:
    """Returns an excerpt's task. A stored excerpt may have none, and then its latest prompt stands in."""
    return str(excerpt.get("task") or title_of(_messages_in(excerpt), ())) if excerpt else ""


def is_excerpt_of(excerpt: Json, messages: Sequence[Message], secrets: Sequence[str]) -> bool:
    """Tells whether these messages have the excerpt's task, and each that it kept is in its place."""

    def agrees(kept: str, text: str) -> bool:
        start, *end = _GAP.split(kept, 1)
        text = redact(text, secrets)
        return text.startswith(start) and text.endswith(end[0]) if end else text == kept

    pairs = [(each, messages[each["index"]]) for each in excerpt["messages"] if each["index"] < len(messages)]
    return task_in(excerpt) == title_of(messages, secrets) and all(
        kept["role"] == own.role
        and agrees(kept["text"], own.text)
        and all(agrees(a["arguments"], b.arguments) for a, b in zip(kept["calls"], own.calls, strict=False))
        for kept, own in pairs
    )


def repetition_in(event: Json, excerpt: Json) -> Repetition:
    if kept := excerpt.get("repetition"):
        return Repetition(**kept)
    found, stream = _detection_in(event, excerpt), excerpt["stream"]
    if stream:
        return Repetition.of_passage(found, stream["text"][stream["start"] : stream["end"]])
    return Repetition.of_steps(found, _messages_in(excerpt), None)


def is_covered(event: Json, excerpt: Json, repetition: Repetition) -> bool:
    """Tells whether letting that repetition through would have prevented this event."""
    found, stream = _detection_in(event, excerpt), excerpt["stream"]
    if stream:
        return repetition.covers_passage(found, stream["text"][stream["start"] : stream["end"]])
    return repetition.covers_steps(found, _messages_in(excerpt), None)


def _detection_in(event: Json, excerpt: Json) -> Detection:
    repeated = tuple(at for at, message in enumerate(excerpt["messages"]) if message["repeated"])
    tool = event["evidence"]["tool"] or ""
    return Detection(event["rule"], "block", "", unit=excerpt["unit"], indexes=repeated, tool=tool)


def _messages_in(excerpt: Json) -> list[Message]:
    return [
        Message(
            each["role"],
            each["text"],
            each["reasoning"],
            tuple(Call(call["name"], call["arguments"], call["id"]) for call in each["calls"]),
        )
        for each in excerpt["messages"]
    ]


def weight(value: Any) -> int:
    """Returns roughly the memory that an excerpt takes."""
    if isinstance(value, dict):
        return 200 + sum(map(weight, value.values()))
    if isinstance(value, list):
        return sum(map(weight, value))
    return len(value) if isinstance(value, str) else 0


def redacted(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: redacted(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value


def _chosen(history: Sequence[Message], repeated: set[int], most: int) -> list[int]:
    """Chooses the latest messages, from a little before the repeating began, and the prompt before them."""
    start = max(0, len(history) - most, min(repeated, default=0) - 12)
    while start < len(history) - 1 and history[start].role == "tool":
        start += 1
    prompt = next((i for i in range(start - 1, -1, -1) if history[i].role == "user"), None)
    return ([] if prompt is None else [prompt]) + list(range(start, len(history)))


def _clip(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    # The hash keeps texts that differ only in the middle apart, so that an exported case is judged alike.
    gap = f" [… {len(text)} characters in all, {hash(text) & 0xFFFFFFFF:08x} …] "
    return head(text, size * 2 // 3) + gap + tail(text, size // 3)


def _message(message: Message, index: int, repeated: bool, size: int) -> Json:
    return {
        "index": index,
        "role": message.role,
        "repeated": repeated,
        "text": _clip(message.text, size),
        "reasoning": _clip(message.reasoning, size),
        "calls": [
            {
                "id": _clip(call.id, 100),
                "name": _clip(call.name, 100),
                "arguments": _clip(call.arguments, size),
            }
            for call in message.calls[:CALLS]
        ],
        "callId": _clip(message.call_id, 100),
    }


def _stream(incident: Incident) -> Json | None:
    span = incident.detection.span
    if span is None:
        return None
    text = looped_text(incident.detection, incident.reply)
    end = min(span.end, len(text))
    # Keep a little past the end: a rule may need it to reach the same verdict again.
    stop = min(len(text), end + 500)
    kept = tail(text[max(0, stop - STREAM_CHARACTERS - 1) : stop], STREAM_CHARACTERS)
    offset = stop - len(kept)
    marks = {"start": span.start, "keep": span.keep, "end": end}
    places = {name: min(len(kept), max(0, at - offset)) for name, at in marks.items()}
    return {"channel": span.channel, "text": kept, "offset": offset} | places


def case_of(event: Mapping[str, Any], excerpt: Mapping[str, Any]) -> Json:
    """Returns the excerpt as a healthy case, which is one line of a corpus file."""
    case = {
        "id": f"false-alarm-{event['id']}",
        "label": "healthy",
        "kind": "false_alarm",
        "onset": None,
        "model": event["model"]["id"],
        "source": f"loopbreak:{event['rule']}",
    }
    messages = excerpt["messages"]
    if stream := excerpt["stream"]:
        prompt = next((each["text"] for each in reversed(messages) if each["role"] == "user"), None)
        return case | {"channel": stream["channel"], "prompt": prompt, "text": stream["text"]}
    style = "native" if any(message["calls"] for message in messages) else "text"
    chat = [_chat(message) for message in messages]
    if chat and chat[-1]["role"] != "assistant":
        chat.append({"role": "assistant", "content": ""})  # A case is replayed up to its last model turn.
    return case | {"style": style, "messages": chat}


def _chat(message: Mapping[str, Any]) -> Json:
    chat = {"role": message["role"], "content": message["text"]}
    if message["reasoning"]:
        chat["reasoning_content"] = message["reasoning"]
    if message["role"] == "tool":
        chat["tool_call_id"] = message["callId"]
    if message["calls"]:
        chat["content"] = message["text"] or None
        chat["tool_calls"] = [
            {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": c["arguments"]}}
            for c in message["calls"]
        ]
    return chat
