"""JSON and SSE, as all dialects use them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import msgspec

from loopbreak_detectors import Message
from loopbreak_detectors.steps.pictures import lend_picture

Json = dict[str, Any]
T = TypeVar("T")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_NO_DATA = re.compile(rb"(?:(?::|event:|id:|retry:)[^\r\n]*+|data:|\s++|\xef\xbb\xbf)*+")
_FILLED_ARRAY = re.compile(rb"\[\s*+[^\]]")
_MOST_NORMALISED = 1 << 20
"""At most this many bytes of JSON are parsed only to be digested, which can take sixty times as many."""
_CR = ord("\r")
_BOM = b"\xef\xbb\xbf"


class Unreadable(ValueError):
    """A body that is not of this dialect, or is nested too deep. It is forwarded uninspected."""


def loads(data: bytes | msgspec.Raw) -> Any:
    """Parses JSON. Raises Unreadable."""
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
    """Returns compact JSON, in the given key order. A msgspec.Raw inside is copied as it is."""
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return json.dumps(value, separators=(",", ":"), default=loads).encode()


def dumps_line(value: Any) -> bytes:
    """Returns JSON for a stream, with the three characters escaped at which httpx also splits lines."""
    data = dumps(value)
    for each in () if data.isascii() else "\x85\u2028\u2029":
        data = data.replace(each.encode(), b"\\u%04x" % ord(each))
    return data


def load_object(data: bytes | msgspec.Raw) -> Json:
    """Parses a JSON object. Raises Unreadable."""
    value = loads(data)
    if not isinstance(value, dict):
        raise Unreadable("not a JSON object")
    return value


def is_object(text: str) -> bool:
    """Tells whether a text is one whole JSON object."""
    try:
        load_object(text.encode(errors="replace"))
    except Unreadable:
        return False
    return True


def load_typed(data: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Parses JSON as leniently as `loads`, into the decoder's type. Returns None for another type."""
    try:
        return decoder.decode(data)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        try:
            return cast(T, msgspec.convert(loads(data), decoder.type))
        except (Unreadable, msgspec.ValidationError, UnicodeError):
            return None


def raw_fields(body: bytes) -> dict[str, msgspec.Raw]:
    """Returns an object's fields unparsed, so that those we leave keep their bytes. Raises Unreadable."""
    try:
        return _FIELDS.decode(body)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return {key: msgspec.Raw(dumps(value)) for key, value in load_object(body).items()}


def first_byte(value: msgspec.Raw) -> bytes:
    """Shows a JSON value's type, with no copy of it."""
    return bytes(memoryview(value)[:1])


def has_items(value: msgspec.Raw) -> bool:
    """Tells whether a JSON value is an array that is not empty, without parsing it."""
    return bool(_FILLED_ARRAY.match(memoryview(value)))


def raw_items(array: msgspec.Raw) -> list[msgspec.Raw]:
    """Returns a JSON array's items, unparsed. Raises Unreadable."""
    try:
        return _ITEMS.decode(array)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        items = loads(array)
    if not isinstance(items, list):
        raise Unreadable("the history is not a JSON array")
    return [msgspec.Raw(dumps(item)) for item in items]


def field(fields: Mapping[str, msgspec.Raw], name: str, kind: type[Any]) -> Any:
    """Returns one of `raw_fields`, parsed, or None if it is absent or of another type."""
    value = loads(fields[name]) if name in fields else None
    return value if isinstance(value, kind) else None


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    """Returns a number of tokens, or 0 for whatever cannot be one."""
    return value if type(value) is int and 0 < value < 1 << 40 else 0


def strings(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def error_status(value: Any) -> int:
    """Returns the HTTP error status that a field of an error names, or 0."""
    digits = str(value)
    return int(digits) if len(digits) == 3 and digits.isdecimal() and 400 <= int(digits) <= 599 else 0


def error_in(body: bytes) -> Any:
    """Returns the `error` field of a body, if it has one."""
    try:
        return field(raw_fields(body), "error", object)
    except Unreadable:
        return None


def error_message(body: bytes) -> str:
    """Returns an error's own words, in whichever API's shape it comes."""
    try:
        found = loads(body)
    except Unreadable:
        found = None
    found = found[0] if isinstance(found, list) and found else found
    for name in ("error", "message", "detail"):
        found = as_object(found).get(name) or found
    return string(found) or body.decode(errors="replace")


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def arguments_text(value: Any) -> str:
    """Returns arguments as text, though some servers send an object or null."""
    return value if isinstance(value, str) else "" if value is None else dumps(value).decode()


def with_note(text: str, note: str) -> str:
    return f"{text}\n\n{note}" if text else note


def by_program(call: Json) -> bool:
    """Tells whether code that the model wrote made this call, as Messages and Responses both mark it."""
    return string(as_object(call.get("caller")).get("type")) not in ("", "direct")


def merged(fields: Mapping[str, msgspec.Raw], changed: Mapping[str, Any]) -> Json:
    """Returns the changed fields, where an object keeps the other keys that the request gave it."""
    return {
        name: (field(fields, name, dict) or {}) | value if isinstance(value, dict) else value
        for name, value in changed.items()
    }


def digest(value: Any) -> str:
    """Returns a short digest of an image, a file or another part that is not text."""
    return hashlib.sha256(dumps(value)).hexdigest()[:24]


def stable_digest(raw: bytes) -> str:
    """Digests JSON alike across turns, between which clients reorder keys and move cache marks."""
    if len(raw) > _MOST_NORMALISED:
        return hashlib.sha256(raw).hexdigest()[:24]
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
    """Returns an SSE frame's data, which may have white space around it. A comment has none."""
    if _CR in frame:
        frame = frame.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    line, _, rest = frame.partition(b"\n")
    if rest != b"\n" and line[:6] == b"event:":
        line, _, rest = rest.partition(b"\n")
    if rest == b"\n" and line[:5] == b"data:":  # Nearly every frame has just one line of data.
        return line[5:]
    lines = frame.removeprefix(_BOM).split(b"\n")
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))


def load_event(frame: bytes) -> Json:
    """Parses the JSON object in an SSE frame. Raises Unreadable."""
    return load_object(payload(frame))


def says_nothing(frame: bytes) -> bool:
    """Tells whether a frame has only comments, SSE fields with no data, or an array's punctuation."""
    return bool(_NO_DATA.fullmatch(frame)) or not frame.strip(b"[], \r\n")


def has_content(value: Any) -> bool:
    """Tells whether a field holds anything. Servers fill unused ones with null, or with empty lists."""
    return any(map(has_content, value.values())) if isinstance(value, dict) else bool(value)


def sse(data: Any, name: str = "") -> bytes:
    """Returns one SSE frame."""
    head = b"event: %s\n" % name.encode() if name else b""
    return b"%sdata: %s\n\n" % (head, dumps_line(data))


def openai_error(status: int, code: str, message: str, info: Json | None = None) -> Json:
    """Returns an error in OpenAI's shape."""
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
