"""Which conversation a request with no session belongs to, in events and for the operator's controls."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from itertools import takewhile

from loopbreak.control.overrides import Controls
from loopbreak.journal.history import History
from loopbreak.journal.identity import identity
from loopbreak.proxy.auth import conversation_id

_MOST = 20_000


class ConversationIds:
    """Names a conversation by its opening messages, and follows one whose system prompt is rewritten."""

    def __init__(self, controls: Controls, *, sees_all: bool) -> None:
        """Only a process that `sees_all` requests can tell a rewritten prompt from another agent's."""
        self._controls, self._sees_all = controls, sees_all
        self._known: OrderedDict[Hashable, str] = OrderedDict()
        """This has each id under itself, and under the prompts that its requests ended with."""

    def of(self, tenant: str, history: History) -> str:
        root, opening, messages = history.root, history.opening, history.messages
        id = conversation_id(tenant, opening)
        # A stored control may name a conversation by its first prompt alone.
        if opening != root and self._controls.has_any(by_prompt := conversation_id(tenant, root)):
            return id if self._controls.has_any(id) else by_prompt
        if not self._sees_all or (last := history.last) < 0:
            return id
        first = takewhile(lambda message: message.role != "assistant", messages)
        prompts = [identity(message)[0] for message in first if message.role == "user"]

        def ending_at(index: int) -> Hashable:
            return tenant, *prompts, index, identity(messages[index])[0]

        if id not in self._known and (answered := history.prompt_before(history.reply_before(last + 1))) >= 0:
            id = self._known.get(ending_at(answered), id)
        for key in id, ending_at(last):
            self._known[key] = id
            self._known.move_to_end(key)
        while len(self._known) > _MOST:
            self._known.popitem(last=False)
        return id
