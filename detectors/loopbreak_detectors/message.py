"""One message of a conversation, in no API's dialect."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. `arguments` is the text that the model wrote: usually JSON, not always valid."""

    name: str
    arguments: str
    id: str = ""
    by_program: bool = False
    """Code that the model wrote made it, and reads its result. The rules do not judge it."""


@dataclass(frozen=True, slots=True)
class Message:
    """A prompt, a model's whole turn, or one tool result.

    Pass the same object again on the next turn and the work done on it is reused.
    """

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """The call that a tool result answers."""
    is_error: bool = False
    """The client flagged this result as a failure."""
    media: tuple[str, ...] = ()
    """A digest of each image or file."""
    name: str = ""
    """The speaker, where several agents share a transcript."""
    provider_calls: tuple[str, ...] = ()
    """A digest of each call that the provider ran itself in this turn, such as a web search."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
