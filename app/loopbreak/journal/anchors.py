"""Where an edit belongs: an anchor for each message, the same on every later request of its conversation.

One API key often serves many people, and an edit that lands in the wrong conversation shows a stranger's
text. So an anchor covers whatever it takes to be one conversation's alone:

- `r:` a random call id, which is enough by itself and survives any pruning;
- `h:` without one, the session, the system prompt and the whole history so far.

`threads.py` adds a way back to the second kind after pruning. Anchors are part of the stored format.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from loopbreak.dialects.base import Request
from loopbreak.journal.chains import Earlier
from loopbreak.journal.identity import call_id, digest, full_identity, identity, random_ids
from loopbreak.journal.resets import step_names
from loopbreak.journal.threads import Thread
from loopbreak_detectors import Message


class Anchors:
    """Indexes count from the first message of `earlier`, the part of the history that lives upstream."""

    def __init__(self, request: Request, session: str, earlier: Earlier | None = None) -> None:
        """`session` is the client's own id for this one conversation, if it gives one."""
        self._messages = request.messages
        self._seen: set[str] = set()
        self._random: Collection[str] = ()
        kept = earlier.steps if earlier else ()
        self.keys = [step.anchor for step in kept]
        """Each message's anchor. A system message has none, as it is never edited."""
        self.prefixes = [step.prefix for step in kept]
        """For each message, a digest of the session and of everything up to and including it."""
        prefix, context = digest(session, request.previous), request.context
        for index, message in enumerate(request.messages):
            prefix = _extended(prefix, context.get(index, ""), message)
            self.prefixes.append(prefix)
            self.keys.append(key := "" if message.role == "system" else self._key(message, prefix))
            if message.role == "assistant":
                self._random = set(random_ids(message)) if key[0] == "r" else ()
                self._seen.update(self._random)
        self._end = prefix, context.get(len(request.messages), "")
        # Nobody prunes a history that lives upstream, and the id of its last response is its own.
        self.thread = Thread(request, session, self.keys) if session and not request.previous else None

    def to_read(self) -> dict[str, int]:
        """Returns each anchor that may hold an entry, with its message. For one message, the later wins."""
        # A store may have an edit under the name of its step, which only a random id makes safe to follow.
        names = enumerate(
            step_names(self._messages) if self._seen else (), len(self.keys) - len(self._messages)
        )
        found = {name: at for at, name in names if self.keys[at].startswith("r:")}
        found |= self.thread.leads() if self.thread else {}
        return found | {key: at for at, key in enumerate(self.keys) if key}

    def for_message(self, index: int) -> list[str]:
        """Returns the anchors under which to write an edit of this message of the request."""
        key, thread = self.keys[index], self.thread
        return [key, *thread.anchors(index, self._messages[index])] if thread and key[0] == "h" else [key]

    def for_reply(self, reply: Message) -> list[str]:
        """Returns the anchors under which to write an edit of the reply, in each form that may come back."""
        forms = [reply]
        if reply.reasoning:  # Some clients send reasoning back as text.
            forms.append(replace(reply, text=reply.reasoning + reply.text, reasoning=""))
        keys = [self._key(form, self.prefix_with(form)) for form in forms]
        if self.thread and keys[0][0] == "h":
            keys += [key for form in forms for key in self.thread.anchors(len(self._messages), form)]
        return list(dict.fromkeys(keys))

    def prefix_with(self, reply: Message) -> str:
        return _extended(*self._end, reply)

    def _key(self, message: Message, prefix: str) -> str:
        """An id that comes twice in one history is not random, whatever it looks like."""
        if message.calls:
            is_unique = bool(ids := random_ids(message)) and self._seen.isdisjoint(ids)
        else:
            is_unique = (
                bool(self._random) and message.role == "tool" and call_id(message.call_id) in self._random
            )
        return "r:" + identity(message)[0] if is_unique else "h:" + prefix


def _extended(prefix: str, context: str, message: Message) -> str:
    """The next turn has the same message behind the same history, so the latest answer is kept."""
    latest: tuple[str, str, str] | None = message.memo.get(_extended)
    if latest is None or latest[0] != prefix or latest[1] != context:
        latest = message.memo[_extended] = prefix, context, digest(prefix, context, full_identity(message))
    return latest[2]
