"""Request and reply bodies, read through the proxy's own dialects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from loopbreak.cli.offline.model import SavedConversation
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Request, Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.choices.reader import MOST_CHOICES
from loopbreak.dialects.registry import DIALECTS
from loopbreak.dialects.wire import objects
from loopbreak_detectors import Message

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "server_tool_use")
_EMPTY: Json = {"model": "", "messages": [], "input": [], "contents": []}
_PROVIDER_ITEMS = ("_output", "_tools", "_request", "_response", "program")
_HISTORY_FIELDS = {"responses": "input", "gemini": "contents"}


def view(dialect: str, body: Json | None = None) -> Request:
    """A dialect's view of a request body, or of an empty one. Raises Unreadable."""
    return DIALECTS[dialect].request(wire.dumps(body or _EMPTY), MessageCache(0))


def read_entry(dialect: str, entry: Json) -> Sequence[Message]:
    """Returns what one entry of a history says. Raises Unreadable if it is of another shape."""
    body = {"model": "", _HISTORY_FIELDS.get(dialect, "messages"): [entry]}
    messages = view(dialect, body).messages
    # The provider's own items, such as a list of tools, say nothing that is judged.
    is_own = dialect == "responses" and wire.string(entry.get("type")).endswith(_PROVIDER_ITEMS)
    return messages if is_own else checked(messages, entry)


def request_of(body: Json) -> Request:
    """The view of a request in whichever dialect it is. Raises Unreadable."""
    dialect, body = _dialect_of(body)
    for index, entry in enumerate(objects(body.get(_HISTORY_FIELDS.get(dialect, "messages")))):
        try:
            read_entry(dialect, entry)
        except Unreadable as error:
            raise Unreadable(f"message {index} {error}") from None
    return view(dialect, body)


def read_message(message: Json) -> Sequence[Message]:
    """Returns what a message with a role says, in whichever dialect it is. Raises Unreadable."""
    message = _with_role("a message", message)
    return read_entry(_messages_dialect([message]), message)


def _dialect_of(body: Json) -> tuple[str, Json]:
    """Returns a request's dialect, and the body as that dialect spells it."""
    if "contents" in body:
        return "gemini", body
    if "messages" not in body:
        return "responses" if "input" in body else "completions", body
    if not isinstance(body["messages"], list):
        raise Unreadable("`messages` is not a list")
    messages = [_with_role(f"message {index}", each) for index, each in enumerate(body["messages"])]
    return _messages_dialect(messages), {"model": ""} | body | {"messages": messages}


def _messages_dialect(messages: list[Json]) -> str:
    blocks = (block for message in messages for block in objects(message.get("content")))
    anthropic = any(block.get("type") in _MESSAGES_BLOCKS or "signature" in block for block in blocks)
    if any("tool_name" in message or "thinking" in message for message in messages):
        return "ollama"
    return "messages" if anthropic else "chat"


def _with_role(place: str, message: Any) -> Json:
    role = str(message.get("role")).strip().lower() if isinstance(message, dict) else ""
    if role not in _ROLES:
        raise Unreadable(f"{place} has none of the roles {', '.join(_ROLES)}")
    return dict(message, role=role)


def _chunk_dialect(body: Json) -> str:
    """In these dialects, a whole reply and a stream's event look alike."""
    if any("content" in each or "finishReason" in each for each in objects(body.get("candidates"))):
        return "gemini"
    if "created_at" in body and isinstance(body.get("done"), bool):
        return "ollama" if "message" in body else "ollama_generate"
    return ""


def reply_dialect(body: Json) -> str:
    """The dialect of a reply that was not streamed, or empty if the body is not one."""
    if any("message" in choice or "text" in choice for choice in objects(body.get("choices"))):
        return "chat"
    if body.get("object") == "response":
        return "responses"
    return "messages" if body.get("type") == "message" and "stop_reason" in body else _chunk_dialect(body)


def replies_in(body: Json) -> list[Message]:
    """Returns each choice of a reply that was not streamed, and none for another body. Raises Unreadable."""
    dialect = reply_dialect(body)
    for message in objects([choice.get("message") for choice in objects(body.get("choices"))]):
        read_entry("chat", message | {"role": "assistant"})
    return [each.message for each in view(dialect).whole(wire.dumps(body)).replies] if dialect else []


def event_dialect(event: Json) -> str:
    """The dialect of a stream's event, or empty if the object is not one."""
    kind = str(event.get("type"))
    if kind.startswith("response."):
        return "responses"
    if kind.startswith("content_block_") or kind in ("message_start", "message_delta", "message_stop"):
        return "messages"
    if not isinstance(event.get("choices"), list):
        return _chunk_dialect(event)
    choices = objects(event["choices"])
    whole = any("message" in choice and "delta" not in choice for choice in choices)
    return "" if whole else "chat"


def answered(request: Request | None, reply: Message, line: int, id: str, model: object) -> SavedConversation:
    """A reply, with its request as context."""
    before = request.messages if request else ()
    return SavedConversation(
        [*before, reply],
        [line] * (len(before) + 1),
        id,
        (request and request.model) or str(model or ""),
        json_mode=bool(request and request.json_mode),
        context=len(before),
    )


class SavedStream:
    """One streamed reply, put together from its events."""

    def __init__(self, dialect: str, line: int, request: Request | None) -> None:
        self.dialect = dialect
        self._line, self._request = line, request
        blank = view(dialect)
        # A saved stream does not say how many choices were asked for.
        blank.choices = MOST_CHOICES if dialect in ("chat", "completions") else 1
        self._reader = blank.reader()
        self._choices = {0}
        self._model: object = ""
        self.ended = False
        """Nothing but its ending parts it from the next stream."""

    def add(self, event: Json) -> None:
        for holder in objects([event, event.get("message"), event.get("response")]):
            self._model = self._model or holder.get("model") or holder.get("modelVersion")
        name = "" if self.dialect == "chat" else str(event.get("type")).encode("ascii", "replace").decode()
        chunk = bool(_chunk_dialect(event))
        read = self._reader.read(wire.dumps(event) if chunk else wire.sse(event, name))
        self._choices.update(piece[0] for piece in read.pieces)
        self.ended = chunk and read.ending

    def conversations(self) -> Iterator[SavedConversation]:
        self._choices.update(piece[0] for piece in self._reader.flush())
        for choice in sorted(self._choices):
            id = f"choice {choice}" if len(self._choices) > 1 else ""
            yield answered(self._request, self._reader.reply(choice).message, self._line, id, self._model)
