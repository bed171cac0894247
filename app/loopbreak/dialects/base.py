"""What every dialect gives the exchange.

A client request has one Request and one Writer. Each upstream attempt has a Reader, which for a reply that
is not streamed stands on a Whole. Values of type Json that a dialect hands out are opaque to everyone else,
and are stored in the journal, so their shape is part of the stored format.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

from msgspec import Raw, Struct

from loopbreak.dialects import schemas, wire
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.framer import Framer, SseFramer
from loopbreak.dialects.usage import DEARER_TIERS, tier_of
from loopbreak.dialects.usage import Usage as Usage
from loopbreak.dialects.wire import Json as Json
from loopbreak.dialects.wire import Unreadable as Unreadable
from loopbreak_detectors import Call, Message
from loopbreak_detectors.detection import Channel

Ending = Literal["stop", "length"]
ServerStop = Literal["", "silent", "repetition"]
"""A server may end a reply that repeats with no finish reason, or with one that says so."""
Piece = tuple[int, Channel, str, int]
"""A piece is new model text: its choice, channel and text, and for arguments the call's position, else 0."""
Results = Mapping[int, str]
"""This says what to tell the model of some of its calls, by their position in the reply."""
NO_RESULTS: Results = MappingProxyType({})
_USUAL_TEMPERATURE = 1.0
"""This is the highest temperature that any server is known to use for a request that gives none."""
_OF_THE_CALLER = (
    "temperature",
    "provider",
    "inference_geo",
    "store",
    "user",
    "safety_identifier",
    "cache_salt",
    "keep_alive",
)
"""A question to the caller's model keeps these fields, which say where and how that model may run."""
QUESTION_TOKENS = 4096
"""An answer to a question may take this many, which leaves a model room to reason first."""
_TIER_FIELDS = ("speed", "service_tier", "serviceTier")
_AFTER_THINKING = 1024
"""A limit that is raised over a thinking budget leaves this many tokens for the answer."""
SIGNED = re.compile(rb'"(?:signature|thought_?[sS]ignature|reasoning_opaque|encrypted_content)"\s*:\s*"[^"]')
"""This finds signed or encrypted reasoning in the JSON of any API."""
_PROVIDERS_OWN = re.compile(
    rb""""type"\s*:\s*"(?:redacted_thinking|reasoning\.encrypted|item_reference|compaction|server_tool_use
                        |mcp_call|mcp_tool_use|code_interpreter_call)"
    | "executable_?[cC]ode"\s*:""",
    re.VERBOSE,
)
"""This finds what the provider itself did or keeps, which `messages` does not show."""


class StreamEvent(Struct, gc=False):
    """One frame of a stream, read."""

    raw: bytes
    """This is the frame as it came, with whatever parts it from the others."""
    pieces: Sequence[Piece] = ()
    """Each new text is here once, even if the frame has it in two fields or an earlier delta had it."""
    call: bool = False
    """The frame is part of a call that the client would run. From the first, all are held until judged."""
    ending: bool = False
    """The reply is complete: this frame finishes the last open choice, or comes after the one that did."""
    failed: bool = False
    """The frame is an error inside the stream. It and all that is held pass unjudged."""
    data: Any = None
    """The reader leaves here whatever the dialect's writer needs."""
    leads: bool = False
    """The frame has no answer text yet, but opens a text part or carries what may turn out to be some."""
    answer_end: int = 0
    """The exchange sets this to the length of the attempt's answer after this frame."""
    opaque: bool = False
    """The frame holds more than reasoning, text and client calls, so a retry could lose or repeat it."""
    unread: bool = False
    """The frame holds something that we cannot parse."""


@dataclass(frozen=True, slots=True)
class Reply:
    """One choice of one attempt, as far as it got."""

    message: Message
    """Inline think tags are moved to `reasoning`. Each channel's text equals its pieces joined."""
    native: Any = None
    """The dialect needs this to send the reply back upstream: signatures, item ids, field names."""
    truncated: bool = False
    """The upstream stopped the reply at the token limit."""
    server_stop: ServerStop = ""
    interrupted: bool = False
    """The upstream ended the reply for a reason of its own, such as a content filter."""


@dataclass(frozen=True, slots=True)
class Edit:
    """What to change at one message of the history."""

    before: Sequence[Json] = ()
    """These turns, from `Request.hidden_turn`, are inserted before this assistant message."""
    rewrite: Json | None = None
    """This assistant message says this, from `Request.rewrite`, in place of what the client was sent."""
    reasoning: str | None = None
    """This replaces the assistant message's reasoning, unless that is signed or encrypted."""
    note: str = ""
    """This is appended to the tool result or user message, after a blank line or as a last text part."""
    drop: bool = False
    """The message is left out. So are all others of its turn: the model's reply, and what answered it."""


