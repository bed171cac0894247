"""Joins the pieces of the tool calls in a Chat Completions stream, however a gateway sends them."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.dialects.chat.fragments import JoinedObject
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak_detectors import Call

_FEW_PIECES = 4
_USUAL_FIELDS = frozenset(["index", "id", "type", "function"])
_USUAL_INNER_FIELDS = frozenset(["name", "arguments"])


class StreamedCall:
    """One tool call so far."""

    __slots__ = ("_arguments", "_sizes", "fields", "id", "name")

    def __init__(self) -> None:
        self.fields = JoinedObject()
        self.id = self.name = ""
        self._arguments = text_buffer()
        self._sizes: list[int] = []
        """These are the sizes of the latest pieces, while each has begun with all the arguments so far."""

    @property
    def arguments(self) -> str:
        """Returns the arguments so far. An object whose first value is itself only looks sent again."""
        text = self._arguments.getvalue()
        if 1 < len(self._sizes) <= _FEW_PIECES and wire.is_object(joined := self._as_sent(text)):
            return joined
        return text

    def is_whole(self) -> bool:
        return wire.is_object(self.arguments)

    def add(self, piece: str) -> str:
        """Returns what is new, since some servers send all the arguments so far in each piece."""
        size, sizes = self._arguments.tell(), self._sizes
        if not piece:
            return ""
        resent = len(piece) >= size > 0 and piece[0] == "{" and piece.startswith(self._arguments.getvalue())
        if resent and sizes[-2:] != [len(piece)] * 2:  # The same piece for a third time is a loop.
            sizes += [len(piece)] if sizes else [size, len(piece)]
            self._arguments.write(piece[size:])
            return piece[size:]
        if sizes:
            if len(sizes) <= _FEW_PIECES:  # They only looked alike.
                self._arguments = text_buffer(self._as_sent(self._arguments.getvalue()))
            self._sizes = []
        self._arguments.write(piece)
        return piece

    def json(self) -> Json:
        call = self.fields.json() | ({"id": self.id} if self.id else {})
        call.pop("index", None)
        kind, field = ("custom", "input") if call.get("custom") else ("function", "arguments")
        inner = wire.as_object(call.get(kind)) | {"name": self.name, field: self.arguments}
        return call | {"type": call.get("type") or kind, kind: inner}

    def _as_sent(self, text: str) -> str:
        return "".join(text[:size] for size in self._sizes)


class StreamedCalls:
    """The tool calls of one choice so far."""

    __slots__ = ("_places", "all")

    def __init__(self) -> None:
        self.all: list[StreamedCall] = []
        self._places: dict[str, int] = {}

    def add(self, delta: Json) -> tuple[int, str]:
        """Takes a piece. Returns the position of its call, and the new arguments."""
        inner, index = wire.as_object(delta.get("function") or delta.get("custom")), delta.get("index")
        name, id = wire.string(inner.get("name")), wire.string(delta.get("id"))
        arguments = wire.arguments_text(inner.get("arguments", inner.get("input")))
        position = len(self.all) - 1 if index is None else self._places.get(str(index), -1)
        is_new = position < 0 or (name and _begins_another(self.all[position], Call(name, arguments, id)))
        if is_new:
            position = len(self.all)
            self.all.append(StreamedCall())
            if index is not None:
                self._places[str(index)] = position
        call = self.all[position]
        call.id = call.id or id
        if name != call.name:
            call.name += name
        if is_new or not (_USUAL_FIELDS.issuperset(delta) and _USUAL_INNER_FIELDS.issuperset(inner)):
            call.fields.add(delta)
        return position, call.add(arguments)


def _begins_another(call: StreamedCall, part: Call) -> bool:
    """Tells whether a piece with a name begins another call.

    Some servers give all calls one index, and others give each piece of a call a new id.
    """
    if not call.name:
        return False
    if not part.id or call.id in ("", part.id):
        return part.name != call.name and call.is_whole()
    return part.name != call.name or call.is_whole() or not part.arguments
