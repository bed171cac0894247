"""Reading the items of a Responses input or output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from loopbreak.dialects.base import Json
from loopbreak.dialects.think import split_think
from loopbreak.dialects.wire import (
    arguments_text,
    by_program,
    digest,
    load_object,
    loads,
    objects,
    string,
    with_picture,
)
from loopbreak_detectors import Call, Message

ARGUMENT_FIELDS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "computer_call": "action",
    "tool_search_call": "arguments",
}
"""The calls that a client may run, and where each has its arguments."""
_MODEL_TYPES = ("reasoning", "item_reference", "mcp_list_tools", "mcp_approval_request", "program")
_TEXT_PARTS = ("input_text", "output_text", "text")


def type_of(item: Json) -> str:
    """Returns an item's type, which a message and a reference may leave out."""
    return string(item.get("type")) or ("message" if "role" in item else "item_reference")


def is_model_type(kind: str) -> bool:
    """Tells whether items of this type, other than messages, are the model's own."""
    return kind.endswith("_call") or kind in _MODEL_TYPES


def is_aside(item: Json) -> bool:
    """Tells whether an item is no part of any turn, as a list of tools or a compaction is not."""
    kind = type_of(item)
    return not (kind == "message" or is_model_type(kind) or kind.endswith("_output"))


def in_container(environment: Any) -> bool:
    """Tells whether a shell call runs at the provider."""
    return isinstance(environment, dict) and environment.get("type") != "local"


def is_call(item: Json) -> bool:
    """Tells whether the client runs this item. The provider's own tools are no calls of the agent."""
    kind = type_of(item)
    if kind == "tool_search_call":
        return item.get("execution") == "client"
    return kind in ARGUMENT_FIELDS and not in_container(item.get("environment"))


def is_opaque(item: Json) -> bool:
    """Tells whether an item is more than reasoning, text or a call for the client."""
    if type_of(item) != "message":
        return type_of(item) != "reasoning" and not is_call(item)
    return any(
        part.get("type") not in _TEXT_PARTS or part.get("logprobs") for part in objects(item.get("content"))
    )


def call_of(item: Json) -> Call:
    kind = type_of(item)
    name, space = string(item.get("name")) or kind.removesuffix("_call"), string(item.get("namespace"))
    if space not in ("", "functions", name):
        name = f"{space}.{name}"
    arguments = arguments_text(item.get(ARGUMENT_FIELDS.get(kind, "")) or item.get("actions"))
    return Call(name, arguments, string(item.get("call_id")) or string(item.get("id")), by_program(item))


def text_of(content: Any) -> str:
    """Returns the text of a string or of a list of parts."""
    return string(content) or "".join(string(part.get("text")) for part in objects(content))


def reasoning_of(item: Json) -> str:
    """Returns a reasoning item's own text, or else its summary."""
    return text_of(item.get("content")) or text_of(item.get("summary"))


def is_plain_reasoning(item: Json) -> bool:
    """Tells whether this is reasoning that the upstream reads from its text, so that it can be trimmed."""
    readable = type_of(item) == "reasoning" and text_of(item.get("content"))
    return bool(readable) and not item.get("encrypted_content")


def read_turn(items: Iterable[Json]) -> Message:
    """Returns the items of one model turn, as one message."""
    text, reasoning, calls, own = [], [], [], []
    for item in items:
        if type_of(item) == "message":
            inline, answer, _ = split_think(text_of(item.get("content")))
            reasoning.append(inline)
            text.append(answer)
        elif type_of(item) == "reasoning":
            reasoning.append(reasoning_of(item))
        elif is_call(item):
            calls.append(call_of(item))
        elif type_of(item).endswith("_call"):
            own.append(digest({name: value for name, value in item.items() if name not in ("id", "status")}))
    return Message("assistant", "".join(text), "".join(reasoning), tuple(calls), provider_calls=tuple(own))


def parse_turn(raw: bytes) -> Message:
    return read_turn(objects(loads(raw)))


def parse_instructions(raw: bytes) -> Message:
    return Message("system", text_of(loads(raw)))


def parse_item(raw: bytes) -> Message:
    """Returns a prompt or a tool result."""
    item = load_object(raw)
    if type_of(item) == "message":
        content = item.get("content")
        text, name = text_of(content), string(item.get("name"))
        said = Message(
            "user" if item.get("role") == "user" else "system", text, media=_media(content), name=name
        )
        return with_picture(said, content)
    call_id = string(item.get("call_id") or item.get("approval_request_id") or item.get("id"))
    output = item.get("output", item.get("tools"))
    if type_of(item) == "shell_call_output":
        return _shell_result(objects(output), call_id)
    parts = [output] if isinstance(output, dict) else output
    failed = item.get("status") == "failed"
    return with_picture(
        Message("tool", text_of(parts), call_id=call_id, is_error=failed, media=_media(parts)), parts
    )


def _media(content: Any) -> tuple[str, ...]:
    return tuple(digest(part) for part in objects(content) if part.get("type") not in _TEXT_PARTS)


def _shell_result(commands: list[Json], call_id: str) -> Message:
    texts = (string(command.get(stream)) for command in commands for stream in ("stdout", "stderr"))
    outcomes = objects([command.get("outcome") for command in commands])
    failed = any(outcome.get("exit_code") or outcome.get("type") == "timeout" for outcome in outcomes)
    return Message("tool", "\n".join(filter(None, texts)), call_id=call_id, is_error=failed)