@dataclass(frozen=True, slots=True)
class Changes:
    """How an upstream request differs from the client's."""

    edits: Mapping[int, Edit] = field(default_factory=dict)
    """Each edit is under the index of its message in `Request.messages`."""
    tail: Sequence[Json] = ()
    """These turns, from `Request.hidden_turn`, follow the request's last message."""
    prefill: str | None = None
    """The model continues this start of an answer. If it is empty, the message's fields say what to."""
    prefill_message_fields: Mapping[str, Any] = field(default_factory=dict)
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """These have their Chat Completions names. A dialect leaves out what its API lacks or forbids here."""
    server_takes: Collection[str] = ()
    """This server takes these sampling fields, whatever the API's owner does."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """These top-level fields are set as they are: `model`, or what a prefill or a stream needs."""
    link: Json | None = None
    """`Request.link` gave this for the response that this request continues."""


@dataclass(frozen=True, slots=True)
class Closing:
    """What the end of a response reports after an intervention."""

    info: Json
    """This is the `loopbreak` object, for the last JSON event or the top level of a whole reply."""
    usage: Usage
    """This has the last attempt's input and all attempts' output."""


class Request(ABC):
    """A view of the client's body. It never rebuilds the body from `messages`: it patches the JSON."""

    body: bytes
    _fields: Mapping[str, Raw]
    model: str
    stream: bool
    messages: Sequence[Message]
    """A model turn is one message and each tool result is one, however the API groups them."""
    choices: int = 1
    token_limit: int | None = None
    json_mode: bool = False
    schema_paths: Sequence[str] = ()
    """The schema of the answer is at one of these places in the body."""
    forced_tool: bool = False
    can_retry: bool = True
    """This is False where the upstream keeps state that a retry or an inserted message would corrupt."""
    in_conversation = False
    """The upstream adds each turn that it finishes to a history that later requests cannot leave out."""
    can_prefill: bool = False
    """Nothing in the request rules out a prefill."""
    standard_prefill: bool = True
    """This API's servers take a prefill as a last assistant message, so a setting is enough to try it."""
    only_prefill: bool = False
    """The API has no turns, so a retry can only continue the text."""
    session: str = ""
    """The body groups requests by this, for events and controls. Many people may share it."""
    own_session: str = ""
    """This is a session that names one conversation, as a cache key or a user id does not."""
    context: Mapping[int, str] = {}
    """These digest what tells conversations apart beside `messages`, such as tools or a compaction.

    Each is under the index of the message that it comes before.
    """
    previous: str = ""
    """This is the id of the response that this request continues, if its history lives upstream."""
    stored: bool = False
    """A later request may name this one's response as `previous`."""
    linkable: bool = False
    """A later request is likely to name this response, as the client does not send earlier turns itself."""
    background = False
    """The upstream goes on with the reply whatever becomes of the connection, and the client fetches it."""
    stream_type = b"text/event-stream"
    refuses_in_stream = False
    """This API's agents take an HTTP error badly, so a stream that we refuse ends with an error event."""

    @property
    def offers_tools(self) -> bool:
        return any(map(wire.has_items, self._tool_lists()))

    @property
    def dearer_tier(self) -> str:
        """Returns the service tier that the request asks for, if that costs more than the usual one."""
        named = self._fields.keys() & _TIER_FIELDS
        tier = tier_of(*map(self.field, sorted(named))) if named else ""
        return tier if tier in DEARER_TIERS else ""

    def can_fold(self, hidden: Sequence[Json]) -> bool:
        """Tells whether turns can be left out of the history, to which we have added the `hidden` ones."""
        texts = self.body, wire.dumps(hidden)
        is_bound = self.previous or any(SIGNED.search(text) or _PROVIDERS_OWN.search(text) for text in texts)
        return self.can_retry and not is_bound

    def tools(self) -> list[schemas.Tool]:
        return schemas.tools_in(self._tool_lists())

    def _tool_lists(self) -> list[Raw]:
        return [self._fields[name] for name in ("tools", "functions") if name in self._fields]

    @property
    def stop_sequences(self) -> list[str]:
        """Returns the texts before any of which the reply ends."""
        given = wire.field(self._fields, "stop", object) or wire.field(self._fields, "stop_sequences", list)
        return wire.strings(given if isinstance(given, list) else [given])

    def field(self, name: str) -> Any:
        """Returns a top-level field of the client's, or None."""
        return wire.field(self._fields, name, object)

    def schema(self, tool: str | None = None) -> Json | None:
        """Returns the JSON schema of the answer, or of this tool's arguments."""
        if tool is None:
            return schemas.of_answer(self._fields, self.schema_paths)
        return schemas.of_tool(self._tool_lists(), tool)

    def no_format(self) -> Json | None:
        """Returns fields that turn JSON mode off, in which a prefill would be followed by a new value."""
        return None

    def own_sampling(self, name: str) -> Any:
        """Returns the client's value for a sampling field, by its name in Chat Completions."""
        return self.field(name)

    def no_calls(self) -> Json:
        """Returns fields that forbid calls. The tools stay, since caches and signed thinking cover them."""
        has_only_functions = "functions" in self._fields and "tools" not in self._fields
        return {"function_call" if has_only_functions else "tool_choice": "none"}

    def question_fields(self, no_thinking: Json | None) -> Json:
        """Returns what `Dialect.question` needs besides, to ask this request's own model.

        A refused question is not asked again, so each field is one that this upstream is known to take.
        """
        kept = {name: self.field(name) for name in _OF_THE_CALLER if name in self._fields}
        limit = self.short_reply(QUESTION_TOKENS, None) if self.token_limit else {}
        return kept | limit | wire.merged(self._fields, no_thinking or {})

    def sampling(self, changes: Changes) -> Json:
        """Returns the sampling fields that `render` sets. It never lowers the value in effect."""
        changed = self.other_sampling(changes)
        if self.own_sampling("temperature") is None and _is_below(changed.get("temperature")):
            del changed["temperature"]
        return changed

    def other_sampling(self, changes: Changes) -> Json:
        """Returns the sampling changes that can be set here and are above the client's own values."""
        possible = self._possible_sampling(changes) if changes.sampling else {}
        return {
            name: value for name, value in possible.items() if not _reaches(self.own_sampling(name), value)
        }

    def _possible_sampling(self, changes: Changes) -> Mapping[str, Any]:
        return changes.sampling

    @abstractmethod
    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        """Returns top-level fields for a reply of at most this many tokens.

        Given `no_thinking`, which may be empty, it has those too and the API's own way to think less.
        """

    def shorter_retry(self, tokens: int, no_thinking: Json | None) -> Json:
        """Does `short_reply` for this request's own retry, whose limit must stay over its thinking budget."""
        fields = self.short_reply(tokens, no_thinking)
        if tokens > (budget := self._thinking_budget(fields)):
            return fields
        tokens = budget + min(tokens, _AFTER_THINKING)
        return self.short_reply(min(tokens, self.token_limit or tokens), no_thinking)

    def _thinking_budget(self, changed: Json) -> int:
        """Returns the tokens that thinking may take, once these fields are changed."""
        names = ("thinking", "budget_tokens"), ("reasoning", "max_tokens")
        return max(wire.count(wire.as_object(changed.get(at, self.field(at))).get(key)) for at, key in names)

    def usage_fields(self) -> Json:
        """Returns the fields that make this stream report its usage, if it would not as it is."""
        return {}

    @abstractmethod
    def stream_fields(self) -> Json | None:
        """Returns the fields that make this a streamed request, or None if a stream would lose something."""

    def rebuild(self, frames: Iterable[bytes]) -> Json:
        """Returns the whole reply that a stream stands for, as far as it got. Raises Unreadable."""
        reader = self.reader(for_body=True)
        for frame in frames:
            reader.read(frame)
        return reader.body()

    @abstractmethod
    def error_of(self, frame: bytes) -> tuple[int, Json]:
        """Returns the HTTP status and body that an error inside a stream stands for."""

    def reasoning_fields(self, reply: Reply, reasoning: str) -> Json:
        """Returns fields that give a prefill this reasoning, where the API has a place for it."""
        return {}

    @abstractmethod
    def render(self, changes: Changes) -> bytes:
        """Returns the upstream body. Equal changes give equal bytes, and no change gives `body` itself."""

    @abstractmethod
    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        """Returns the model's turn and then the note, in a form that strict upstreams accept.

        `said` is the reply with its loop trimmed. If it has calls they are the reply's own, and the note
        is the result of each that has none in `results`. If not, it has text, and the note is a user message.
        """

    @abstractmethod
    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        """Returns an `Edit.rewrite`: the last attempt alone, with the text, reasoning and calls of `said`.

        `joined` is the writer's: the client cannot be relied on to send the attempt's own parts back.
        """

    def framer(self, content_type: bytes, *, asked: bool) -> Framer | None:
        """Returns a framer for a reply of this type, or None if it is no stream.

        `asked` means that a stream was asked for. The type comes first, as some servers ignore `stream`.
        Others label their events as text.
        """
        streamed = b"event-stream" in content_type or (asked and b"json" not in content_type)
        return SseFramer() if streamed else None

    @abstractmethod
    def reader(self, for_body: bool = False) -> Reader:
        """Returns a reader for one streamed attempt.

        `Reader.body` needs `for_body`, which spares other streams the cost of fields that no rule reads.
        """

    @abstractmethod
    def writer(self) -> Writer:
        """Returns a writer for the client's streamed response."""

    @abstractmethod
    def whole(self, body: bytes) -> Whole:
        """Reads one attempt that was not streamed. Raises Unreadable."""

    def link(self, changes: Changes, upstream_id: str, rewrite: Json | None) -> Json | None:
        """Returns how a later request continues this response after an intervention.

        `changes` made the last attempt. If that attempt was delivered whole, `upstream_id` is its id.
        If not, the id is empty and `rewrite` stands for it.
        """
        return None

    def outcome(self, ending: bytes, *, with_output: bool) -> Json | None:
        """Returns the fields of a `stored` response that an intervention changes, from its last bytes."""
        return None

    def rescue(self, body: bytes, error: bytes) -> tuple[bytes, dict[str, str]] | None:
        """Returns a body, and header values to add to lists, that get past a 400 caused by a lost edit."""
        return None


