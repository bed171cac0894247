"""Turning a file's JSON records into conversations: requests, replies, events, log entries and texts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from loopbreak.cli.offline import bodies
from loopbreak.cli.offline.files import read_lines, whole
from loopbreak.cli.offline.model import Problem, SavedConversation
from loopbreak.cli.offline.sessions import SessionLog, agent_of
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Request, Unreadable
from loopbreak.dialects.think import split_think
from loopbreak_detectors import Call, Message
from loopbreak_detectors.config import suggest
from loopbreak_detectors.detection import Channel
from loopbreak_detectors.spelling import spelled

DONE = "[DONE]"
_ANSWERS = ("text", "content", "completion", "response", "output")
_THOUGHTS = ("reasoning", "reasoning_content", "thinking")
_FIRST_EVENTS = ("message_start", "response.created")
_UNKNOWN = "is not a request, a reply, a stream event, a session log entry or an object with `text`"


@dataclass(frozen=True, slots=True)
class JsonRecord:
    line: int
    value: Any


def reply_of(text: str, channel: Channel) -> Message:
    """A reply with this text in this channel. An answer may start with think tags."""
    if channel == "tool_arguments":
        return Message("assistant", calls=(Call("tool", text),))
    reasoning, answer, _ = split_think(text) if channel == "content" else (text, "", "")
    return Message("assistant", answer, reasoning)


def is_known(value: Any) -> bool:
    """Whether a JSON value is a record that we read, or a list that starts with one."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and bool(_kind(_lowered(first)))


def _lowered(record: Json) -> Json:
    return record | {key.strip().lower(): value for key, value in record.items()}


def _kind(record: Json) -> str:
    if bodies.event_dialect(record):
        return "event"
    if bodies.reply_dialect(record):
        return "reply"
    if agent_of(record):
        return "entry"
    if "type" in record:  # A log's bookkeeping, which has `text` and `content` of its own.
        return "request" if wire.objects(record.get("messages")) else ""
    if "messages" in record or any(isinstance(record.get(key), list) for key in ("input", "contents")):
        return "request"
    if any(isinstance(record.get(key), str) for key in (*_ANSWERS, *_THOUGHTS)):
        return "text"
    if "model" in record and ("input" in record or "prompt" in record):
        return "request"
    return "pair" if wire.objects([record.get(key) for key in ("request", "response", "body")]) else ""


def conversations(
    records: Iterable[JsonRecord | Problem], path: Path, channel: Channel, prompt: str
) -> Iterator[SavedConversation | Problem]:
    """The conversations in one file's records, and the records that could not be read."""
    reader = _RecordReader(path, channel, prompt)
    for record in records:
        if isinstance(record, Problem):
            yield record
            continue
        items = enumerate(record.value) if isinstance(record.value, list) else [(None, record.value)]
        for index, value in items:
            try:
                yield from reader.take(record.line, value, "" if index is None else f"item {index}")
            except Unreadable as error:
                yield Problem(record.line, str(error) if index is None else f"item {index}: {error}")
            except RecursionError:
                yield Problem(record.line, "is nested too deep")
        if isinstance(record.value, list):
            yield from reader.end_session()
    yield from reader.finish()


