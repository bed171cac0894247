"""Turning a file's JSON records into conversations: requests, replies, events, log entries and texts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from loopbreak.cli.offline import bodies
from loopbreak.cli.offline.logs.base import Log
from loopbreak.cli.offline.logs.table import MESSAGES, LogFormat, format_of
from loopbreak.cli.offline.model import Problem, SavedConversation, refusal
from loopbreak.cli.offline.saved_requests import request_beside
from loopbreak.cli.offline.unread import LOST_CALLS, mentions_calls
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Request, Unreadable
from loopbreak.dialects.think import split_think
from loopbreak_detectors import Call, Message
from loopbreak_detectors.config import suggest
from loopbreak_detectors.detection import Channel
from loopbreak_detectors.spelling import spelled

DONE = "[DONE]"
AS_TEXT = "If a model wrote it, pipe it to `loopbreak analyze --channel content -`"
_ANSWERS = ("text", "content", "completion", "response", "output")
_THOUGHTS = ("reasoning", "reasoning_content", "thinking")
_FIRST_EVENTS = ("message_start", "response.created")
_UNKNOWN = "is not a request, a reply, a stream event, a session log entry or an object with `text`"
_UNKNOWN_FILE = f"is JSON of an unknown format. {AS_TEXT}"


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
    """Whether a JSON value is a record that we read or can name, or a list that starts with one."""
    return bool(_kind(_first(value)))


def is_log(value: Any) -> bool:
    """Whether a JSON value is from some tool's log, so that it is unlikely to be part of a model's answer."""
    return _kind(_first(value)) not in ("", "request", "reply", "event", "text", "pair", MESSAGES)


def _first(value: Any) -> Json:
    return _lowered(wire.as_object(value[0] if isinstance(value, list) and value else value))


def _lowered(record: Json) -> Json:
    return record | {key.strip().lower(): value for key, value in record.items()}


def _kind(record: Json) -> str | LogFormat:
    if bodies.reply_dialect(record) == "messages":  # It has a role and a type, as an entry of a log has.
        return "reply"
    log = format_of(record)
    if log and log is not MESSAGES:
        return log
    if bodies.event_dialect(record):
        return "event"
    if bodies.reply_dialect(record):
        return "reply"
    if log:
        return log
    if "type" in record:  # A log's bookkeeping, which has `text` and `content` of its own.
        return "request" if wire.objects(record.get("messages")) else ""
    if "messages" in record or any(isinstance(record.get(key), list) for key in ("input", "contents")):
        return "request"
    if any(isinstance(record.get(key), str) for key in (*_ANSWERS, *_THOUGHTS)):
        return "text"
    if "model" in record and ("input" in record or "prompt" in record):
        return "request"
    return "pair" if wire.objects([record.get(key) for key in ("request", "response", "body")]) else ""


class _Refused(Exception):
    """The rest of the file is not judged, as the verdict would rest on a part of its conversation."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@contextmanager
def _refusing(kind: LogFormat, log: Log) -> Iterator[None]:
    try:
        yield
    except (Unreadable, RecursionError) as error:
        cause = "is nested too deep" if isinstance(error, RecursionError) else error
        raise _Refused(Problem(log.line, f"looks like {kind.name}, but {cause}")) from None


def conversations(
    records: Iterable[JsonRecord | Problem], path: Path, channel: Channel, prompt: str
) -> Iterator[SavedConversation | Problem]:
    """The conversations in one file's records, and the records that could not be read."""
    reader = _RecordReader(path, channel, prompt)
    try:
        for record in records:
            yield from reader.take_problem(record) if isinstance(record, Problem) else reader.take(record)
        yield from reader.finish()
    except _Refused as refused:
        yield refused.problem


