"""An upstream, a store, helper models and a clock that record each call and wait for the test's answer."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Clock, UpstreamRequest

Send = UpstreamRequest


@dataclass
class Respond:
    status: int
    headers: list


@dataclass
class Write:
    data: bytes


@dataclass
class Finish:
    data: bytes = b""


@dataclass
class Refuse:
    error: ProxyError


@dataclass
class Hangup:
    how: str


@dataclass
class Claim:
    entry: object


@dataclass
class Save:
    edits: object


@dataclass
class Consult:
    question: str


@dataclass
class Refer:
    question: object


class Probe:
    pass


class Retract:
    pass


class KeepHalt:
    pass


class Settle:
    pass


class Outside:
    """It is the upstream, the store, the advisor, the judge and the client's connection of one request."""

    def __init__(self):
        self.calls = []
        self.waits_for, self.answer = None, None
        self.asked_meanwhile = []
        self.writable = True
        self.client_reads = asyncio.Event()
        self.client_reads.set()
        self._is_open = False

    async def _wait(self, name, call=None):
        self.calls += [call] if call else []
        self.waits_for, self.answer = name, asyncio.get_running_loop().create_future()
        try:
            return await self.answer
        finally:
            self.waits_for = None

    async def asgi_send(self, message):
        await self.client_reads.wait()
        if "status" in message:
            self.calls.append(Respond(message["status"], message["headers"]))
        else:
            self.calls.append((Write if message["more_body"] else Finish)(message["body"]))

    async def send(self, request):
        self._is_open, self._body = True, self._chunks()
        return await self._wait("head", request)

    async def _chunks(self):
        while (data := await self._wait("body")) is not None:
            yield data

    @contextlib.contextmanager
    def body(self):
        try:
            yield self._body
        except TimeoutError:
            raise ProxyError(504, "upstream_timeout", "It was silent.") from None

    async def hang_up(self, how, server=None):
        self.calls += [Hangup(how)] if self._is_open else []
        self._is_open = False

    async def claim(self, anchors, entry, lessons):
        return await self._wait("claim", Claim(entry))

    async def save(self, edits):
        return await self._wait("save", Save(edits))

    async def can_write(self):
        return self.writable and await self._wait("probe", Probe())

    async def retract(self, entries):
        self.calls.append(Retract())

    async def keep_halt(self, key, halt):
        self.calls.append(KeepHalt())

    async def keep_memory(self, key, memory):
        pass

    async def count_refusal(self, key):
        return 1

    async def save_spend(self):
        self.calls.append(Settle())

    async def advice(self, question, advisor, fields):
        return await self._wait("advice", Consult(question))

    def begin(self, question):
        self.asked_meanwhile.append(answer := asyncio.get_running_loop().create_future())
        return answer

    async def wait_for(self, question):
        return await self._wait("judge", Refer(question))


class Inline:
    """Runs each job at once."""

    busy = False

    async def run(self, job):
        return job()

    async def step(self, job, reply_size=0):
        return job()

    def on_loop(self, call):
        call()


@dataclass
class FakeClock(Clock):
    """Its one timer goes off only when the test says so."""

    elapsed: float = 0.0
    began: float = 1000.0
    timer: object = None

    def date(self):
        return self.began + self.elapsed

    def monotonic(self):
        return 50.0 + self.elapsed

    def call_later(self, seconds, call):
        self.timer = call
        return self

    def cancel(self):
        self.timer = None

    async def sleep(self, seconds):
        self.elapsed += seconds


@dataclass
class FakeHub:
    reports: list = field(default_factory=list)

    def __getattr__(self, name):
        return lambda *arguments: self.reports.append((name, *arguments))
