"""Where an edit belongs: an anchor for each message, the same on every later request of its conversation.

One API key often serves many people, and an edit that lands in the wrong conversation shows a stranger's
text. So an anchor covers whatever it takes to be one conversation's alone:

- `r:` a random call id, which is enough by itself and survives any pruning;
- `s:` the client's session id and the step before, which survives the pruning of older steps;
- `h:` without either, the system prompt and the whole history so far.

Anchors are part of the stored format.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from loopbreak.dialects.base import Request
from loopbreak.journal.chains import Earlier
from loopbreak.journal.identity import call_id, digest, full_identity, identity, random_ids
from loopbreak_detectors import Message


class Anchors:
    """Indexes count from the first message of `earlier`, the part of the history that lives upstream."""

    def __init__(self, request: Request, session: str, earlier: Earlier | None = None) -> None:
        """`session` is the client's own id for this one conversation, if it gives one."""
        self._messages = request.messages
        # Nobody prunes a history that lives upstream, and the id of its last response is its own.
        self._session = digest(session) if session and not request.previous else ""
        self._seen: dict[str, int] = {}
        self._random: Collection[str] = ()
        self._prompt = self._reply = ""
        kept = earlier.steps if earlier else ()
        self._offset = len(kept)
        self.keys = [step.anchor for step in kept]
        """Each message's anchor. A system message has none, as it is never edited."""
        self.prefixes = [step.prefix for step in kept]
        """For each message, a digest of the session and of everything up to and including it."""
        prefix, context = digest(session, request.previous), request.context
        for index, message in enumerate(request.messages):
            prefix = _extended(prefix, context.get(index, ""), message)
            self.prefixes.append(prefix)
            self.keys.append("" if message.role == "system" else self._advance(message, prefix))
        self._end = prefix, context.get(len(request.messages), "")

    def spares(self) -> dict[str, int]:
        """More anchors for a session's oldest step, in case the client pruned the step before it."""
        found: dict[str, int] = {}
        for index, message in enumerate(self._messages if self._session else ()):
            if message.role == "assistant" and found:
                break
            if (message.calls or message.call_id) and self.keys[index].startswith("s:"):
                found[self._alone(message)] = index
        return found

    def for_message(self, index: int) -> list[str]:
        """The anchors under which to write an edit of this message of the request."""
        key = self.keys[index]
        return [key, *self._spare(key, self._messages[index - self._offset])]

    def for_reply(self, reply: Message) -> list[str]:
        """The anchors under which to write an edit of the reply, in each form that it may come back."""
        forms = [reply]
        if reply.reasoning:  # Some clients send reasoning back as text.
            forms.append(replace(reply, text=reply.reasoning + reply.text, reasoning=""))
        keys = list(dict.fromkeys(self._key(form, self.prefix_with(form)) for form in forms))
        return [*keys, *self._spare(keys[0], reply)]

    def prefix_with(self, reply: Message) -> str:
        return _extended(*self._end, reply)

    def _key(self, message: Message, prefix: str) -> str:
        if self._is_unique(message):
            return "r:" + identity(message)[0]
        if not self._session:
            return "h:" + prefix
        stem = self._stem(message)
        return f"s:{self._session}{stem}{self._seen.get(stem, 0)}"

    def _is_unique(self, message: Message) -> bool:
        """An id that comes twice in one history is not random, whatever it looks like."""
        if message.calls:
            ids = random_ids(message)
            return bool(ids) and self._seen.keys().isdisjoint(ids)
        return bool(self._random) and message.role == "tool" and call_id(message.call_id) in self._random

    def _stem(self, message: Message) -> str:
        return identity(message)[0] + self._prompt + self._reply

    def _advance(self, message: Message, prefix: str) -> str:
        key = self._key(message, prefix)
        if message.role == "assistant":
            self._random = set(random_ids(message)) if key.startswith("r:") else ()
            for id in self._random:
                self._seen[id] = 0
        if self._session:
            stem, own = self._stem(message), identity(message)[0][:8]
            self._seen[stem] = self._seen.get(stem, 0) + 1
            # Clients clear old results in place, so a result's text is no context for the step after it.
            self._prompt = own if message.role == "user" else ""
            self._reply = own if message.role == "assistant" else self._reply
        return key

    def _spare(self, key: str, message: Message) -> list[str]:
        """Written only if the ids count up, since only a pruned history then starts with this one."""
        own = message.call_id or (message.calls[0].id if message.calls else "")
        return (
            [self._alone(message)] if own and key.startswith("s:") and _counts_up(self._messages, own) else []
        )

    def _alone(self, message: Message) -> str:
        return f"s:{self._session}~{identity(message)[0]}"


def _extended(prefix: str, context: str, message: Message) -> str:
    """The next turn has the same message behind the same history, so the latest answer is kept."""
    latest: tuple[str, str, str] | None = message.memo.get(_extended)
    if latest is None or latest[0] != prefix or latest[1] != context:
        latest = message.memo[_extended] = prefix, context, digest(prefix, context, full_identity(message))
    return latest[2]


def _counts_up(messages: Sequence[Message], own: str) -> bool:
    ids = [call.id for each in messages for call in each.calls]
    first = next((each.calls for each in messages if each.calls), ())
    return bool(ids) and len(set(ids)) == len(ids) and own not in {call.id for call in first}
