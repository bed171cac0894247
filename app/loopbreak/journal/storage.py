"""One request's dealings with its tenant's journal. Every method raises StoreError if the store does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.cache import MessageCache
from loopbreak.journal import chains
from loopbreak.journal.history import History
from loopbreak.journal.placeholders import PLACEHOLDER, Placeholders
from loopbreak.journal.records import Chain, Entry, Halt, Looped, Ruling, StoredResponse, decode, encode
from loopbreak.journal.resets import step_names
from loopbreak.store.base import JOURNAL, Store
from loopbreak_detectors import Detection, Message
from loopbreak_detectors.session_memory import SessionMemory

S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")
StoredChain = tuple[Chain, dict[str, bytes]]
"""A response's record, and its parts by name."""
Values = dict[str, bytes]
_PART = "chain-part:"
_REFUSALS_LAST = 3600


def space_of(tenant: str) -> str:
    return JOURNAL + tenant


class Runner(Protocol):
    """Runs work that is long for a large history, so that it holds up no open stream."""

    def __call__(self, job: Callable[[], T]) -> Awaitable[T]: ...


class ReplyEdits(msgspec.Struct, frozen=True):
    """Holds all that is written of one response."""

    entries: Sequence[tuple[Sequence[str], Entry]] = ()
    replies: Sequence[Message] = ()
    """The client gets these, and so will send them back."""
    chain: tuple[str, chains.NewChain] | None = None
    lessons: Sequence[Detection] = ()
    """These detections have a fix to learn."""
    looped: Mapping[str, Looped] = {}
    stale: Sequence[str] = ()
    """These anchors may hold the edits of an earlier reply in the same words, so they are cleared first."""
    asked: str = ""
    """By this key the same request, sent again, knows to clear them."""
    stored: StoredResponse | None = None
    """This is kept under the id in `chain`."""


