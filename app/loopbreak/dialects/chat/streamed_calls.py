"""Joins the pieces of the tool calls in a Chat Completions stream, however a gateway sends them."""

from __future__ import annotations

from io import SEEK_END, StringIO

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.dialects.chat import message as chat
from loopbreak_detectors import Call

_FEW_PIECES = 4


class StreamedCall:
    __slots__ = ("_arguments", "_sizes", "first", "name")

    def __init__(self) -> None:
        self.first: Json = {}
        self.name = ""
        self._arguments = StringIO(newline="")
        self._sizes: list[int] = []
        """Of the latest pieces, while each has begun with all the arguments so far."""

    @property
    def arguments(self) -> str:
        """An object that has itself as its first value looks like a piece that was sent again."""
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
                self._arguments = StringIO(self._as_sent(self._arguments.getvalue()), newline="")
                self._arguments.seek(0, SEEK_END)
            self._sizes = []
        self._arguments.write(piece)
        return piece

    def native(self) -> Json:
        if "custom" in self.first:
            return self.first | {"custom": {"name": self.name, "input": self.arguments}}
        return self.first | {"function": {"name": self.name, "arguments": self.arguments}}

    def _as_sent(self, text: str) -> str:
        return "".join(text[:size] for size in self._sizes)


class StreamedCalls:
    __slots__ = ("_places", "all")

    def __init__(self) -> None:
        self.all: list[StreamedCall] = []
        self._places: dict[str, int] = {}

    def add(self, delta: Json) -> tuple[int, str]:
        """Returns the position of the call that a piece belongs to, and its new arguments."""
        part, index = chat.call_of(delta), delta.get("index")
        position = len(self.all) - 1 if index is None else self._places.get(str(index), -1)
        if position < 0 or _begins_another(self.all[position], part):
            position = len(self.all)
            self.all.append(StreamedCall())
        if index is not None:
            self._places[str(index)] = position
        call = self.all[position]
        call.first.update({key: value for key, value in delta.items() if value and key not in call.first})
        if part.name != call.name:
            call.name += part.name
        return position, call.add(part.arguments)


def _begins_another(call: StreamedCall, part: Call) -> bool:
    """Some servers give all calls one index, and others give each piece of a call a new id."""
    if not (part.name and call.name):
        return False
    if not part.id or call.first.get("id", part.id) == part.id:
        return part.name != call.name and call.is_whole()
    return part.name != call.name or call.is_whole() or not part.arguments
