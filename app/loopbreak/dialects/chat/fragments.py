"""Joins the JSON values that a Chat Completions stream sends in pieces, without keeping the pieces."""

from __future__ import annotations

from collections.abc import Callable
from io import StringIO
from typing import Any

from loopbreak.dialects.base import Json
from loopbreak.dialects.chat.message import REASONING_FIELDS
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.wire import objects

_TEXTS = frozenset(["refusal", "text", "thinking", "summary", *REASONING_FIELDS])
_NOTHING: tuple[Any, ...] = (None, "", [], {})
_DEEPEST = 32
"""Below this depth a value replaces the one before it, so that no input can exhaust the stack."""


class JoinedObject:
    """A JSON object so far. Texts, lists and objects are joined, and any other value replaces the last."""

    __slots__ = ("_appends", "_depth", "_fields", "_is_text")

    def __init__(
        self, is_text: Callable[[str], bool] = _TEXTS.__contains__, *, appends: bool = True, depth: int = 0
    ) -> None:
        """`is_text` tells which strings come in pieces. Without `appends`, no string or list does."""
        self._is_text, self._appends, self._depth = is_text, appends, depth
        self._fields: Json = {}

    def add(self, piece: Json) -> None:
        fields = self._fields
        for name, value in piece.items():
            kind, known = type(value), fields.get(name)
            if not value and value in _NOTHING:
                if known is None:
                    fields[name] = value
            elif kind is str and self._appends and self._is_text(name):
                if type(known) is not StringIO:
                    known = fields[name] = text_buffer()
                known.write(value)
            elif (kind is dict or (kind is list and self._appends)) and self._depth < _DEEPEST:
                fields[name] = self._extended(known, name, value)
            else:
                fields[name] = value

    def json(self) -> Json:
        return {name: _json(value) for name, value in self._fields.items()}

    def _extended(self, known: Any, name: str, value: Any) -> Any:
        if type(value) is dict:
            if type(known) is not JoinedObject:
                known = JoinedObject(appends=self._appends, depth=self._depth + 1)
            known.add(value)
        elif name == "thinking":  # Mistral's thinking part has parts of its own.
            known = known if type(known) is JoinedParts else JoinedParts(depth=self._depth + 1)
            known.add(value)
        else:
            known = known if type(known) is list else []
            known += value
        return known


def is_open(part: Json) -> bool:
    """Tells whether more of a content part or a thinking block may follow. A signature ends its block."""
    return part.get("type") in ("text", "thinking") and not part.get("signature")


def _continues_part(last: Json, piece: Json) -> bool:
    return is_open(last) and last["type"] == piece.get("type")


class JoinedParts:
    """A list of objects so far, each of which may come in pieces, as Mistral's content parts do."""

    __slots__ = ("_continues", "_depth", "_last", "_parts")

    def __init__(self, continues: Callable[[Json, Json], bool] = _continues_part, depth: int = 0) -> None:
        """`continues` tells from two pieces in a row whether they are of one object."""
        self._continues, self._depth = continues, depth
        self._parts: list[JoinedObject] = []
        self._last: Json = {}

    def add(self, pieces: Any) -> None:
        for piece in objects(pieces):
            if not (self._last and self._continues(self._last, piece)):
                self._parts.append(JoinedObject(depth=self._depth))
            self._parts[-1].add(piece)
            self._last = piece

    def json(self) -> list[Json]:
        return [part.json() for part in self._parts]


def _json(value: Any) -> Any:
    if isinstance(value, JoinedObject | JoinedParts):
        return value.json()
    return value.getvalue() if type(value) is StringIO else value
