"""The parts of a Gemini content: what they say, and which of them may go back upstream."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Call, Message

SIGNATURE = "thoughtSignature"
FILLER = "..."
"""Stands where the API refuses a content with no parts."""
_PATH_STEP = re.compile(r"\[([0-9]{1,6})\]|\['([^']*)'\]|\.([^.\[]+)")


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def spelled(holder: Iterable[str], name: str) -> str:
    """A camelCase field as this object spells it. The API takes snake_case too, and the SDK sends both."""
    return _snake(name) if _snake(name) in holder else name


def get(holder: Json, name: str) -> Any:
    return holder.get(spelled(holder, name))


def parts_of(content: Any) -> list[Json]:
    """One part may stand for a list of one."""
    parts = as_object(content).get("parts")
    return [parts] if isinstance(parts, dict) else objects(parts)


def words(parts: Sequence[Json]) -> tuple[str, str]:
    """The answer text and the thoughts."""
    text = "".join(string(part.get("text")) for part in parts if not part.get("thought"))
    return text, "".join(string(part.get("text")) for part in parts if part.get("thought"))


def function_call(part: Json) -> Json:
    return as_object(get(part, "functionCall"))


def is_call(part: Json) -> bool:
    return isinstance(get(part, "functionCall"), dict)


def is_answer(part: Json) -> bool:
    return "text" in part and not part.get("thought")


def continues(call: Json) -> bool:
    """Whether the next call part is more of this one."""
    return bool(get(function_call(call), "willContinue"))


def partial_arguments(call: Json) -> Iterator[tuple[str, Any]]:
    """The path and the value of each piece of arguments that streams."""
    for piece in objects(get(function_call(call), "partialArgs")):
        values = (get(piece, f"{kind}Value") for kind in ("string", "number", "bool"))
        yield string(get(piece, "jsonPath")), next((value for value in values if value is not None), None)


def whole_call(pieces: Sequence[Json]) -> Json:
    """One call part from its pieces. The first has the name and the signature."""
    first = pieces[0]
    if len(pieces) == 1 and not get(function_call(first), "partialArgs"):
        return first
    columns: dict[str, list[Any]] = {}
    for path, value in (each for piece in pieces for each in partial_arguments(piece)):
        columns.setdefault(path, []).append(value)
    root: Json = {"args": {}}
    for path, values in columns.items():
        steps = [int(place) if place else quoted or name for place, quoted, name in _PATH_STEP.findall(path)]
        _put(root, ["args", *steps], "".join(map(string, values)) if string(values[0]) else values[-1])
    named = {name: value for name, value in function_call(first).items() if name in ("id", "name")}
    return first | {spelled(first, "functionCall"): named | root}


def _put(holder: Any, path: Sequence[int | str], value: Any) -> None:
    """A path that contradicts an earlier one is ignored."""
    for step, following in zip(path, [*path[1:], None], strict=True):
        new = value if following is None else [] if isinstance(following, int) else {}
        if isinstance(holder, dict) and isinstance(step, str):
            holder = holder.setdefault(step, new)
        elif isinstance(holder, list) and isinstance(step, int) and step <= len(holder):
            holder += [new] * (step == len(holder))
            holder = holder[step]
        else:
            return


def call_of(part: Json) -> Call:
    call = function_call(part)
    name = string(call.get("name"))
    return Call(name, wire.arguments_text(call.get("args") or {}), name)


def joined(parts: Iterable[Json]) -> list[Json]:
    """A stream's parts as a whole reply has them. A signed part is never joined to another."""
    whole: list[Json] = []
    pieces: list[Json] = []
    for kind, same in groupby(parts, _plain_kind):
        if kind:
            run = list(same)
            whole.append(run[0] | {"text": "".join(part["text"] for part in run)})
            continue
        for part in same:
            if not is_call(part):
                whole.append(part)
                continue
            pieces.append(part)
            if not continues(part):
                whole.append(whole_call(pieces))
                pieces = []
    whole += [whole_call(pieces)] if pieces else []
    return [part for part in whole if not _plain_kind(part) or part["text"]]


def _plain_kind(part: Json) -> str:
    if not isinstance(part.get("text"), str) or not part.keys() <= {"text", "thought"}:
        return ""
    return "thought" if part.get("thought") else "answer"


def read_turn(parts: Sequence[Json]) -> Message:
    text, thoughts = words(parts)
    inline, text, _ = split_think(text)
    calls = tuple(call_of(part) for part in joined(filter(is_call, parts)))
    return Message("assistant", text, thoughts + inline, calls)


def saying(parts: Sequence[Json], said: Message) -> list[Json]:
    """A reply's parts, changed as little as possible so that they say `said`.

    A signature is valid only on its own part as it came, so words that change lose theirs.
    """
    kept, own = joined(parts), read_turn(parts)
    opener = split_think(words(kept)[0])[2]
    dropped = [at for at, part in enumerate(kept) if is_call(part)][len(said.calls) :]
    kept = [part for at, part in enumerate(kept) if at not in dropped]
    if said.reasoning != own.reasoning and not opener:
        thought = [{"text": said.reasoning, "thought": True}] if said.reasoning else []
        kept = thought + [part for part in kept if not part.get("thought")]
    if said.text != own.text or (opener and said.reasoning != own.reasoning):
        kept = [part for part in kept if not is_answer(part)]
        text = join_think(said.reasoning, said.text, opener)
        calls_start = next((at for at, part in enumerate(kept) if is_call(part)), len(kept))
        kept[calls_start:calls_start] = [{"text": text}] if text else []
    return kept