class Reader(ABC):
    """Folds the frames of one streamed attempt into its reply. It keeps no frames."""

    id: str = ""
    """This is the upstream's id for the response."""
    may_go_on = False
    """More of the reply may follow what looks like its ending, as some gateways end every chunk."""
    hides_usage = False
    """We asked for usage with `Request.usage_fields`, so `StreamEvent.raw` is left without it."""
    _usage: Usage | None = None
    _open: int
    """The upstream has yet to finish this many choices."""

    @property
    def usage(self) -> Usage | None:
        """This is None until the upstream reports it. An output of 0 means that only the input is known."""
        return self._usage

    @abstractmethod
    def read(self, frame: bytes) -> StreamEvent:
        """Takes the next frame, and returns what is new in it. This runs for every token."""

    @abstractmethod
    def reply(self, choice: int = 0) -> Reply:
        """Returns all that was read so far of one choice."""

    @abstractmethod
    def call(self, choice: int, position: int) -> Call:
        """Returns one call, with its arguments so far."""

    @abstractmethod
    def body(self) -> Json:
        """Returns the whole reply that the frames read so far stand for. Raises Unreadable.

        The reader must have been made `for_body`.
        """

    def drop(self, choice: int) -> bool:
        """Stops waiting for one of several choices. Returns True if no other is still open."""
        return True

    def ends_with_body(self) -> bool:
        """At the end of the body, believes an ending that was in doubt. Returns True if there was one."""
        return False

    def flush(self) -> Sequence[Piece]:
        """At the end, returns the text that was kept back because it might have begun a think tag."""
        return ()

    def _read_other(self, frame: bytes) -> StreamEvent:
        """Reads a frame that is no event of the API: a comment, `[DONE]`, or something unreadable."""
        is_end_mark = wire.payload(frame).strip() == b"[DONE]"
        if is_end_mark:
            self._read_end_mark()
        ended = self._open <= 0
        return StreamEvent(frame, ending=ended, unread=not (ended or is_end_mark or wire.says_nothing(frame)))

    def _read_end_mark(self) -> None:
        """Takes `[DONE]`. Gateways add it to any stream, but it ends a reply only in OpenAI's APIs."""
        return


