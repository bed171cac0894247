"""JSON and SSE, as all dialects use them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import msgspec

from loopbreak_detectors import Message
from loopbreak_detectors.transcript.pictures import lend_picture

Json = dict[str, Any]
T = TypeVar("T")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ONE_DATA_LINE = re.compile(rb"(?:event:.*+\n)?data:(.*+)\n\n")
_CR = ord("\r")
_BOM = b"\xef\xbb\xbf"


class Unreadable(ValueError):
    """A body that is not of this dialect, or is nested too deep. It is forwarded uninspected."""


def loads(data: bytes | msgspec.Raw) -> Any:
    """Parse JSON. Raises Unreadable."""
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            # Lone surrogates and NaN are common enough in agent traffic, and only this parser takes them.
            return json.loads(bytes(data).decode("utf-8-sig", "replace"))
    except RecursionError as error:
        raise Unreadable("the JSON is nested too deep") from error
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from error


def dumps(value: Any) -> bytes:
    """Compact JSON, in the given key order. A msgspec.Raw inside is copied as it is."""
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return json.dumps(value, separators=(",", ":"), default=loads).encode()


def load_object(data: bytes | msgspec.Raw) -> Json:
    """Parse a JSON object. Raises Unreadable."""
    value = loads(data)
    if not isinstance(value, dict):
        raise Unreadable("not a JSON object")
    return value


def load_typed(data: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Parse JSON as leniently as `loads`, into the decoder's type. None if it is not of that type."""
    try:
        return decoder.decode(data)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        try:
            return cast(T, msgspec.convert(loads(data), decoder.type))
        except (Unreadable, msgspec.ValidationError, UnicodeError):
            return None


def raw_fields(body: bytes) -> dict[str, msgspec.Raw]:
    """A JSON object's fields, unparsed, so that those we leave alone keep their bytes. Raises Unreadable."""
    try:
        return _FIELDS.decode(body)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return {key: msgspec.Raw(dumps(value)) for key, value in load_object(body).items()}


def raw_items(array: msgspec.Raw) -> list[msgspec.Raw]:
    """A JSON array's items, unparsed. Raises Unreadable."""
    try:
        return _ITEMS.decode(array)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        items = loads(array)
    if not isinstance(items, list):
        raise Unreadable("the history is not a JSON array")
    return [msgspec.Raw(dumps(item)) for item in items]


def field(fields: Mapping[str, msgspec.Raw], name: str, kind: type[Any]) -> Any:
    """One of `raw_fields`, parsed, or None if it is absent or of another type."""
    value = loads(fields[name]) if name in fields else None
    return value if isinstance(value, kind) else None


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def arguments_text(value: Any) -> str:
    """Arguments as text, though some servers send an object or null."""
    return value if isinstance(value, str) else "" if value is None else dumps(value).decode()


def resample(fields: Mapping[str, msgspec.Raw], sampling: Mapping[str, Any]) -> Json:
    """The sampling fields to set: a retry never lowers a number that the request chose."""
    changed = {}
    for name, value in sampling.items():
        own = loads(fields[name]) if name in fields else None
        if not (isinstance(own, int | float) and isinstance(value, int | float) and own >= value):
            changed[name] = value
    return changed


def merged(fields: Mapping[str, msgspec.Raw], changed: Mapping[str, Any]) -> Json:
    """The changed fields, where an object keeps the other keys that the request gave it."""
    return {
        name: (field(fields, name, dict) or {}) | value if isinstance(value, dict) else value
        for name, value in changed.items()
    }


def digest(value: Any) -> str:
    """A short digest of an image, a file or another part that is not text."""
    return hashlib.sha256(dumps(value)).hexdigest()[:24]


def stable_digest(raw: bytes) -> str:
    """A digest of JSON that holds across turns, between which clients reorder keys and move cache marks."""
    value = loads(raw)
    if isinstance(value, list):
        value = [
            {key: each for key, each in item.items() if key != "cache_control"}
            if isinstance(item, dict)
            else item
            for item in value
        ]
    return digest(json.dumps(value, sort_keys=True))


def payload(frame: bytes) -> bytes:
    """An SSE frame's data, which may have white space around it. Empty for a comment."""
    if _CR not in frame and (usual := _ONE_DATA_LINE.fullmatch(frame)):
        return usual[1]
    lines = _LINE_END.split(frame.removeprefix(_BOM))
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))


def sse(data: Any, name: str = "") -> bytes:
    """One SSE frame."""
    head = b"event: %s\n" % name.encode() if name else b""
    return b"%sdata: %s\n\n" % (head, dumps(data))


def openai_error(status: int, code: str, message: str, info: Json | None = None) -> Json:
    """An error in OpenAI's shape."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    error: Json = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return error | {"loopbreak": info} if info else error


def with_picture(message: Message, parts: Any) -> Message:
    """Lets the rules compare the message's picture by likeness, if it has one and that is inline."""
    for part in objects(parts) if len(message.media) == 1 else ():
        source = part.get("image_url") or part.get("source")
        if data := string(source.get("url") or source.get("data") if isinstance(source, dict) else source):
            lend_picture(message, data)
    return message
