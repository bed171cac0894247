"""What must hold for any input. `run.py` fuzzes these, and `test_findings.py` keeps what it found."""

import json
import tomllib

from loopbreak.dialects.base import Changes, Edit, Unreadable
from loopbreak.dialects.framer import ArrayFramer, LineFramer, SseFramer
from loopbreak.dialects.registry import DIALECTS
from loopbreak.exchange.interfaces import Head
from loopbreak.journal.records import Entry, decode, encode
from loopbreak.settings.files import encoding_of
from loopbreak.settings.importers.convert import convert
from loopbreak.settings.importers.sources import from_text
from loopbreak.settings.load import load_settings
from loopbreak_detectors import ConfigError
from tests.exchange.script import (
    ADVISING,
    BEGIN,
    CLIENT_LEAVES,
    DONE,
    ENDED,
    NOTING,
    PROBING,
    SAVING,
    SENDING,
    STOP_BY_OPERATOR,
    TICK,
    Script,
    address_of,
)

# Any reply of a few characters is cut, which takes the writers through their every state.
HASTY = {"rules": {"reasoning_budget": {"action": "block", "max_chars": 8}}}
ALWAYS_STREAM = {"stream_upstream": "always"}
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
    script.play(BEGIN)
    body = []
    while (state := script.state) not in (until, DONE):
        if state == SENDING:
            json.loads(script.last.body or "{}")
            happened, body = Head(200, [(b"content-type", kind)]), [data] if data else []
        elif state == SAVING:
            happened = True
            for _, entry in script.last.edits.entries:
                decode(encode(entry), Entry)
        elif state == NOTING:
            happened = script.last.entry
        else:
            happened = (
                "" if state == ADVISING else True if state == PROBING else body.pop() if body else ENDED
            )
        script.play(happened)
    return _closed(script)


def _closed(script):
    """No fault of ours may have been counted. The log has the place of each."""
    script.play(CLIENT_LEAVES)
    assert not script.faults
    return script


def _crosses_unchanged_or_is_acted_on(dialect, data, kind):
    for settings in ({}, HASTY):
        script = _play(Script(dialect=dialect, body=REQUEST, settings=settings), data, kind)
        assert script.sent == data or script.incidents


def stream(dialect, data):
    """No reader or writer raises, and a stream with no loop crosses byte for byte."""
    _crosses_unchanged_or_is_acted_on(dialect, data, b"text/event-stream")
    script = Script(dialect=dialect, body=REQUEST)
    for happened in (BEGIN, Head(200), data, TICK, STOP_BY_OPERATOR):
        script.after(20).play(happened)
    _closed(script)


def rebuilt(dialect, data):
    """A stream that the client did not ask for becomes one JSON body or an error. Returns what is sent."""
    body, address = REQUEST.replace(b'"stream":true', b'"stream":false'), address_of(dialect, stream=False)
    for settings in ({}, HASTY):
        script = Script(dialect=dialect, body=body, address=address, settings=settings | ALWAYS_STREAM)
        _play(script, data, b"application/x-ndjson" if dialect == "ollama" else b"text/event-stream")
        if script.sent not in (b"", data):
            json.loads(script.sent)
    return script.sent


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
    "rebuilt": one_of(rebuilt),
    "whole": one_of(whole),
    "request": one_of(request),
    "importer": importer,
}
