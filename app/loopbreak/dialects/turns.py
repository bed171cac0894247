"""Edits a history that has one entry for each message, as Chat Completions and Ollama have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import Changes, Edit, Json
from loopbreak_detectors import Message


def edited_turns(
    raws: Sequence[msgspec.Raw],
    messages: Sequence[Message],
    changes: Changes,
    edited: Callable[[msgspec.Raw, Edit], Json],
    text_of: Callable[[Any], str] = wire.string,
) -> list[Any]:
    """Returns the history with the changes made. `text_of` reads the `content` of an entry."""
    entries: list[Any] = []
    for index, raw in enumerate(raws):
        edit = changes.edits.get(index)
        if not (edit and edit.drop):
            entries += [*edit.before, edited(raw, edit)] if edit else [raw]
    # A client's own prefill is the start of the reply, so it stays last.
    own = [entries.pop()] if messages and messages[-1].role == "assistant" else []
    if changes.prefill is not None:
        start = wire.load_object(wire.dumps(own[0])) if own else {"role": "assistant"}
        text = text_of(start.get("content")) + changes.prefill
        own = [start | {"content": text, **changes.prefill_message_fields}]
    return [*entries, *changes.tail, *own]
