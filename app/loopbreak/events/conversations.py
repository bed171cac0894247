"""A summary of each conversation, healthy ones too, so that an operator can find one.

Each process writes what it has seen in pages of its own, and a reader adds the pages up. So a busy second
costs a few writes, not one for each conversation, and replicas never write to the same key.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence

import msgspec

from loopbreak.budget.accounts import MEASURES, Budgets
from loopbreak.events.names import Names
from loopbreak.events.record import RequestInfo
from loopbreak.events.tally import Tally, add_tally
from loopbreak.events.titles import TITLE_LENGTH, first_line, instruction_of
from loopbreak.settings.model import Settings
from loopbreak.store.base import Store, StoreError
from loopbreak.store.redact import brief

PAGE_SIZE, OPEN_PAGES, CLOSED_PAGES = 50, 40, 160
"""A process holds its open pages in memory. The closed ones are only in the store."""
_SPACE = "conversations"
_FEW = 500
"""Up to this many summaries are read anew for each naming."""


class ConversationSummary(msgspec.Struct, omit_defaults=True):
    """A summary of one conversation is stored as JSON, so a field may be added but not changed."""

    id: str
    tenant: str
    started: float = 0
    last: float = 0
    title: str = ""
    session: str = ""
    has_tools: bool = False
    """An agent also sends small requests on the side. Those with tools name the task and the model."""
    model: str = ""
    turns: int = 0
    requests: int = 0
    loops: int = 0
    state: str = ""
    state_time: float = 0
    spend: Tally = {}
    budget_used: dict[str, float] = {}
    budget_reset: str = ""
    """`budget_used` counts from the reset with this id."""
    instruction: str = ""
    """The title is its first line. A summary that an earlier release stored has only the title."""

    @property
    def tokens(self) -> int:
        return sum(totals.tokens for totals in self.spend.values())


_Page = dict[str, ConversationSummary]
_DECODER = msgspec.json.Decoder(_Page)


class Conversations:
    """This keeps the summaries that one process has seen, and finds those of all processes."""

    def __init__(self, settings: Settings, store: Store, secrets: Sequence[str]) -> None:
        self._store, self._secrets = store, secrets
        self._titles, self._ttl = settings.titles, settings.event_days * 86_400
        self._open: dict[str, _Page] = {}
        """The open pages are by key, with the one that was used last at the end."""
        self._filling = ""
        self._page_of: dict[str, str] = {}
        self._closed: deque[str] = deque()
        self._unsent: dict[str, _Page] = {}
        self._names: Names | None = None
        self._names_until = 0.0

    def opened(self, request: RequestInfo, model: str) -> None:
        own = self.local_summary(request.conversation, request.tenant)
        has_tools = own.has_tools or request.offers_tools()
        if not own.requests or has_tools != own.has_tools:
            own.started = own.started or request.started
            if self._titles:
                secrets = (*self._secrets, *request.secrets)
                own.instruction = instruction_of(request.messages, secrets)
                own.title = first_line(own.instruction)
                own.session = brief(request.session, TITLE_LENGTH, secrets) if request.session else ""
        if own.model != model and (not own.has_tools or request.offers_tools()):
            own.model = model
        own.has_tools, own.last, own.requests = has_tools, request.started, own.requests + 1

    def closed(self, request: RequestInfo, budgets: Budgets | None) -> None:
        own, now = self.local_summary(request.conversation, request.tenant), time.time()
        own.last, own.turns = now, max(own.turns, request.turn + bool(request.state))
        if request.state:
            own.state, own.state_time = request.state, now
        if budgets:
            own.budget_used = {name: round(budgets.conversation.total(name), 6) for name in MEASURES}
            own.budget_reset = budgets.reset

    def local_summary(self, conversation: str, tenant: str) -> ConversationSummary:
        """Returns this process's part of a summary, for the caller to change."""
        key = self._page_of.get(conversation) or self._page_with_room()
        self._unsent[key] = self._open[key] = page = self._open.pop(key)
        if conversation not in page:
            page[conversation], self._page_of[conversation] = ConversationSummary(conversation, tenant), key
        return page[conversation]

    async def flush(self) -> None:
        """Writes the pages that have changed, and deletes the oldest. Raises StoreError."""
        if time.monotonic() > self._names_until:
            self._names = None
        for key in list(self._unsent):
            if page := self._unsent.pop(key, None):
                try:
                    await self._store.put(_SPACE, key, msgspec.json.encode(page), ttl=self._ttl)
                except BaseException:
                    self._unsent.setdefault(key, page)
                    raise
        while len(self._closed) > CLOSED_PAGES:
            await self._store.delete(_SPACE, [self._closed[0]])
            self._closed.popleft()

    async def find(self, ids: Collection[str] | None = None) -> dict[str, ConversationSummary]:
        """Returns these conversations, or all. With the store down, it has only what this process holds."""
        stored: dict[str, bytes] = {}
        with contextlib.suppress(StoreError):
            stored = await self._store.scan(_SPACE)
        stored |= {key: msgspec.json.encode(page) for key, page in (self._open | self._unsent).items()}
        found = await asyncio.to_thread(_merged, stored.values(), ids)
        for summary in () if self._titles else found.values():
            summary.title = summary.instruction = summary.session = ""
        return found

    async def names(self, ids: Collection[str]) -> dict[str, str]:
        """Returns these conversations' names. Naming reads all summaries, so a dear reading is used again."""
        if not ids:
            return {}
        if self._names is None or time.monotonic() > self._names_until:
            began = time.monotonic()
            self._names = names_of((await self.find()).values())
            took = time.monotonic() - began
            self._names_until = time.monotonic() + (took * 20 if len(self._names) > _FEW else 0)
        names = self._names
        return await asyncio.to_thread(lambda: {id: names.of(id) for id in ids})

    async def mark_reset(self, conversation: str) -> None:
        """Records that a conversation's halt or spent budget no longer says how it stands."""
        summary = (await self.find([conversation])).get(conversation)
        if summary and summary.state not in ("", "ok"):
            own = self.local_summary(conversation, summary.tenant)
            own.state, own.state_time = "reset", time.time()

    def _page_with_room(self) -> str:
        if self._filling in self._open and len(self._open[self._filling]) < PAGE_SIZE:
            return self._filling
        if len(self._open) >= OPEN_PAGES:
            self._closed.append(oldest := next(iter(self._open)))
            for conversation in self._open.pop(oldest):
                del self._page_of[conversation]
            if len(self._closed) > CLOSED_PAGES:
                self._unsent.pop(self._closed[-CLOSED_PAGES - 1], None)
        self._filling = os.urandom(8).hex()
        self._open[self._filling] = {}
        return self._filling