class Writer(ABC):
    """Writes the client's stream, and knows which parts are open, so it can end validly from any state."""

    id: str = ""
    """This is the response id that the client was given."""
    joined: bool = False
    """The last attempt's text went into an earlier part or was fitted, or its reasoning was left out."""
    frame_end = b"\n\n"
    """These bytes end a frame that stopped halfway."""
    error_pause = 0.0
    """An error waits this many seconds after the text, for clients that see one only if it comes alone."""

    @abstractmethod
    def relay(self, event: StreamEvent) -> bytes:
        """Passes on an event. Until one of the methods that intervene is called, the result is `event.raw`.

        Events come in order, and an attempt's held events may never come. `StreamEvent.ending` events come
        here only if nothing intervened, and otherwise go to `close`.
        """

    @abstractmethod
    def keepalive(self) -> bytes:
        """Returns an event that changes nothing. It is valid in any state, also before the first event."""

    @abstractmethod
    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        """Intervenes, so that later events are of a new attempt and continue this response.

        An open text part stays open for more text, since many clients read only one. If the answer is to be
        `continued`, reasoning that would close that part is left out.
        """

    @abstractmethod
    def fit(self, skip: int, lead: str) -> None:
        """Drops the first `skip` characters of this attempt's answer, and puts `lead` before the rest."""

    @abstractmethod
    def say(self, text: str, choice: int = 0) -> bytes:
        """Adds exactly this answer text, after `cut`."""

    def end_choice(self, choice: int, ending: Ending) -> bytes:
        """Finishes one of several choices after `cut`, and drops its later events."""
        return b""

    @abstractmethod
    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        """Ends with the last attempt's own `StreamEvent.ending` events, patched. There may be none.

        After advice alone there was no `cut`, and only the `loopbreak` object is new.
        """

    @abstractmethod
    def end(self, ending: Ending, closing: Closing) -> bytes:
        """Writes an ending of our own, after `cut`. With calls, `stop` is the API's ending for those."""

    def complete(self) -> bytes:
        """Closes what is open, after `cut`, so that clients keep it although an error follows."""
        return b""

    @abstractmethod
    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        """Ends with the dialect's error event, which is valid in any state."""

    @abstractmethod
    def delivered(self, choice: int = 0) -> Message:
        """Returns the message that the client has so far, as a later request's view will read it."""


