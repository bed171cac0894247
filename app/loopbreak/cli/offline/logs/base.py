"""What the readers of all logs share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from loopbreak.cli.offline.model import SavedConversation
from loopbreak.cli.offline.unread import is_empty
from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.think import split_think
from loopbreak.dialects.wire import objects, string
from loopbreak_detectors import Call, Message
from loopbreak_detectors.message import Role


@dataclass(slots=True)
class _Thread:
    id: str
    messages: list[Message] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    context: int = 0


class Log(ABC):
    """Turns the entries of one format into conversations.

    Entries are taken in the order of the file, so work that was later rewound or compacted is judged too.
    """

    def __init__(self) -> None:
        self._thread = _Thread("")
        self._threads = [self._thread]
        self._prompt = Message("user")
        self.model = ""
        self.line = 0
        """The line of the entry that is being read."""

    @abstractmethod
    def take(self, entry: Json) -> None:
        """Takes the next entry. Raises Unreadable."""

    def flush(self) -> None:  # noqa: B027
        """Adds what is still open, as at the end of a run that was killed. Raises Unreadable."""

    def begin(self, id: str = "") -> None:
        """Starts another conversation: a sub-agent's, or the next one in the file."""
        self._thread = _Thread(id)
        self._threads.append(self._thread)

    def add(self, messages: Iterable[Message], line: int = 0) -> None:
        for message in messages:
            self._prompt = message if message.role == "user" else self._prompt
            self._thread.messages.append(message)
            self._thread.lines.append(line or self.line)

    def add_discarded(self, replies: Iterable[Message], line: int = 0) -> None:
        """Adds replies that the agent left out of its history, often because they ran away."""
        self._threads += [
            _Thread(self._thread.id, [self._prompt, each], [line or self.line] * 2, 1) for each in replies
        ]

    def mark_as_copied(self) -> None:
        """Makes the conversation so far mere context, as it is judged in the log that it was copied from."""
        self._thread.context = len(self._thread.messages)

    def conversations(self, prompt: str) -> Iterator[SavedConversation]:
        """Yields each conversation. One that does not record its prompt gets `prompt`."""
        self.flush()
        for thread in (each for each in self._threads if each.messages):
            has_prompt = any(message.role == "user" for message in thread.messages)
            first = [] if has_prompt else [Message("user", prompt)]
            lines = thread.lines[: len(first)] + thread.lines
            context = thread.context and thread.context + len(first)
            yield SavedConversation(first + thread.messages, lines, thread.id, self.model, context=context)


def blocks_of(content: Any) -> list[Json]:
    """Returns content as a list of blocks. Raises Unreadable."""
    listed = content if isinstance(content, list) else [content] if content else []
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in listed]
    if len(objects(blocks)) < len(blocks):
        raise Unreadable("has content that is neither text nor a block")
    return blocks


def text_of(blocks: Iterable[Json], kind: str = "text", key: str = "text") -> str:
    return "\n".join(filter(None, (string(block.get(key)) for block in blocks if block.get("type") == kind)))


def call(name: Any, arguments: Any, id: Any) -> Call:
    return Call(string(name), wire.arguments_text(arguments), string(id))


def calls_of(blocks: Iterable[Json], kind: str) -> list[Call]:
    own = (block for block in blocks if block.get("type") == kind)
    return [call(block.get("name"), block.get("arguments"), block.get("id")) for block in own]


def reply(text: str, reasoning: str = "", calls: Iterable[Call] = ()) -> Message:
    """Returns a model's turn. Think tags at the start of its text mark reasoning."""
    inline, answer, _ = split_think(text)
    return Message("assistant", answer, reasoning + inline, tuple(calls))


def said(role: Role, content: Any, call_id: Any = "", *, failed: Any = False) -> Message:
    """Returns a prompt or a tool's result. A block that is not text counts as media."""
    blocks = blocks_of(content)
    media = tuple(wire.digest(block) for block in blocks if block.get("type") != "text")
    return Message(role, text_of(blocks), call_id=string(call_id), is_error=bool(failed), media=media)


def unless_empty(replies: Iterable[Message]) -> list[Message]:
    """Leaves out the empty reply that many agents log for a request that failed."""
    return [each for each in replies if not is_empty(each)]
