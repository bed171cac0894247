"""Finds a session's edits again after the client has pruned its history, and keeps sub-agents apart.

Pruning changes every anchor that covers the whole history. So with a session, an edit is also stored under
an `s:` anchor, which covers only the step before. Sub-agents share a session and can take the same step, so
that anchor is only a lead. The edit lists the history that it was made in, and is replayed only on a history
that has nothing else. These anchors and lists are part of the stored format.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from loopbreak.dialects.base import Request
from loopbreak.journal.identity import digest, full_identity, identity
from loopbreak_detectors import Message
from loopbreak_detectors.steps.results.status import is_shortened
from loopbreak_detectors.vocabulary import DEFAULT

_FIRST, _LAST = 16, 1000
"""How many of a history's first and last parts an edit lists."""


class Thread:
    """One agent's line of messages within a session."""

    def __init__(self, request: Request, session: str, own_anchors: Sequence[str]) -> None:
        self._messages, self._context, self._own = request.messages, request.context, own_anchors
        self._session = digest(session)
        self._seen: Counter[str] = Counter()
        self._prompt = self._reply = ""
        self._anchors = [self._advance(each) if each.role != "system" else "" for each in self._messages]

    def leads(self) -> dict[str, int]:
        """Returns each anchor to look under, with its message. For one message, the later is the better."""
        found: dict[str, int] = {}
        for index, message in enumerate(self._messages):
            if message.role == "assistant" and found:
                break
            if (message.calls or message.call_id) and self._own[index].startswith("h:"):
                found[self._alone(message)] = index
        return found | {key: at for at, key in enumerate(self._anchors) if self._own[at].startswith("h:")}

    def anchors(self, index: int, message: Message) -> list[str]:
        """Returns those to write an edit of this message under. A reply's index is past the last message."""
        key = self._anchors[index] if index < len(self._anchors) else self._next(message)
        own = message.call_id or (message.calls[0].id if message.calls else "")
        return [key, self._alone(message)] if own and _counts_up(self._messages, own) else [key]

    def listing(self, index: int) -> str:
        """Returns a short digest of each part of the history before a message."""
        parts = [name for name, _ in self._parts(0, index)]
        return " ".join(parts[:_FIRST] + parts[_FIRST:][-_LAST:])

    def continues(self, listing: str, index: int, anchor: str) -> bool:
        """Tells whether the history before a message is the listed one, less what the client has pruned."""
        known = set(listing.split())
        # A random id shows whose history it is up to there.
        start = next((at for at in reversed(range(index)) if self._own[at].startswith("r:")), 0)
        # No agent starts with an id from the middle of a count, so a prompt before it is a summary.
        has_summary = "~" in anchor and not any(each.role == "assistant" for each in self._messages[:index])
        return all(
            name in known or (message is not None and _stands_in(message, has_summary=has_summary))
            for name, message in self._parts(start, index)
        )

    def _parts(self, start: int, end: int) -> Iterator[tuple[str, Message | None]]:
        for index in range(start, end + 1):
            if context := self._context.get(index):
                yield digest(context)[:8], None
            if index < end:
                yield full_identity(self._messages[index])[:8], self._messages[index]

    def _stem(self, message: Message) -> str:
        return identity(message)[0] + self._prompt + self._reply

    def _next(self, message: Message) -> str:
        stem = self._stem(message)
        return f"s:{self._session}{stem}{self._seen[stem]}"

    def _advance(self, message: Message) -> str:
        key, own = self._next(message), identity(message)[0][:8]
        self._seen[self._stem(message)] += 1
        # Clients clear old results in place, so a result's text is no context for the step after it.
        self._prompt = own if message.role == "user" else ""
        self._reply = own if message.role == "assistant" else self._reply
        return key

    def _alone(self, message: Message) -> str:
        """This anchor is for the oldest step of a history, whose step before has been pruned."""
        return f"s:{self._session}~{identity(message)[0]}"


def _stands_in(message: Message, *, has_summary: bool) -> bool:
    if message.role == "tool":
        return is_shortened(message.text, DEFAULT)
    return has_summary and message.role == "user"


def _counts_up(messages: Sequence[Message], own: str) -> bool:
    ids = [call.id for each in messages for call in each.calls]
    first = next((each.calls for each in messages if each.calls), ())
    return bool(ids) and len(set(ids)) == len(ids) and own not in {call.id for call in first}
