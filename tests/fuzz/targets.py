"""What must hold for any input. `run.py` fuzzes these, and `test_findings.py` keeps what it found."""

import json
import tomllib

from loopbreak.dialects.base import Changes, Edit, Unreadable
from loopbreak.dialects.framer import ArrayFramer, LineFramer, SseFramer
from loopbreak.dialects.registry import DIALECTS
from loopbreak.exchange.commands import Claim, Consult, Detected, Faulted, Save, Send
from loopbreak.exchange.inputs import Advised, Begin, Claimed, Ended, Opened, Received, Saved, Stopped, Tick
from loopbreak.exchange.states import DONE, SENDING
from loopbreak.journal.records import Entry, decode, encode
from loopbreak.settings.files import encoding_of
from loopbreak.settings.importers.convert import convert
from loopbreak.settings.importers.sources import from_text
from loopbreak.settings.load import load_settings
from loopbreak_detectors import ConfigError
from tests.exchange.script import Script

# Any reply of a few characters is cut, which takes the writers through their every state.
HASTY = {"rules": {"reasoning_budget": {"action": "block", "max_chars": 8}}}
REQUEST = (
    b'{"model":"m","stream":true,"messages":[{"role":"user","content":"Hi"}],"input":"Hi","prompt":"Hi",'
    b'"contents":[{"parts":[{"text":"Hi"}]}]}'
)


def framer(data):
    """Any split gives the same frames, and no byte is lost."""
    for kind in (SseFramer, LineFramer, ArrayFramer):
        step, whole, split = len(data) % 7 + 1, kind(), kind()
        frames, pieces = whole.feed(data), (data[at : at + step] for at in range(0, len(data), step))
        assert frames == [frame for piece in pieces for frame in split.feed(piece)]
        assert b"".join(frames) + whole.rest() == data


def _play(script, data, kind, until=DONE):
    """Answers every question, and gives every attempt this body."""
    commands, body = script.play(Begin()), []
    while script.exchange.state != until:
        match commands[-1] if commands else None:
            case Send(sent):
                json.loads(sent or "{}")
                happened, body = Opened(200, [(b"content-type", kind)]), [Received(data)]
            case Consult():
                happened = Advised()
            case Claim(_, entry):
                happened = Claimed(entry)
            case Save(entries):
                for _, entry in entries:
                    decode(encode(entry), Entry)
                happened = Saved()
            case _:
                happened = body.pop() if body else Ended()
        commands = script.play(happened)
    _no_fault(script)
    return script


def _no_fault(script):
    for report in script.reports:
        if isinstance(report, Faulted):
            raise report.error


def _crosses_unchanged_or_is_acted_on(dialect, data, kind):
    for settings in ({}, HASTY):
        script = _play(Script(dialect=dialect, body=REQUEST, settings=settings), data, kind)
        assert script.sent == data or any(isinstance(each, Detected) for each in script.reports)


def stream(dialect, data):
    """No reader or writer raises, and a stream with no loop crosses byte for byte."""
    _crosses_unchanged_or_is_acted_on(dialect, data, b"text/event-stream")
    script = Script(dialect=dialect, body=REQUEST)
    for happened in (Begin(), Opened(200), Received(data), Tick(), Stopped()):
        script.after(20).play(happened)
    _no_fault(script)


def whole(dialect, data):
    if not data.isspace():  # White space alone is a heartbeat, which is no part of the body.
        _crosses_unchanged_or_is_acted_on(dialect, data, b"application/json")


def request(dialect, data):
    """A request is either unreadable, or can be judged and edited."""
    try:
        script = Script(dialect=dialect, body=data or b" ")
    except Unreadable:
        return
    view = _play(script, b"", b"", until=SENDING).history.request
    view.writer()
    kinds = {"assistant": Edit(reasoning="Trimmed."), "user": Edit(note="Note."), "tool": Edit(note="Note.")}
    edits = {at: kinds[each.role] for at, each in enumerate(view.messages) if each.role in kinds}
    view.render(Changes(edits, sampling={"temperature": 0.7}))


def importer(data):
    """A file is either refused with a message, or becomes settings that load."""
    try:
        toml = convert(from_text(data.decode(encoding_of(data)), "settings")).toml()
    except (ConfigError, UnicodeError):
        return
    load_settings(tomllib.loads(toml), environ={})


def one_of(target):
    """The first byte picks the dialect."""
    names = sorted(DIALECTS)
    return lambda data: target(names[data[0] % len(names)], data[1:]) if data else None


TARGETS = {
    "framer": framer,
    "stream": one_of(stream),
    "whole": one_of(whole),
    "request": one_of(request),
    "importer": importer,
}
