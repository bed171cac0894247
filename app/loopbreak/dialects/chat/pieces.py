"""Joins JSON values that a Chat Completions stream sends in pieces."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from typing import Any

from loopbreak.dialects.base import Json
from loopbreak.dialects.chat.message import REASONING_FIELDS
from loopbreak.dialects.wire import objects

_TEXTS = ("refusal", "text", "thinking", *REASONING_FIELDS)


def thinking_blocks(pieces: list[Json], *, finished: bool) -> list[Json]:
    """LiteLLM's blocks. One that was cut before its signature would be refused in the next request."""
    return [each for each in join_parts(pieces) if finished or not _open(each)]


def _open(part: Json) -> bool:
    """Whether the next part of this type continues this one. A signature ends its block."""
    return part.get("type") in ("text", "thinking") and not part.get("signature")


def join_parts(pieces: list[Json]) -> list[Json]:
    """Joins the pieces of Mistral's content parts, or of LiteLLM's thinking blocks."""
    parts = []
    for _, same in groupby(pieces, lambda piece: piece.get("type")):
        runs: list[list[Json]] = []
        for piece in same:
            if not (runs and _open(runs[-1][-1])):
                runs.append([])
            runs[-1].append(piece)
        parts += [join_objects(run) for run in runs]
    for part in parts:
        if isinstance(part.get("thinking"), list):
            part["thinking"] = join_parts(objects(part["thinking"]))
    return parts


def by_field(pieces: list[Json]) -> dict[str, list[Any]]:
    columns = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            columns[key].append(value)
    return columns


def join_objects(pieces: list[Json], *, lists: bool = True) -> Json:
    """One object from its pieces. Without `lists`, nothing comes in pieces, and a list replaces the last."""
    columns = by_field(pieces).items()
    return {key: join_values(values, text=lists and key in _TEXTS, lists=lists) for key, values in columns}


def join_values(values: list[Any], *, text: bool, lists: bool = True) -> Any:
    """One field from its pieces. Where they do not join, it is the last that says something."""
    given = [value for value in values if value is not None]
    last = ([value for value in given if value not in ("", [], {})] or given or [None])[-1]
    same = [value for value in given if type(value) is type(last)]
    if len(same) > 1:
        if isinstance(last, dict):
            return join_objects(same, lists=lists)
        if isinstance(last, list) and lists:
            return [item for value in same for item in value]
        if isinstance(last, str) and text:
            return "".join(same)
    return last
