"""Reading and patching the `contents` of a Gemini request."""

from __future__ import annotations

import base64
from dataclasses import replace
from itertools import groupby
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Edit, Json, Unreadable
from loopbreak.dialects.gemini import parts as part_rules
from loopbreak.dialects.gemini.parts import FILLER, SIGNATURE, get, is_call, parts_of, spelled
from loopbreak.dialects.wire import as_object, string
from loopbreak_detectors import Message
from loopbreak_detectors.steps.pictures import lend_picture

_RESULT_FIELDS = ("output", "error", "result", "content")
_UNCHECKED = base64.b64encode(b"skip_thought_signature_validator").decode()
"""This is Google's stand-in for a signature. It costs quality, so it is the last resort."""


class _Head(msgspec.Struct, gc=False):
    role: Any = None


_HEADS = msgspec.json.Decoder(list[_Head])


def grouped(contents: msgspec.Raw) -> list[tuple[bool, list[msgspec.Raw]]]:
    """Groups the model's neighbouring contents, since chat helpers keep one for each chunk.

    Any other content is a group alone. With each group comes whether it is the model's. Raises Unreadable.
    """
    if wire.first_byte(contents) == b"{":
        contents = msgspec.Raw(b"[%b]" % contents)
    heads = wire.load_typed(bytes(contents), _HEADS)
    if heads is None:
        raise Unreadable("the contents are not a list of objects")
    groups = []
    pairs = zip(heads, wire.raw_items(contents), strict=True)
    for by_model, same in groupby(pairs, lambda pair: string(pair[0].role).lower() in ("model", "assistant")):
        raws = [raw for _, raw in same]
        groups += [(True, raws)] if by_model else [(False, [raw]) for raw in raws]
    return groups


def all_parts(raws: list[msgspec.Raw]) -> list[Json]:
    return [part for raw in raws for part in parts_of(wire.loads(raw))]


def parse_turn(raw: bytes) -> tuple[Message, ...]:
    return (part_rules.read_turn([part for content in wire.loads(raw) for part in parts_of(content)]),)


def parse_system(raw: bytes) -> Message:
    return Message("system", part_rules.words(parts_of(wire.loads(raw)))[0])


def parse_prompt(raw: bytes) -> tuple[Message, ...]:
    """Returns each tool result, and then the rest as a user's message."""
    parts = parts_of(wire.loads(raw))
    results = tuple(_result(_response(part)) for part in parts if _response(part))
    rest = [part for part in parts if not _response(part)]
    text = "\n".join(filter(None, (string(part.get("text")) for part in rest)))
    said = _with_media(Message("user", text), [part for part in rest if "text" not in part])
    return (*results, said) if text.strip() or said.media or not results else results


def _response(part: Json) -> Json:
    return as_object(get(part, "functionResponse"))


def _text_field(response: Json) -> str:
    """Returns the field that has all of a result, as text."""
    names = [name for name, value in response.items() if value is not None]
    return names[0] if len(names) == 1 and names[0] in _RESULT_FIELDS and string(response[names[0]]) else ""


def _result(result: Json) -> Message:
    response = as_object(result.get("response"))
    name = _text_field(response)
    text = response[name] if name else wire.arguments_text(response or None)
    said = Message("tool", text, call_id=string(result.get("name")), is_error=bool(response.get("error")))
    return _with_media(said, parts_of(result))


def _with_media(message: Message, parts: list[Json]) -> Message:
    message = replace(message, media=tuple(map(wire.digest, parts)))
    if len(parts) == 1 and (data := string(as_object(get(parts[0], "inlineData")).get("data"))):
        lend_picture(message, data)
    return message


def add_note(content: Json, position: int, note: str) -> None:
    """Adds a note to the content's tool result at this position, or past the last of those, to its prompt."""
    parts = content["parts"] = parts_of(content)
    results = [_response(part) for part in parts if _response(part)]
    if position >= len(results):
        parts.append({"text": note})
        return
    response = results[position]["response"] = as_object(results[position].get("response"))
    name = _text_field(response) or "note"
    response[name] = wire.with_note(wire.arguments_text(response.get(name)), note)


def refusing(call: Json, note: str) -> Json:
    """Returns the result of a call that was not run."""
    named = {name: value for name, value in part_rules.function_call(call).items() if name in ("id", "name")}
    return {"functionResponse": named | {"response": {"error": note}}}


def model_turn(parts: list[Json]) -> Json:
    return {"role": "model", "parts": parts or [{"text": FILLER}]}


def edited_turn(parts: list[Json], edit: Edit) -> Json:
    """Returns an edited model turn. It keeps the client's own calls, and dropped thoughts stay out."""
    if edit.rewrite is not None:
        thinks = bool(part_rules.words(parts)[1])
        words = [part for part in edit.rewrite["parts"] if thinks or not part.get("thought")]
        parts = words + part_rules.joined(filter(is_call, parts))
    own = part_rules.read_turn(parts)
    signed = any(get(part, SIGNATURE) for part in parts if part.get("thought"))
    if edit.reasoning is not None and own.reasoning and not signed:
        parts = part_rules.saying(parts, replace(own, reasoning=edit.reasoning))
    return model_turn(parts)


def with_stand_ins(raws: list[msgspec.Raw], *, distrust: bool) -> Json:
    """Returns a model turn whose first call passes the check. With `distrust`, its own signatures go."""
    parts = part_rules.joined(all_parts(raws))
    for part in parts if distrust else ():
        part.pop(spelled(part, SIGNATURE), None)
    first = next(filter(is_call, parts), None)
    if first is not None and not get(first, SIGNATURE):
        first[spelled(first, SIGNATURE)] = _UNCHECKED
    return model_turn(part_rules.joined(filter(None, parts)))