class _RecordReader:
    def __init__(self, path: Path, channel: Channel, prompt: str) -> None:
        self._path, self._channel, self._prompt = path, channel, prompt
        self._session = SessionLog()
        self._stream: bodies.SavedStream | None = None
        self._kinds: set[str] = set()
        self._unknown: list[int] = []

    def take(self, line: int, value: Any, place: str) -> Iterator[SavedConversation]:
        if value == DONE:
            yield from self._end_stream()
            return
        record = _lowered(value) if isinstance(value, dict) else {}
        kind = _kind(record)
        self._kinds.add(kind)
        self._session.note(record)
        if kind == "event":
            yield from self._event(line, value)
        elif kind == "entry":
            self._session.add(line, value if agent_of(value) else record)
        elif kind:
            id = record.get("id", record.get("custom_id"))
            name = str(id) if isinstance(id, str | int) else place
            for each in self._standalone(kind, line, record):
                yield replace(each, id=" ".join(filter(None, (name, each.id))))
        else:
            self._unknown.append(line)

    def end_session(self) -> Iterator[SavedConversation | Problem]:
        yield from self._session.conversations()
        self._session = SessionLog()

    def finish(self) -> Iterator[SavedConversation | Problem]:
        yield from self._end_stream()
        yield from self.end_session()
        if self._kinds == {""}:
            yield Problem(self._unknown[0], _UNKNOWN, foreign=True)
        elif not self._kinds & {"event", "entry"}:  # Streams and logs have many kinds of record.
            yield from (Problem(line, _UNKNOWN) for line in dict.fromkeys(self._unknown))

    def _event(self, line: int, event: Json) -> Iterator[SavedConversation]:
        dialect = bodies.event_dialect(event)
        if not dialect:
            raise Unreadable("the event's keys are not in lower case")
        if self._stream and (self._stream.dialect != dialect or event.get("type") in _FIRST_EVENTS):
            yield from self._end_stream()
        self._stream = self._stream or bodies.SavedStream(dialect, line, self._saved_request())
        self._stream.add(event)
        if self._stream.ended:
            yield from self._end_stream()

    def _end_stream(self) -> Iterator[SavedConversation]:
        stream, self._stream = self._stream, None
        yield from stream.conversations() if stream else ()

    def _saved_request(self) -> Request | None:
        """The request in NAME.request.json, for the reply in NAME.sse, or else one with the prompt."""
        name = self._path.name.removesuffix(".gz").removesuffix(".zst")
        beside = self._path.parent / f"{Path(name).stem}.request.json"
        try:
            body = json.loads(whole(read_lines(beside)))
            return bodies.request_of(body if isinstance(body, dict) else {})
        except (OSError, ValueError, RecursionError):
            asked = {"messages": [{"role": "user", "content": self._prompt}]}
            return bodies.view("chat", asked) if self._prompt else None

    def _standalone(self, kind: str, line: int, record: Json) -> Iterator[SavedConversation]:
        if kind == "text":
            yield self._text(line, record)
            return
        asked = record if kind == "request" else _body(record.get("request") or record.get("body"))
        request = bodies.request_of(asked) if asked and _kind(asked) == "request" else None
        if request:
            yield SavedConversation(request.messages, [line] * len(request.messages), model=request.model)
        answer = record if kind == "reply" else _body(record.get("response"))
        if dialect := bodies.reply_dialect(answer):
            replies = bodies.view(dialect).whole(wire.dumps(answer)).replies
            for choice, reply in enumerate(replies):
                id = f"choice {choice}" if len(replies) > 1 else ""
                yield bodies.answered(request, reply.message, line, id, answer.get("model"))
        elif not request:
            raise Unreadable(_UNKNOWN)

    def _text(self, line: int, record: Json) -> SavedConversation:
        def first(keys: Iterable[str]) -> str:
            return next((record[key] for key in keys if isinstance(record.get(key), str)), "")

        word = str(record.get("channel") or self._channel)
        channel: Any = spelled(word, get_args(Channel))
        if channel is None:
            raise Unreadable(f"unknown channel '{word[:40]}'; {suggest(word[:40], get_args(Channel))}")
        reply = reply_of(first(_ANSWERS), channel)
        reply = replace(reply, reasoning=first(_THOUGHTS) + reply.reasoning)
        asked = Message("user", first(["prompt"]) or self._prompt)
        return SavedConversation([asked, reply], [line, line], model=first(["model"]))


def _body(value: Any) -> Json:
    """A body, which batch files and logs wrap once more."""
    inner = value.get("body", value) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else {}
