"""What the shared reader and writer need to know of one API's chunks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak_detectors import Call


class CallPiece(NamedTuple):
    native: Json
    text: str
    """What it adds to the arguments."""
    more: bool = False
    """The next piece is of the same call."""


class ChunkStep(Struct, gc=False):
    """One choice's share of a chunk."""

    choice: int
    text: str
    reasoning: str
    calls: Sequence[CallPiece] = ()
    finish: Literal["", Ending] = ""
    parts: Sequence[Json] = ()
    """What the dialect needs, beyond text and calls, to send the reply back."""
    opaque: bool = False
    """As `StreamEvent.opaque`."""
    interrupted: bool = False
    """As `Reply.interrupted`."""


class ReadChunk(Struct, gc=False):
    steps: Sequence[ChunkStep]
    usage: Usage | None = None
    failed: bool = False


@dataclass(frozen=True, slots=True)
class ChunksNative:
    calls: list[list[Json]]
    """The pieces of each."""
    parts: list[Json]
    opener: str
    """The inline think tag that it used."""


class ChunkShape(ABC):
    """One for each client request."""

    frame_end = b"\n"
    error_pause = 0.0
    first = b""
    """The first frame with a choice, which names the response."""

    @abstractmethod
    def read(self, frame: bytes) -> ReadChunk | None:
        """None for a frame that is no chunk."""

    @abstractmethod
    def load(self, frame: bytes) -> Json:
        """A frame's JSON. Raises Unreadable."""

    @abstractmethod
    def call(self, pieces: Sequence[Json]) -> Call:
        """Clients drop, add and change the ids of these APIs' calls, so the tool's name stands for one."""

    @abstractmethod
    def chunk(self, choice: int, text: str, ending: Ending | None = None) -> Json:
        """One of our own."""

    @abstractmethod
    def patch(self, chunk: Json, texts: Sequence[str | None]) -> Json | None:
        """The chunk as part of our response, with this text for each step. None leaves a step or all out."""

    @abstractmethod
    def with_usage(self, chunk: Json, usage: Usage) -> Json: ...

    @abstractmethod
    def frame(self, chunk: Json, *, first: bool, last: bool = False) -> bytes: ...

    @abstractmethod
    def error(self, status: int, code: str, message: str, info: Json | None, *, first: bool) -> bytes:
        """The frame that ends a stream with an error."""

    def after_retry(self, chunk: Json) -> Json:
        """The last chunk, less what holds only for a request that the client never made."""
        return chunk

    def keepalive(self) -> bytes:
        return self.frame(self.chunk(0, ""), first=False)
