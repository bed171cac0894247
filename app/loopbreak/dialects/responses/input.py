"""Groups the items of a Responses input into messages."""

from __future__ import annotations

from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.responses import items
from loopbreak_detectors import Message

ItemRange = tuple[int, int]
"""The items that one message was read from."""
_PROVIDER_RESULTS = ("program_output", "clock_call_output")


class _ItemHead(msgspec.Struct, gc=False):
    """Just enough of an item to place it. The rest is parsed only if the cache lacks it."""

    type: str | None = None
    role: str | None = None
    execution: Any = None
    environment: Any = None


_HEADS = msgspec.json.Decoder(list[_ItemHead])


class InputItems:
    """`input` as raw items, and the messages that they make. Items of unknown types make none."""

    def __init__(self, value: msgspec.Raw | None, cache: MessageCache) -> None:
        array = _as_array(value)
        self.items = wire.raw_items(array)
        self.spans: list[ItemRange] = []
        self.tool_items: list[msgspec.Raw] = []
        """Codex lists its tools in these items, and sends no `tools`."""
        self._unread: dict[int, list[msgspec.Raw]] = {}
        turns = self._group(_heads(array))
        self.unread = {index: cache.digest(raws) for index, raws in self._unread.items()}
        """A digest of the items that make no message, by the index of the message after them."""
        texts = [b"[%b]" % b",".join(self.items[slice(*self.spans[index])]) for index in sorted(turns)]
        replies = iter(cache.parse(texts, items.parse_turn))
        singles = [self.items[start] for index, (start, _) in enumerate(self.spans) if index not in turns]
        others = iter(cache.parse(singles, items.parse_item))
        self.messages: list[Message] = [
            next(replies if index in turns else others) for index in range(len(self.spans))
        ]
        self.has_turn = bool(turns)

    def _group(self, heads: list[_ItemHead]) -> set[int]:
        """Fills `spans`, and returns which of them are model turns."""
        spans, turns = self.spans, set()
        in_turn = hosted_shell = False
        for position, head in enumerate(heads):
            kind = head.type or ("message" if head.role else "item_reference")
            if kind == "shell_call":
                hosted_shell = items.in_container(head.environment)
            if kind == "message":
                by_model = head.role == "assistant"
            elif items.is_model_type(kind) or kind in _PROVIDER_RESULTS:
                by_model = True
            elif kind.endswith("_output") or kind == "mcp_approval_response":
                by_model = head.execution == "server" or (hosted_shell and kind == "shell_call_output")
            else:
                self._unread.setdefault(len(spans), []).append(self.items[position])
                self.tool_items += [self.items[position]] if kind == "additional_tools" else []
                continue
            if by_model and in_turn:
                spans[-1] = (spans[-1][0], position + 1)
                continue
            if by_model:
                turns.add(len(spans))
            spans.append((position, position + 1))
            in_turn = by_model
        return turns


def _as_array(value: msgspec.Raw | None) -> msgspec.Raw:
    """Returns the input as an array. A string is one user message, and a stored prompt needs no input."""
    if value is None or (first := wire.first_byte(value)) == b"n":
        return msgspec.Raw(b"[]")
    return msgspec.Raw(b'[{"role":"user","content":%b}]' % value) if first == b'"' else value


def _heads(array: msgspec.Raw) -> list[_ItemHead]:
    try:
        return _HEADS.decode(array)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        pass
    try:
        return msgspec.convert(wire.loads(array), list[_ItemHead])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Unreadable(f"the input is not a list of items: {error}") from error
