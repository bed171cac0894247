"""The recorded streams of every dialect, and the exchange's way of cutting one, without sockets."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from loopbreak.dialects.base import Closing, Usage
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.framer import LineFramer, SseFramer
from loopbreak.dialects.registry import DIALECTS
from tests.exchange.script import address_of
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import Asked, Say, format_for

HALT = "Stopped: this was repeating."
CLOSING = Closing({"rule": "output_loop", "action": "resume", "event": "e1"}, Usage(71, 23))
ANSWER = Say("A fresh start.", "Try the log.", [("read_log", {"path": "build.log"})])
_PROMPT = [{"role": "user", "content": "Hello."}]
REQUESTS = {
    "chat": {"messages": _PROMPT, "stream_options": {"include_usage": True}},
    "completions": {"prompt": "Hello."},
    "responses": {"input": _PROMPT},
    "messages": {"messages": _PROMPT, "max_tokens": 100},
    "ollama": {"messages": _PROMPT},
    "ollama_generate": {"prompt": "Hello."},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hello."}]}]},
}
SCRIPTS = {
    "text": Say("Straße, 東京 and\u2028a\x85line.\n" * 2, delta=9),
    "calls": Say("Two files.", "Which first?", [("read", {"path": "a"}), ("list", {})], delta=7),
    "inline-think": Say("<think>Let me see.</think>It is four.", delta=7),
    "truncated": Say("The first half", "A plan.", truncated=True),
}
"""They stand for recordings in the dialects of which we have none."""


def request_for(dialect, **fields):
    body = json.dumps({"model": "m", "stream": True} | REQUESTS[dialect] | fields).encode()
    return DIALECTS[dialect].request(body, MessageCache(1 << 20), address_of(dialect))


@functools.cache
def scripted(dialect, name=""):
    """The frames of a healthy second attempt."""
    if dialect == "completions":
        head = {"id": "cmpl-2", "object": "text_completion", "created": 2, "model": "m"}
        choices = [{"index": 0, "text": ANSWER.text}, {"index": 0, "text": "", "finish_reason": "stop"}]
        return [b"data: %b\n\n" % json.dumps(head | {"choices": [each]}).encode() for each in choices]
    say = SCRIPTS.get(name, ANSWER)
    say = replace(say, calls=[]) if dialect == "ollama_generate" else say
    return format_for(DIALECTS[dialect].path).events(say, asked_in(dialect), {})


def asked_in(dialect):
    return Asked("POST", address_of(dialect), {}, request_for(dialect).body)


def frame_of(dialect, value):
    data = json.dumps(value).encode()
    return data + b"\n" if dialect.startswith("ollama") else b"data: %b\n\n" % data


def framer_for(body):
    return LineFramer() if body.startswith(b"{") else SseFramer()


def split(body):
    framer = framer_for(body)
    return list(filter(None, [*framer.feed(body), framer.rest()]))


def data_of(frame):
    """A frame's JSON, or None."""
    data = b"".join(line[5:] for line in frame.splitlines() if line.startswith(b"data:")).strip()
    data = data or frame
    return json.loads(data) if data.startswith(b"{") else None


@dataclass(frozen=True)
class Recording:
    path: Path

    @functools.cached_property
    def body(self):
        return self.path.read_bytes()

    @functools.cached_property
    def frames(self):
        return split(self.body)

    @property
    def dialect(self):
        return "completions" if b'"text_completion"' in self.body else self.path.parent.name

    @functools.cached_property
    def choices(self):
        chunks = filter(None, map(data_of, self.frames))
        return len({each.get("index", 0) for chunk in chunks for each in chunk.get("choices") or ()}) or 1

    def request(self, **fields):
        return request_for(self.dialect, **fields, **({"n": self.choices} if self.choices > 1 else {}))

    def request_body(self):
        """The request that was recorded with it, if there is one."""
        path = self.path.with_suffix(".request.json")
        return path.read_bytes() if path.exists() else self.request().body

    @functools.cached_property
    def cut_points(self):
        """After how many frames a cut can come: anywhere up to the ending, but not after an error."""
        reader = self.request().reader()
        for count, frame in enumerate(self.frames):
            event = reader.read(frame)
            if event.ending or event.failed:
                return range(count + 1 + event.ending)
        return range(len(self.frames) + 1)

    @functools.cached_property
    def turning_points(self):
        """The cut points on both sides of the first frame of each shape, and the last ones."""
        seen, points = set(), set(self.cut_points[-2:])
        for count, frame in enumerate(self.frames):
            data = data_of(frame) or {}
            shape = (_shape(data), data.get("type"), data.get("index"), data.get("output_index"))
            if shape not in seen:
                seen.add(shape)
                points |= {count, count + 1}
        return [point for point in self.cut_points if point in points]


class Scripted(Recording):
    @property
    def dialect(self):
        return self.path.parent.name

    @functools.cached_property
    def body(self):
        return b"".join(scripted(self.dialect, self.path.stem))

    def request_body(self):
        return self.request().body


def _shape(value):
    if isinstance(value, dict):
        return tuple((key, _shape(inner)) for key, inner in value.items() if key != "obfuscation")
    if isinstance(value, list):
        return tuple(map(_shape, value[:1]))
    return type(value), bool(value)


def all_recordings(*names):
    folders = (SHARED / "recordings" / folder for folder in names or ("chat", "responses", "messages"))
    paths = [path for folder in folders for path in sorted(folder.glob("*.sse"))]
    found = [pytest.param(Recording(path), id=f"{path.parent.name}/{path.stem}") for path in paths]
    dialects = () if names else ("ollama", "ollama_generate", "gemini")
    paths = [Path(dialect, name) for dialect in dialects for name in SCRIPTS]
    made = [pytest.param(Scripted(path), id=path.as_posix()) for path in paths]
    return (found or [pytest.param(None, marks=needs_shared)]) + made


class Splice:
    """Drives a reader and a writer as the exchange does. `sent` is what the client gets."""

    def __init__(self, request):
        self.request, self.writer, self.sent = request, request.writer(), b""
        self.relayed = []
        """The answer text of choice 0 in the events that were passed on."""

    def attempt(self, frames, *, hold_all=False):
        """Relays up to the first call, and holds the rest."""
        self.reader, self.held, self.endings = self.request.reader(), [], []
        for frame in frames:
            event = self.reader.read(frame)
            if self.endings or event.ending:
                self.endings.append(event)
            elif self.held or event.call or hold_all:
                self.held.append(event)
            else:
                self._relay(event)
        return self

    def keepalive(self):
        self.sent += self.writer.keepalive()
        return self

    def cut(self):
        self.sent += self.writer.cut()
        return self

    def halt(self, text=HALT, ending="stop"):
        for choice in range(self.request.choices):
            self.sent += self.writer.cut(choice) + (self.writer.say(text, choice) if text else b"")
        self.sent += self.writer.end(ending, CLOSING)
        return self

    def release(self):
        """Nothing intervened: all goes out as it came."""
        for event in (*self.held, *self.endings):
            self._relay(event)
        return self

    def close(self):
        for event in self.held:
            self._relay(event)
        for event in self.endings:
            self._note(event)
        self.sent += self.writer.close(self.endings, CLOSING)
        return self

    def _relay(self, event):
        self._note(event)
        self.sent += self.writer.relay(event)

    def _note(self, event):
        self.relayed += [
            text for choice, channel, text, _ in event.pieces if (choice, channel) == (0, "content")
        ]