class Journal:
    """Reads and writes one tenant's edits. A damaged record raises ValueError."""

    def __init__(
        self, store: Store, tenant: str, lifetime: float, placeholders: Placeholders, run: Runner
    ) -> None:
        self._store, self._space, self._lifetime = store, space_of(tenant), lifetime
        self._placeholders, self._run = placeholders, run

    async def load(self, history: History, judged_turns: int = 0) -> None:
        """One look-up gives the history its edits, halts, latest loops, rulings and session's memory."""
        anchors, halts, asked = history.anchors.to_read(), history.halt_keys(), history.asked_key()
        looped, rulings = history.looped_keys(), history.ruling_keys(judged_turns) if judged_turns else {}
        memory = history.memory_key()
        keys = [*anchors, *halts, *looped, *rulings, asked, *filter(None, [memory])]
        found = await self._store.get(self._space, keys, touch=self._lifetime)
        if found:
            if memory in found:
                history.memory = msgspec.json.decode(found[memory], type=SessionMemory)
            history.asked_before = asked in found
            history.rulings = {at: decode(found[key], Ruling) for key, at in rulings.items() if key in found}
            history.halts = {at: decode(found[key], Halt) for key, at in halts.items() if key in found}
            history.model_looped, history.thread_looped = (
                decode(found[key], Looped) if key in found else None for key in looped
            )
            if keys := [key for key in anchors if key in found]:
                await self._run(lambda: history.take((k, anchors[k], self._entry(found[k])) for k in keys))

    async def claim(self, anchors: Sequence[str], entry: Entry, replies: Sequence[Message] = ()) -> Entry:
        """Write an entry unless another request did, and return the one that counts."""
        value = await self._run(lambda: self._hidden(entry, replies))
        winner = await self._store.claim(self._space, anchors[0], value, ttl=self._lifetime)
        for key in anchors[1:]:
            await self._store.claim(self._space, key, winner, ttl=self._lifetime)
        return entry if winner == value else self._entry(winner)

    async def replace(self, entries: Sequence[tuple[Sequence[str], Entry]]) -> None:
        masked = await self._run(lambda: [(keys, self._hidden(each)) for keys, each in entries])
        values = {key: value for keys, value in masked for key in keys}
        await self._store.put_all(self._space, values, ttl=self._lifetime)

    async def keep_edits(self, edits: ReplyEdits) -> None:
        """Writes what later requests must have of a response."""
        await self._store.delete(self._space, edits.stale)
        if edits.asked:
            await self._store.put(self._space, edits.asked, b"", ttl=self._lifetime)
        for anchors, entry in edits.entries:
            await self.claim(anchors, entry, edits.replies)
        if edits.chain:
            await self.keep_chain(*edits.chain)
            if stored := edits.stored:
                value = await self._run(lambda: self._fit_to_keep(stored))
                await self._store.put(self._space, _response_key(edits.chain[0]), value, ttl=self._lifetime)

    async def try_writing(self) -> None:
        await self._store.put(self._space, "probe", b"", ttl=60)

    async def chain(self, response_id: str) -> StoredChain | None:
        found = await self._store.get(self._space, [_chain_key(response_id)], touch=self._lifetime)
        if not (record := next((self._filled(value, Chain) for value in found.values()), None)):
            return None
        names = record.parts.split()
        found = await self._store.get(self._space, [_PART + name for name in names], touch=self._lifetime)
        return record, {name: found[_PART + name] for name in names if _PART + name in found}

    def unpacked(self, stored: StoredChain, cache: MessageCache) -> chains.Earlier:
        """The cache keeps the analysis of each part for the next turn."""
        record, parts = stored
        filled = (self._placeholders.fill(value.decode()).encode() for value in parts.values())
        steps = [step for part in cache.parse(filled, chains.parse_part) for step in part]
        steps += chains.steps_in(record)
        return chains.Earlier(record.conversation, record.link, steps, set(parts), record.lost)

    async def keep_chain(self, response_id: str, chain: chains.NewChain) -> None:
        def encoded() -> Values:
            parts = {
                _PART + name: encode(chain.part(name)) for name in chain.parts if name not in chain.stored
            }
            record = self._placeholders.hide(encode(chain.record()).decode(), chain=True)
            return parts | {_chain_key(response_id): record.encode()}

        await self._store.put_all(self._space, await self._run(encoded), ttl=self._lifetime)

    async def keep_halt(self, key: str, halt: Halt) -> None:
        await self._store.put(self._space, key, encode(halt), ttl=self._lifetime)

    async def keep_memory(self, key: str, memory: SessionMemory) -> None:
        await self._store.put(self._space, key, msgspec.json.encode(memory), ttl=self._lifetime)

    async def count_refusal(self, key: str) -> int:
        """Returns how often this request has lately been refused, with this time."""
        counts = await self._store.accumulate(self._space, f"refused:{key}", {"count": 1}, ttl=_REFUSALS_LAST)
        return int(counts["count"])

    async def keep_looped(self, key: str, looped: Looped) -> None:
        await self._store.put(self._space, key, encode(looped), ttl=self._lifetime)

    async def reset_at(self, reset_id: str, history: History) -> int:
        """A reset takes effect at the end of the first request that each thread makes after it, or -1."""
        steps = step_names(history.messages)
        key = f"reset:{reset_id}:{history.root}"
        step = (
            await self._store.claim(self._space, key, steps[history.last].encode(), ttl=self._lifetime)
        ).decode()
        return steps.index(step) if step in steps else -1

    def _fit_to_keep(self, stored: StoredResponse) -> bytes:
        """An answer with a secret masked would be another answer, so none of it is kept."""
        text = encode(stored).decode()
        fits = len(text.encode()) <= chains.KEPT_BYTES and self._placeholders.hide(text, chain=True) == text
        return text.encode() if fits else encode(StoredResponse(stored.attempts, None))

    def _hidden(self, entry: Entry, replies: Sequence[Message] = ()) -> bytes:
        return self._placeholders.hide(encode(entry).decode(), replies).encode()

    def _filled(self, value: bytes, kind: type[S]) -> S:
        return decode(self._placeholders.fill(value.decode()).encode(), kind)

    def _entry(self, value: bytes) -> Entry:
        """An edit that quotes a secret which the request lacks cannot be made exactly, so it is not made."""
        text = self._placeholders.fill(value.decode())
        try:
            entry = decode(text.encode(), Entry)
        except ValueError:
            if not PLACEHOLDER.search(text):
                raise
            return Entry(thread="")  # The password was a number, or a word of JSON's own.
        edits = entry.note, entry.before, entry.rewrite, entry.prior_note, entry.next_note
        if PLACEHOLDER.search(text) and PLACEHOLDER.search(wire.dumps(edits).decode()):
            return msgspec.structs.replace(entry.without_edits(), thread=entry.thread)
        return entry


async def find_response(
    store: Store, tenant: str, response_id: str, lifetime: float
) -> StoredResponse | None:
    """Returns nothing for the id of a response that had no intervention, or that is another tenant's."""
    found = await store.get(space_of(tenant), [_response_key(response_id)], touch=lifetime)
    return next((decode(value, StoredResponse) for value in found.values()), None)


async def forget_response(store: Store, tenant: str, response_id: str) -> None:
    await store.delete(space_of(tenant), [_response_key(response_id), _chain_key(response_id)])


def _response_key(response_id: str) -> str:
    return f"response:{response_id[:1000]!a}"


def _chain_key(response_id: str) -> str:
    return f"chain:{response_id[:1000]!a}"
