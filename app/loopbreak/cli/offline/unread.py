"""Noticing what a reader left out, so that a message of another shape never passes as empty."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.wire import as_object, has_content, objects, string
from loopbreak_detectors import Message

LOST_CALLS = "has tool calls in a shape that loopbreak does not read"
_CALL = re.compile(r"(?:tool|function)[-_. ]?(?:call|use|request|invocation|name|input)s?$|^tool$", re.I)
_CALL_TYPE = re.compile(r"(?:^|[-_./])(?:tool|function)(?![a-z]*s\b|.*result$)", re.I)
_PROSE = re.compile(r"[^\W\d][,.:]? [^\W\d]|[\u3040-\u9fff]")
_NOT_JUDGED = ("refusal", "audio", "error", "name", "metadata", "thinkingSignature")


def mentions_calls(value: Any) -> bool:
    """Tells whether a field or a type, at any depth, is named as tool calls are."""
    return any(
        bool(_CALL_TYPE.search(string(held)))
        if name in ("type", "kind", "event")
        else bool(_CALL.search(name)) and isinstance(held, str | list | dict) and has_content(held)
        for name, held in _fields(value)
    )


def checked(messages: Sequence[Message], source: Json) -> Sequence[Message]:
    """Returns the messages that were read from `source`. Raises Unreadable if its calls or words are lost."""
    for message in messages:
        if message.role == "assistant" and not message.provider_calls and _lost_calls(message, source):
            raise Unreadable(LOST_CALLS)
    if messages and all(map(is_empty, messages)) and _has_words(messages[0], source):
        raise Unreadable("has content in a shape that loopbreak does not read")
    return messages


def is_empty(message: Message) -> bool:
    return not (message.text or message.reasoning or message.calls or message.provider_calls or message.media)


def _lost_calls(reply: Message, source: Json) -> bool:
    if not reply.calls:
        return mentions_calls(source)
    functions = [as_object(call.get("function")) for call in objects(source.get("tool_calls"))]
    functions += [source] if source.get("type") == "function_call" else []
    return any(not (call.name or call.arguments) for call in reply.calls) or any(
        "arguments" not in function and function.keys() - {"name"} for function in functions
    )


def _has_words(message: Message, source: Json) -> bool:
    content = source.get("content")
    if content and not (isinstance(content, str) or objects(content)):
        return True
    if message.role != "assistant" and "content" in source:
        return False  # The dialects leave out a harness's reminders on purpose.
    return any(_PROSE.search(string(held)) for _, held in _fields(source))


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields each field at any depth. An item of a list has no name."""
    inner = value.items() if isinstance(value, dict) else (("", each) for each in value)
    for name, held in inner:
        if name not in _NOT_JUDGED:
            yield name, held
            yield from _fields(held) if isinstance(held, dict | list) else ()
