"""Reading and patching one Chat Completions message."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, ServerStop, Usage
from loopbreak.dialects.think import NO_REASONING, join_think, split_think
from loopbreak.dialects.wire import (
    arguments_text,
    digest,
    load_object,
    objects,
    string,
    with_note,
    with_picture,
)
from loopbreak_detectors import Call, Message
from loopbreak_detectors.message import Role

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
SIGNED_FIELDS = ("reasoning_details", "reasoning_opaque", "thinking_blocks")
_SIGNATURE_FIELDS = ("extra_content", "thought_signatures")
_PLAIN_FIELDS = frozenset(["function_call", *REASONING_FIELDS, *SIGNED_FIELDS, *_SIGNATURE_FIELDS])
_USUAL_FINISHES = (
    "stop",
    "length",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "tool_use",
)
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}


@dataclass(slots=True)
class ChatNative:
    """What a reply needs, beyond its text, to go back upstream."""

    reasoning_field: str = ""
    opener: str = ""
    """The reply opened its reasoning with this inline think tag."""
    calls: list[Json] = field(default_factory=list)
    signed: Json = field(default_factory=dict)
    """These fields are valid only beside the untouched reasoning."""


def content_of(content: Any) -> tuple[str, str]:
    """Returns the answer text and the thinking in `content`, which Mistral sends as a list of parts."""
    if not isinstance(content, list):
        return string(content), ""
    text, thinking = [], []
    for part in objects(content):
        if part.get("type") == "thinking":
            inner = part.get("thinking")
            thinking += [string(inner), *(string(each.get("text")) for each in objects(inner))]
        else:
            text.append(string(part.get("text")))
    return "".join(text), "".join(thinking)


def details_text(details: Any) -> str:
    return "".join(string(entry.get("text") or entry.get("summary")) for entry in objects(details))


def call_of(call: Json) -> Call:
    inner = call.get("function") or call.get("custom")
    inner = inner if isinstance(inner, dict) else {}
    arguments = arguments_text(inner.get("arguments", inner.get("input")))
    return Call(string(inner.get("name")), arguments, string(call.get("id")))


def calls_of(message: Json) -> list[Json]:
    """Returns a message's tool calls, with the older `function_call` in the same shape."""
    legacy = message.get("function_call")
    return objects(message.get("tool_calls")) or ([{"function": legacy}] if isinstance(legacy, dict) else [])


def server_stop(finish: Any) -> ServerStop:
    return "repetition" if finish == "repetition" else "" if finish else "silent"


def finish_reason(ending: Ending, *, calls: bool) -> str:
    return "tool_calls" if calls and ending == "stop" else ending


def is_interruption(finish: Any) -> bool:
    return bool(finish) and string(finish).lower() not in _USUAL_FINISHES


def is_opaque(message: Json) -> bool:
    """Tells whether a message or a delta has more than reasoning, text and calls for the client.

    An unknown field that holds a string or a number is a label. Servers add many of those.
    """
    for name, value in message.items():
        if not value or (type(value) is str and name not in ("refusal", "audio")):
            continue
        if name == "provider_specific_fields":  # LiteLLM puts here whatever it has no field for.
            found = is_opaque(wire.as_object(value))
        elif name == "content":
            found = any(part.get("type") not in ("text", "thinking") for part in objects(value))
        elif name == "tool_calls":
            found = any(string(call.get("type")) not in ("", "function", "custom") for call in objects(value))
        else:
            found = (
                name not in _PLAIN_FIELDS and not isinstance(value, int | float) and wire.has_content(value)
            )
        if found:
            return True
    return False


def with_usage(usage: Any, totals: Usage) -> Json:
    counts = {"prompt_tokens": totals.input, "completion_tokens": totals.output}
    return (
        (usage if isinstance(usage, dict) else {}) | counts | {"total_tokens": totals.input + totals.output}
    )


def parse(raw: bytes) -> Message:
    return read(load_object(raw))


def read(message: Json) -> Message:
    role = _ROLES.get(string(message.get("role")), "system")
    content = message.get("content")
    text, reasoning = content_of(content)
    name = string(message.get("name"))
    if role != "assistant":
        call_id = string(message.get("tool_call_id"))
        if not isinstance(content, list):
            return Message(role, text, call_id=call_id, name=name)
        parts = (part for part in objects(content) if part.get("type") != "text")
        media = tuple(digest({k: v for k, v in part.items() if k != "cache_control"}) for part in parts)
        said = Message(role, text, call_id=call_id, media=media, name=name)
        return with_picture(said, content)
    inline, text, _ = split_think(text) if "<" in text else ("", text, "")
    for key in REASONING_FIELDS:
        if own := string(message.get(key)):
            reasoning = own
            break
    else:
        details = message.get("reasoning_details")
        reasoning = (details_text(details) if details else "") or reasoning
    return Message(role, text, reasoning + inline, tuple(map(call_of, calls_of(message))), name=name)


def add_note(message: Json, note: str) -> None:
    """Appends a note inside the last text part, since Ollama makes a message of each part."""
    holder, name = message, "content"
    if isinstance(parts := message.get("content"), list):
        if not (objects(parts[-1:]) and parts[-1].get("type") == "text"):
            parts.append({"type": "text", "text": ""})
        holder, name = parts[-1], "text"
    holder[name] = with_note(arguments_text(holder.get(name)), note)


def set_text(message: Json, text: str, reasoning: str) -> None:
    """Replaces an assistant message's words, in whichever fields and shapes it has them."""
    content = message.get("content")
    _, _, opener = split_think(content_of(content)[0])
    text = join_think(reasoning, text, opener)
    if isinstance(content, list) and text:
        last = next((part for part in reversed(objects(content)) if part.get("type") == "text"), {})
        others = [part for part in objects(content) if part.get("type") not in ("text", "thinking")]
        message["content"] = [*others, last | {"type": "text", "text": text}]
    elif text or content:
        message["content"] = text or None
    for name in REASONING_FIELDS:
        if string(message.get(name)):
            message[name] = reasoning or NO_REASONING


def trim_reasoning(message: Json, reasoning: str) -> None:
    details = objects(message.get("reasoning_details"))
    signable = (*details, *objects(message.get("thinking_blocks")))
    if message.get("reasoning_opaque") or any(each.get("signature") or each.get("data") for each in signable):
        return
    set_text(message, read(message).text, reasoning)
    if details:
        key = "summary" if "summary" in details[0] else "text"
        message["reasoning_details"] = [details[0] | {key: reasoning}]