def names_of(summaries: Iterable[ConversationSummary]) -> Names:
    latest_first = sorted(summaries, key=lambda each: -each.started)
    return Names({each.id: (each.instruction, each.title or each.session) for each in latest_first})


def _merged(pages: Iterable[bytes], ids: Collection[str] | None) -> dict[str, ConversationSummary]:
    if ids is not None and len(ids) == 1:
        needle = msgspec.json.encode(next(iter(ids)).encode(errors="replace").decode())
        pages = [page for page in pages if needle in page]
    parts: dict[str, list[ConversationSummary]] = {}
    for page in pages:
        for id, part in _DECODER.decode(page).items():
            if ids is None or id in ids:
                parts.setdefault(id, []).append(part)
    return {id: _joined(each) for id, each in parts.items() if any(part.requests for part in each)}


def _joined(parts: Sequence[ConversationSummary]) -> ConversationSummary:
    if len(parts) == 1:
        return parts[0]
    seen = [part for part in parts if part.requests]
    whole = copy.copy(max(seen, key=lambda part: part.last))
    first = min(seen, key=lambda part: (not part.has_tools, part.started))
    whole.title, whole.session, whole.started = first.title, first.session, min(p.started for p in seen)
    whole.instruction = first.instruction
    whole.model = max(seen, key=lambda part: (part.has_tools, part.last)).model
    whole.state = max(parts, key=lambda part: part.state_time).state
    whole.turns = max(part.turns for part in parts)
    whole.requests, whole.loops = sum(p.requests for p in parts), sum(p.loops for p in parts)
    whole.spend = {}
    for part in parts:
        add_tally(whole.spend, part.spend)
    return whole
