"""A request's history together with what the journal knows of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from msgspec import structs

from loopbreak.dialects.base import Changes, Edit, Json, Request
from loopbreak.journal import chains
from loopbreak.journal.anchors import Anchors
from loopbreak.journal.client_changes import ClientHistory
from loopbreak.journal.halts import halt_key, last_steps
from loopbreak.journal.identity import digest, full_identity, identity, opening_identity
from loopbreak.journal.records import Entry, FoldedTurn, Halt, Looped, Record, Route, Ruling
from loopbreak_detectors import Mark, Message
from loopbreak_detectors.session_memory import SessionMemory

_STANDING_RULINGS = ("turns", "call", "reasoning")


class History:
    """Indexes count from the start of `messages`, which begins with any that live upstream."""

    def __init__(
        self,
        request: Request,
        dialect: str,
        session: str = "",
        earlier: chains.Earlier | None = None,
        secrets: Sequence[str] = (),
    ) -> None:
        """`session` is the client's own id for this one conversation, if it gives one."""
        self.request, self.dialect, self.session, self.earlier = request, dialect, session, earlier
        self.messages = request.messages
        if earlier:
            new = (chains.shortened(message, secrets) for message in request.messages)
            self.messages = [*(step.message for step in earlier.steps), *new]
        self.anchors = Anchors(request, session, earlier)
        self.entries: dict[int, Entry] = {}
        self.unproven: dict[int, Entry] = {}
        """Those of the session that list no history, and so may be another sub-agent's."""
        self.asked_before = False
        """An earlier reply to this very request has edits, which must not pass to the new one."""
        self.halts: dict[int, Halt] = {}
        """Of the earlier requests that this one extends or repeats, by the index of their last step."""
        self.model_looped: Looped | None = None
        self.thread_looped: Looped | None = None
        self.rulings: dict[tuple[int, str], Ruling] = {}
        """By the last message of the request that asked, and the kind of question."""
        self.memory: SessionMemory | None = SessionMemory() if session else None
        """This is what the session's earlier requests have left."""
        self.reset_at = -1
        self._secrets, self._client = secrets, ClientHistory(self.messages)
        self._offset = len(self.messages) - len(request.messages)

    @property
    def root(self) -> str:
        """Names the thread by its first prompt."""
        return next((identity(message)[0] for message in self.messages if message.role == "user"), "")

    @property
    def opening(self) -> str:
        """Names the conversation by all messages before the model's first turn, and by its first prompt."""
        first = takewhile(lambda message: message.role != "assistant", self.messages)
        return " ".join(dict.fromkeys([self.root, *map(opening_identity, first)]))

    @property
    def last(self) -> int:
        """The last message that is not a system message, or -1."""
        return self._nearest(range(len(self.messages) - 1, -1, -1), ("user", "assistant", "tool"))

    def take(self, found: Iterable[tuple[str, int, Entry]]) -> None:
        """Adopts those of the entries found that are this conversation's, as far as they still hold."""
        thread = self.anchors.thread
        for anchor, index, entry in found:
            if thread and anchor.startswith("s:"):
                if entry.thread is None:
                    self.unproven[index] = entry
                if entry.thread is None or not thread.continues(entry.thread, index, anchor):
                    continue
            self.unproven.pop(index, None)
            is_upstream = index < self._offset
            reply = self._changed_reply(entry, index)
            self.entries[index] = entry if is_upstream else self._client.fit(entry, index, reply)

    def stamped(self, entry: Entry, index: int, reply: Message | None = None) -> Entry:
        """Returns an entry as it is to be stored. A new `reply` has the index after the last message."""
        entry = self._client.stamp(entry, index, reply or self._changed_reply(entry, index))
        thread = self.anchors.thread
        is_random = (self.anchors.for_reply(reply) if reply else self.anchors.for_message(index))[0][0] == "r"
        return structs.replace(entry, thread=thread.listing(index)) if thread and not is_random else entry

    def asked_key(self) -> str:
        """Returns the key that holds `asked_before`."""
        return "asked:" + "".join(self.anchors.prefixes[-1:])

    def halt_keys(self) -> dict[str, int]:
        """The keys that may hold `halts`. The first is this request's own."""
        messages, model = self.messages, self.request.model
        keys: dict[str, int] = {}
        for at in last_steps(messages):
            keys.setdefault(halt_key(messages, at, self.anchors, self.session, model), at)
        return keys

    def memory_key(self) -> str:
        """Returns the key that holds `memory`. Side requests to another model have their own."""
        return f"session:{digest(self.session, self.request.model)}" if self.session else ""

    def looped_keys(self) -> tuple[str, str]:
        """Those of `model_looped` and `thread_looped`. With no session, only a resend has the latter."""
        last = self._nearest(range(len(self.messages) - 1, -1, -1), ("user", "tool"))
        thread = digest(self.session) if self.session else self.anchors.prefixes[last] if last >= 0 else ""
        key = f"looped:{self.request.model[:100]!a}"
        return key, f"{key}:{thread}"

    def latest_replies(self, count: int) -> list[int]:
        """The indexes of the model's last turns, oldest first."""
        replies = (
            at for at in range(len(self.messages) - 1, -1, -1) if self.messages[at].role == "assistant"
        )
        return sorted(islice(replies, count))

    def ruling_keys(self, turns: int) -> dict[str, tuple[int, str]]:
        """The keys that may hold `rulings`: those of this request, and of this many before it."""
        ends = (self._nearest(range(at - 1, -1, -1), ("user", "tool")) for at in self.latest_replies(turns))
        places = [(at, kind) for at in (*ends, self.last) if at >= 0 for kind in _STANDING_RULINGS]
        anchors = self.anchors.keys
        return {ruling_key(anchors[at], kind): (at, kind) for at, kind in places if anchors[at]}

    def comparable(self, reply: Message) -> Message:
        """Returns a reply in the form that the earlier ones have, which a chain has clipped and masked."""
        return chains.shortened(reply, self._secrets) if self.earlier and reply.calls else reply

    def chain_with(self, reply: Message, conversation: str, link: Json | None) -> chains.NewChain:
        """What a request that continues this reply will need."""
        anchors = self.anchors
        steps = [*map(chains.Anchored, self.messages, anchors.keys, anchors.prefixes)]
        steps.append(chains.Anchored(reply, anchors.for_reply(reply)[0], anchors.prefix_with(reply)))
        stored = self.earlier.parts if self.earlier else ()
        return chains.NewChain(conversation, link, chains.in_parts(steps), stored, self._secrets)

    def changes(self, note: str = "", fold: Sequence[FoldedTurn] = ()) -> Changes:
        """Returns every earlier edit, to be made again exactly, with the next reply's note and fold."""
        edits: defaultdict[int, Edit] = defaultdict(Edit)

        def add_note(index: int, note: str) -> None:
            edits[index] = replace(edits[index], note="\n\n".join(filter(None, (edits[index].note, note))))

        for index, entry in sorted(self.entries.items()):
            # A last reply is one that the client wants continued, from just the text that it has.
            continued = index == len(self.messages) - 1 and self.messages[index].role == "assistant"
            if (
                entry.dialect == self.dialect
                and (entry.before or entry.rewrite is not None)
                and not continued
            ):
                edits[index] = replace(edits[index], before=entry.before, rewrite=entry.rewrite)
            if entry.note:
                add_note(index, entry.note)
            if entry.prior_note:
                add_note(self.prompt_before(index), entry.prior_note)
            if entry.next_note:
                add_note(self._noteable(range(index + 1, len(self.messages))), entry.next_note)
            if entry.trim is not None:
                reply = self.reply_before(index)
                edits[reply] = replace(edits[reply], reasoning=entry.trim)
        if note:
            add_note(self.prompt_before(len(self.messages)), note)
        folds = [*((index, entry.fold) for index, entry in self.entries.items()), (len(self.messages), fold)]
        for index, turns in folds:
            for turn in turns:
                span = range(index - turn.back, index - turn.back + turn.size)
                if self._turn_digest(span) == turn.digest:
                    edits.update(dict.fromkeys(span, Edit(drop=True)))
        own = {index - self._offset: edit for index, edit in edits.items() if index >= self._offset}
        return Changes(own, link=self.earlier.link if self.earlier else None)

    def folding(self, spans: Sequence[range], index: int) -> list[FoldedTurn]:
        """Returns the fold of these turns for the entry at an index, as far as the upstream would take it."""
        hidden = [turn for entry in self.entries.values() for turn in entry.before]
        if not spans or not self.request.can_fold(hidden):
            return []
        digests = ((span, self._turn_digest(span)) for span in spans)
        return [FoldedTurn(index - span.start, len(span), found) for span, found in digests if found]

    def edited(self) -> list[int]:
        """Returns the messages whose entries change the request, in order."""
        return sorted(index for index, entry in self.entries.items() if entry.edits and index >= self._offset)

    def reply_before(self, index: int) -> int:
        return self._nearest(range(index - 1, -1, -1), ("assistant",))

    def prompt_before(self, index: int) -> int:
        """The prompt or tool result that a reply here answers, or -1 if there is none to take a note."""
        return self._noteable(range(index - 1, self._offset - 1, -1))

    def is_for_program(self, index: int) -> bool:
        """Whether this is a result that a program parses, which a note would break."""
        result = self.messages[index]
        calls = self.messages[self.reply_before(index)].calls if result.role == "tool" else ()
        return any(call.by_program and call.id == result.call_id for call in calls)

    def as_the_model_sees(self) -> list[Message]:
        """The messages with looped text trimmed, which the rules must not count a second time."""
        messages = list(self.messages)
        for index, entry in self.entries.items():
            if entry.said:
                messages[index] = replace(messages[index], text=entry.said[0], reasoning=entry.said[1])
        return messages

    def records(self) -> list[tuple[int, Record]]:
        entries = sorted(self.entries.items())
        return [
            (index, record) for index, entry in entries if index > self.reset_at for record in entry.records
        ]

    def marks(self, *, watching: bool) -> list[Mark]:
        reset = [Mark(self.reset_at, "", "reset")] if self.reset_at >= 0 else []
        return reset + [as_mark(index, record, watching=watching) for index, record in self.records()]

    def route(self, now: float) -> Route | None:
        """The switch whose cooldown is running."""
        routes = [entry.route for index, entry in sorted(self.entries.items()) if index > self.reset_at]
        running = (route for route in reversed(routes) if route and route.until > now)
        return next((route for route in running if route.instead_of in ("", self.request.model)), None)

    def _changed_reply(self, entry: Entry, index: int) -> Message | None:
        """Returns the turn of the model that an entry at this message rewrites, trims or follows from."""
        index = self.reply_before(index) if entry.trim is not None else index
        return self.messages[index] if index >= 0 and self.messages[index].role == "assistant" else None

    def _turn_digest(self, span: range) -> str:
        """Returns nothing unless these messages are a whole turn, with nothing else in it, before another."""
        messages, context = self.request.messages, self.request.context
        if self._offset or span.start < 1 or span.stop >= len(messages):
            return ""
        is_turn = messages[span.start].role == messages[span.stop].role == "assistant"
        is_plain = not any(at in context for at in range(span.start + 1, span.stop + 1))
        return digest(*(full_identity(messages[at]) for at in span)) if is_turn and is_plain else ""

    def _noteable(self, indexes: range) -> int:
        index = self._nearest(indexes, ("user", "tool"))
        return -1 if index < 0 or self.is_for_program(index) else index

    def _nearest(self, indexes: range, roles: tuple[str, ...]) -> int:
        return next((index for index in indexes if self.messages[index].role in roles), -1)


def ruling_key(anchor: str, kind: str) -> str:
    return f"ruling:{kind}:{anchor}"


def as_mark(index: int, record: Record, *, watching: bool) -> Mark:
    """In watch mode the rules are told that their notes were given, so that they go on to the next step."""
    action = record.would if watching and record.would else record.action
    return Mark(index, record.rule, action, record.time, record.incident, record.state)