class _RecordReader:
    def __init__(self, path: Path, channel: Channel, prompt: str) -> None:
        self._path, self._channel, self._prompt = path, channel, prompt
        self._logs: dict[LogFormat, Log] = {}
        self._stream: bodies.SavedStream | None = None
        self._kinds: set[str | LogFormat] = set()
        self._prose: list[Problem] = []
        self._unknown: list[int] = []
        self._unknown_calls = 0
        """The line of the first unknown record that seems to hold a call."""
        self._has_log = self._has_calls = False

    def take_problem(self, problem: Problem) -> Iterator[Problem]:
        if problem.prose:
            self._prose.append(problem)
        else:
            yield problem

    def take(self, record: JsonRecord) -> Iterator[SavedConversation | Problem]:
        is_list = isinstance(record.value, list)
        for index, value in enumerate(record.value if is_list else [record.value]):
            place = f"item {index}" if is_list else ""
            try:
                yield from self._take_value(record.line, value, place)
            except Unreadable as error:
                yield Problem(record.line, f"{place}: {error}" if place else str(error))
            except RecursionError:
                yield Problem(record.line, "is nested too deep")
        if is_list:
            yield from self._end_logs()

    def finish(self) -> Iterator[SavedConversation | Problem]:
        yield from self._end_stream()
        yield from self._end_logs()
        if self._unknown and not (
            self._has_log or any(kind and isinstance(kind, str) for kind in self._kinds)
        ):
            raise _Refused(Problem(self._unknown[0], _UNKNOWN_FILE))
        if "event" in self._kinds and self._unknown_calls and not self._has_calls:
            raise _Refused(Problem(self._unknown_calls, LOST_CALLS))
        has_bookkeeping = "event" in self._kinds or (self._has_log and self._kinds != {"", MESSAGES})
        if not has_bookkeeping:
            yield from (Problem(line, _UNKNOWN) for line in dict.fromkeys(self._unknown))
        if not any(isinstance(kind, LogFormat) and kind.printed for kind in self._kinds):
            yield from self._prose

    def _take_value(self, line: int, value: Any, place: str) -> Iterator[SavedConversation]:
        if value == DONE:
            yield from self._end_stream()
            return
        record = _lowered(wire.as_object(value))
        kind = _kind(record)
        self._kinds.add(kind)
        if isinstance(kind, LogFormat):
            if not kind.reader:
                raise _Refused(refusal(line, kind.name))
            log = self._logs[kind] = self._logs.get(kind) or kind.reader()
            log.line = line
            with _refusing(kind, log):
                log.take(record)
        elif kind == "event":
            yield from self._event(line, value)
        elif kind:
            id = record.get("id", record.get("custom_id"))
            name = str(id) if isinstance(id, str | int) else place
            for each in self._standalone(kind, line, record):
                yield replace(each, id=" ".join(filter(None, (name, each.id))))
        else:
            self._unknown.append(line)
            self._unknown_calls = self._unknown_calls or line * mentions_calls(record)

    def _end_logs(self) -> Iterator[SavedConversation]:
        found: list[SavedConversation] = []
        for kind, log in self._logs.items():
            with _refusing(kind, log):
                found += log.conversations(self._prompt)
        self._note_calls(found)
        if found and self._unknown_calls and not self._has_calls:
            raise _Refused(Problem(self._unknown_calls, LOST_CALLS))
        self._logs, self._has_log = {}, self._has_log or bool(found)
        yield from found

    def _note_calls(self, found: list[SavedConversation]) -> None:
        self._has_calls |= any(each.calls or each.provider_calls for one in found for each in one.messages)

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
        found = list(stream.conversations()) if stream else []
        self._note_calls(found)
        yield from found

    def _saved_request(self, batch_id: object = None) -> Request | None:
        """The request that was saved beside this file, or else one with the prompt."""
        asked = {"messages": [{"role": "user", "content": self._prompt}]}
        return request_beside(self._path, batch_id) or (bodies.view("chat", asked) if self._prompt else None)

    def _standalone(self, kind: str, line: int, record: Json) -> Iterator[SavedConversation]:
        if kind == "text":
            yield self._text(line, record)
            return
        asked = record if kind == "request" else _body(record.get("request") or record.get("body"))
        request = bodies.request_of(asked) if asked and _kind(asked) == "request" else None
        if request:
            yield SavedConversation(request.messages, [line] * len(request.messages), model=request.model)
        answer = record if kind == "reply" else _body(record.get("response"))
        if bodies.reply_dialect(answer):
            replies, request = (
                bodies.replies_in(answer),
                request or self._saved_request(record.get("custom_id")),
            )
            for choice, reply in enumerate(replies):
                id = f"choice {choice}" if len(replies) > 1 else ""
                yield bodies.answered(request, reply, line, id, answer.get("model"))
        elif not request:
            raise Unreadable(_UNKNOWN)

    def _text(self, line: int, record: Json) -> SavedConversation:
        def first(keys: Iterable[str]) -> str:
            return next((record[key] for key in keys if isinstance(record.get(key), str)), "")

        if mentions_calls(record) and "channel" not in record and self._channel != "tool_arguments":
            raise _Refused(Problem(line, LOST_CALLS))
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
