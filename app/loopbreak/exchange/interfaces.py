"""What an exchange is handed. `proxy` has the real ones, and the tests have fakes that need no socket."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from msgspec import Struct

from loopbreak.budget.background import BackgroundResponse
from loopbreak.dialects.base import Json
from loopbreak.dialects.servers import ModelServer
from loopbreak.exchange.errors import Headers
from loopbreak.journal.records import Entry, Halt, Route, Ruling
from loopbreak.journal.storage import ReplyEdits
from loopbreak.policy.judge import JudgeQuestion
from loopbreak.settings.model import Advisor
from loopbreak_detectors import Detection
from loopbreak_detectors.session_memory import SessionMemory

T = TypeVar("T")


class UpstreamRequest(Struct, frozen=True):
    """Says how one call to the upstream differs from the client's request."""

    body: bytes | None = None
    """None stands for the client's own bytes."""
    route: Route | None = None
    list_headers: Mapping[str, str] = {}
    """These items are added to headers that are comma-separated lists."""
    streams: bool = False
    """It asks for a stream, and the client did not."""
    is_retry: bool = False


class Head(Struct, frozen=True):
    """Holds the start of the upstream's response."""

    status: int
    headers: Headers = []
    """These may go to the client. One that names an encoding means that we cannot read the body."""
    error: bytes = b""
    """With an error status, this is the start of the body."""
    true_type: bytes | None = None
    """The body's first bytes show this content type, where its label is not what was asked for."""

    def header(self, name: bytes) -> bytes:
        return next((value.lower() for each, value in self.headers if each == name), b"")


class Upstream(Protocol):
    async def send(self, request: UpstreamRequest) -> Head:
        """Closes any earlier response, and waits for the start of a new one. Raises ProxyError."""

    def body(self) -> AbstractContextManager[AsyncIterator[bytes]]:
        """Gives the rest of the response, and turns a break or a TimeoutError into a ProxyError."""

    async def hang_up(self, how: str, server: ModelServer | None = None) -> None:
        """Closes the response, which is what stops a model. Some kinds of `server` must be told as well."""


class Client(Protocol):
    """Nothing reaches the client before `flush` or `finish`, and a cancelled `flush` loses nothing."""

    unsent: list[bytes]
    blocked: bool
    """A write is waiting for the client to read."""
    only_blank: bool
    """The head has gone out for the sake of heartbeats, and the body has not begun."""
    finished: bool

    def start(self, status: int, headers: Headers, *, own: bool = False) -> None:
        """Sets the head. A response that is our `own` has no upstream's behind it."""

    def heartbeat(self, headers: Headers, data: bytes) -> None:
        """Adds white space before a whole reply, after which the status can only be 200."""

    async def flush(self) -> None: ...

    async def finish(self) -> None:
        """Ends the response. Without this, the client sees the connection break."""


class Store(Protocol):
    """Once the store has failed, the request goes on without it, so none of these raises."""

    async def claim(self, anchors: Sequence[str], entry: Entry, lessons: Sequence[Detection]) -> Entry | None:
        """Writes an entry unless a twin request did. Returns the one that counts, or None on a failure."""

    async def save(self, edits: ReplyEdits) -> bool:
        """Returns whether the edits were written."""

    async def can_write(self) -> bool: ...

    async def retract(self, entries: Sequence[tuple[Sequence[str], Entry]]) -> None:
        """Overwrites the entries whose edits the upstream rejects."""

    async def keep_halt(self, key: str, halt: Halt) -> None: ...

    async def keep_memory(self, key: str, memory: SessionMemory) -> None: ...

    async def count_refusal(self, key: str) -> int:
        """Returns how often this request has lately been refused, or 0 on a failure."""

    async def recall(self, fingerprint: str) -> str:
        """Returns the fix that was learned for an error, if there is one."""

    async def save_spend(self) -> None:
        """Writes what the request has charged to its budgets."""

    async def keep_background(self, response: BackgroundResponse) -> None:
        """Does `save_spend`, and writes who pays for this response once its usage is known."""


class Helper(Protocol):
    """Asks the advisor and the judge. One that is down or slow has no advice, and is `unsure`."""

    async def advice(self, question: str, advisor: Advisor, fields: Json) -> str: ...

    def begin(self, question: JudgeQuestion) -> asyncio.Future[Ruling]: ...

    async def wait_for(self, question: JudgeQuestion) -> Ruling: ...


class Work(Protocol):
    """Runs what may take long so that it holds up no other stream. A job that has begun is never left."""

    busy: bool
    """A job is waiting or running, perhaps in another thread."""

    async def run(self, job: Callable[[], T]) -> T:
        """Runs a job that analyses the history."""

    async def step(self, job: Callable[[], T], reply_size: int = 0) -> T:
        """Runs a job that is short unless the request or the reply is large."""

    def on_loop(self, call: Callable[[], object]) -> None:
        """Makes a call on the event loop: at once, or from a job's thread before that job ends."""


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """Dates are for what is stored. Intervals use `monotonic`, since the date can step back."""

    def date(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, call: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, call)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
