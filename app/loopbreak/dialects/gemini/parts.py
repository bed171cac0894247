"""The parts of a Gemini content: what they say, and which of them may go back upstream."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from io import StringIO
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Call, Message

SIGNATURE = "thoughtSignature"
FILLER = "..."
"""This text stands where the API refuses a content with no parts."""
_PLAIN_TEXT = frozenset(["text", "thought"])
_PATH_STEP = re.compile(r"\[([0-9]{1,6})\]|\['([^']*)'\]|\.([^.\[]+)")


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def spelled(holder: Iterable[str], name: str) -> str:
    """Returns a camelCase field as this object spells it, since the API also takes snake_case."""
    return _snake(name) if _snake(name) in holder else name


def get(holder: Json, name: str) -> Any:
    snake = _snake(name)
    return holder.get(snake if snake in holder else name)


def parts_of(content: Any) -> list[Json]:
    """Returns a content's parts, where one part may stand for a list of one."""
    parts = as_object(content).get("parts")
    return [parts] if isinstance(parts, dict) else objects(parts)


def words(parts: Sequence[Json]) -> tuple[str, str]:
    """Returns the answer text and the thoughts."""
    text = thoughts = ""
    for part in parts:
        if part.get("thought"):
            thoughts += string(part.get("text"))
        else:
            text += string(part.get("text"))
    return text, thoughts


def function_call(part: Json) -> Json:
    return as_object(get(part, "functionCall"))


def is_call(part: Json) -> bool:
    return isinstance(get(part, "functionCall"), dict)


def is_answer(part: Json) -> bool:
    return "text" in part and not part.get("thought")


class StreamedCall:
    """One call so far. Its first part has the name and the signature, and arguments may follow by path."""

    def __init__(self, first: Json) -> None:
        self._first = first
        self._values: dict[str, Any] | None = None
        """The arguments by their JSON paths, or None while the first part is all of the call."""

    def add(self, part: Json) -> None:
        pieces = get(function_call(part), "partialArgs")
        if pieces or part is not self._first:
            values = self._values = self._values or {}
            for path, value in _partial_arguments(pieces):
                known = values.get(path)
                if isinstance(known, StringIO):
                    known.write(string(value))
                elif isinstance(value, str):
                    values[path] = text_buffer(value)
                else:
                    values[path] = value

    def json(self) -> Json:
        if self._values is None:
            return self._first
        root: Json = {"args": {}}
        for path, value in self._values.items():
            steps = [int(at) if at else quoted or name for at, quoted, name in _PATH_STEP.findall(path)]
            _put(root, ["args", *steps], value.getvalue() if isinstance(value, StringIO) else value)
        named = {name: value for name, value in function_call(self._first).items() if name in ("id", "name")}
        return self._first | {spelled(self._first, "functionCall"): named | root}


class PartsDraft:
    """Joins parts as a whole reply has them. A signed part is never joined to another."""

    def __init__(self) -> None:
        self.calls: list[StreamedCall] = []
        self._parts: list[Json | StreamedCall | tuple[Json, StringIO]] = []
        """A run of plain text is its first part and the text of all."""
        self._run: StringIO | None = None
        self._run_thinks = self._call_goes_on = False

    def add(self, parts: Iterable[Json]) -> list[tuple[int, Json]]:
        """Takes parts. Returns those that belong to calls, each after the position of its call."""
        pieces: list[tuple[int, Json]] = []
        for part in parts:
            if type(text := part.get("text")) is str and _PLAIN_TEXT.issuperset(part):
                thinks = bool(part.get("thought"))
                if self._run is None or thinks != self._run_thinks:
                    self._run, self._run_thinks = text_buffer(), thinks
                    self._parts.append((part, self._run))
                self._run.write(text)
                continue
            self._run = None
            if not is_call(part):
                self._parts.append(part)
                continue
            if not self._call_goes_on:
                self.calls.append(StreamedCall(part))
                self._parts.append(self.calls[-1])
            self._call_goes_on = bool(get(function_call(part), "willContinue"))
            self.calls[-1].add(part)
            pieces.append((len(self.calls) - 1, part))
        return pieces

    def json(self) -> list[Json]:
        parts = []
        for part in self._parts:
            if not isinstance(part, tuple):
                parts.append(part.json() if isinstance(part, StreamedCall) else part)
            elif text := part[1].getvalue():
                parts.append(part[0] | {"text": text})
        return parts


def new_arguments(part: Json) -> str:
    """Returns what the model wrote in one part of a call."""
    call = function_call(part)
    values = (value for _, value in _partial_arguments(get(call, "partialArgs")))
    return "".join(map(wire.arguments_text, (call.get("args"), *values)))


def _partial_arguments(pieces: Any) -> Iterator[tuple[str, Any]]:
    """Yields the path and the value of each piece of arguments that streams."""
    for piece in objects(pieces):
        values = (get(piece, f"{kind}Value") for kind in ("string", "number", "bool"))
        yield string(get(piece, "jsonPath")), next((value for value in values if value is not None), None)


def _put(holder: Any, path: Sequence[int | str], value: Any) -> None:
    """Sets the value at a path, unless that path contradicts an earlier one."""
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
    """Reads a call. Clients drop, add and change its id, so the tool's name stands for one."""
    call = function_call(part)
    name = string(call.get("name"))
    return Call(name, wire.arguments_text(call.get("args") or {}), name)


def joined(parts: Iterable[Json]) -> list[Json]:
    """Returns a stream's parts as a whole reply has them."""
    draft = PartsDraft()
    draft.add(parts)
    return draft.json()


def read_turn(parts: Sequence[Json]) -> Message:
    text, thoughts = words(parts)
    inline, text, _ = split_think(text)
    calls = tuple(call_of(part) for part in joined(filter(is_call, parts)))
    own = tuple(
        wire.digest(run) for part in parts if (run := get(part, "executableCode") or get(part, "toolCall"))
    )
    return Message("assistant", text, thoughts + inline, calls, provider_calls=own)


def saying(parts: Sequence[Json], said: Message) -> list[Json]:
    """Returns a reply's parts, changed as little as possible so that they say `said`.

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
