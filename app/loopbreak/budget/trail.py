"""Where a conversation with no session leaves its total, so that its next request finds it.

A total is no text, so it may follow less than an edit must: a clock in the system prompt, or a window that
slides, changes every anchor and still leaves the last step. The keys are part of the stored format.
"""

from __future__ import annotations

from loopbreak.journal.history import History
from loopbreak.journal.identity import digest, identity, random_ids
from loopbreak_detectors import Message

_REACH = 16
"""This many replies in a row may lack a total, as after a failure, before the count begins again."""
_DISTINCTIVE = 64
"""A reply of this many characters is unlikely to be in another conversation too."""


class Trail:
    """Gives the keys of a reply's total, from the one that least shows a conversation to the surest."""

    def __init__(self, history: History, payer: str, reset: str) -> None:
        self._history, self._space, self._reset = history, f"history:{payer}:{reset}:", reset
        self._replies: set[str] = set()
        self._steps: set[str] = set()
        self._prompt, self._root = "", history.root
        self.to_read: list[str] = []
        """The request's total is at the last of these keys that has one."""
        latest = history.latest_replies(_REACH)
        for at, message in enumerate(history.messages):
            if message.role == "assistant":
                if at >= latest[0]:
                    self.to_read += [*self._by_step(message), self._space + history.anchors.keys[at]]
                self._replies.add(reply := identity(message)[0])
                self._steps.add(self._prompt + reply)
            elif message.role != "system":
                self._prompt = identity(message)[0]
        if previous := history.request.previous:
            self.to_read.append(self.for_response(previous))

    def for_reply(self, reply: Message) -> list[str]:
        """Returns the keys under which the next request will look, if it sends this reply back."""
        anchors = self._history.anchors.for_reply(reply)
        return [*self._by_step(reply), *(self._space + anchor for anchor in anchors)]

    def for_response(self, id: str) -> str:
        """Returns the key for a response whose reply we do not see, and which a request may name."""
        return f"{self._space}response:{digest(id)}"

    def _by_step(self, reply: Message) -> list[str]:
        """A step that the history already has gets other keys, or a prompt's examples would gather totals."""
        own = identity(reply)[0]
        if reply.calls and random_ids(reply) and own not in self._replies:
            return [f"reply:{self._reset}:{own}"]  # It is the same whatever the caller's key is by then.
        step = self._prompt + own
        step += "+" * (step in self._steps)
        length = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
        alone = [own] if length >= _DISTINCTIVE and own not in self._replies else []
        return [f"{self._space}step:{digest(each)}" for each in (*alone, step, self._root + step)]