class Whole(ABC):
    """A reply that was not streamed."""

    body: Json
    id: str = ""
    usage: Usage | None = None
    replies: Sequence[Reply]
    opaque = False
    """The reply holds more than reasoning, text and client calls, so a retry could lose or repeat it."""

    @abstractmethod
    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        """Gives a choice this text and reasoning. With an ending, it keeps only the calls of `said`."""

    @abstractmethod
    def render(self, closing: Closing) -> bytes:
        """Returns the upstream body. Equal changes give equal bytes, and no change gives `body` itself."""


class Dialect(ABC):
    """One API: the paths that it serves, how its requests are read, and the shape of its errors."""

    name: str
    path: str
    """The dialect serves paths that end so, as in `/chat/completions`."""
    stream_path = ""
    """Where streams have a path of their own, it ends so."""
    prefix = "/v1"
    """This usually comes before `path` and `stream_path`."""
    key_header = b"authorization"
    counting_paths: tuple[str, ...] = ()
    compacting_paths: tuple[str, ...] = ()
    """These routes take the same history but make no reply. They get the edits, and are not judged."""

    @abstractmethod
    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        """Reads a client's body. `address` is the request's path with its query. Raises Unreadable."""

    def address(self, own: str, model: str, like: str = "", *, streams: bool = False) -> str:
        """Returns the path and query `own`, changed where the URL has the model or the choice to stream.

        An empty model changes none. It asks for a stream if it `streams`, or as the address `like` does.
        """
        return own

    def addressed(self, body: bytes, address: str, model: str) -> bytes:
        """Returns a body for this model in the form that this address takes, whichever it was made for."""
        return body

    @abstractmethod
    def error(self, status: int, code: str, message: str, info: Json | None = None) -> bytes:
        """Returns an HTTP error body of our own."""

    @abstractmethod
    def question(self, model: str, text: str) -> Json:
        """Returns a body that asks a model one question, not streamed."""


def pieces_of(message: Message, choice: int = 0) -> list[Piece]:
    """Returns a whole reply as the pieces that a stream would have had."""
    calls = ((at, call) for at, call in enumerate(message.calls) if not call.by_program)
    arguments: list[Piece] = [(choice, "tool_arguments", call.arguments, at) for at, call in calls]
    return [(choice, "reasoning", message.reasoning, 0), (choice, "content", message.text, 0), *arguments]


def _reaches(own: Any, value: Any) -> bool:
    return isinstance(own, int | float) and isinstance(value, int | float) and own >= value


def _is_below(temperature: Any) -> bool:
    return isinstance(temperature, int | float) and temperature < _USUAL_TEMPERATURE
