"""What must hold for any input. `run.py` fuzzes these, and `test_findings.py` keeps what it found."""

import json
import tomllib
from types import SimpleNamespace

from loopbreak.dialects.base import Changes, Edit, Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.framer import Framer
from loopbreak.dialects.registry import DIALECTS
from loopbreak.events.record import Call
from loopbreak.exchange.commands import Journal, Retry
from loopbreak.exchange.course import Course
from loopbreak.exchange.entries import Entry, decode, encode
from loopbreak.exchange.history import History
from loopbreak.exchange.stream import StreamExchange
from loopbreak.exchange.whole import WholeExchange
from loopbreak.settings.files import encoding_of
from loopbreak.settings.importers.convert import convert
from loopbreak.settings.importers.sources import from_text
from loopbreak.settings.load import load_settings
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import ConfigError

PROFILES = Profiles(Settings())
# Any reply of a few characters is cut, which takes the writers through their every state.
HASTY = [{"rules": {"reasoning_budget": {"action": "block", "max_chars": 8}}}]
REQUEST = (
    b'{"model":"m","stream":true,"messages":[{"role":"user","content":"Hi"}],"input":"Hi","prompt":"Hi"}'
)


def _count(name, label=""):
    assert name != "internal_errors", label


def _course(dialect, body, overrides=()):
    request = DIALECTS[dialect].request(body, MessageCache(0))
    hub = SimpleNamespace(count=_count, detected=id, resolved=id)
    call = Call("id", 0, dialect, "default", "m", "enforce", "tenant", "conversation")
    return Course(History(request, dialect), PROFILES.get("m", overrides), call, hub, float, can_edit=True)


def framer(data):
    """Any split gives the same frames, and no byte is lost."""
    step, whole, split = len(data) % 7 + 1, Framer(), Framer()
    frames = whole.feed(data)
    assert frames == [frame for at in range(0, len(data), step) for frame in split.feed(data[at : at + step])]
    assert b"".join(frames) + whole.rest() == data


def _play(course, exchange, data):
    sent = b""
    while True:
        commands = exchange.feed(data)
        if all(isinstance(command, bytes | Journal) for command in commands):
            commands += exchange.eof()
        sent += b"".join(command for command in commands if isinstance(command, bytes))
        for journal in (command for command in commands if isinstance(command, Journal)):
            for _, entry in journal.entries:
                decode(encode(entry), Entry)
        if not isinstance(commands[-1], Retry):
            return sent
        course.retry(())
        json.loads(course.attempts.render())
        exchange.next_attempt()


def stream(dialect, data):
    """No reader or writer raises, and a stream with no loop crosses byte for byte."""
    for overrides in ((), HASTY):
        course = _course(dialect, REQUEST, overrides)
        sent = _play(course, StreamExchange(course, Settings().limits, 15), data)
        assert course.intervened or sent == data
    exchange = StreamExchange(_course(dialect, REQUEST), Settings().limits, 15)
    if all(isinstance(command, bytes) for command in exchange.feed(data)):
        exchange.keepalive()
        exchange.stop()


def whole(dialect, data):
    course = _course(dialect, REQUEST, HASTY)
    exchange = WholeExchange(course)
    try:
        exchange.read(data)
    except Unreadable:
        return
    while isinstance(exchange.judge(), Retry):
        course.retry(())
        json.loads(course.attempts.render())
        exchange.read(data)


def request(dialect, data):
    """A request is either unreadable, or can be judged and edited."""
    try:
        course = _course(dialect, data)
    except Unreadable:
        return
    course.begin(course.review())
    course.stuck_at()
    course.request.writer()
    kinds = {"assistant": Edit(reasoning="Trimmed."), "user": Edit(note="Note."), "tool": Edit(note="Note.")}
    edits = {at: kinds[each.role] for at, each in enumerate(course.request.messages) if each.role in kinds}
    course.request.render(Changes(edits, sampling={"temperature": 0.7}))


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
