"""Keeps a replay from undoing what the client has changed since the edit was made.

An edit of a reply lapses if the client sends that reply back in other words. And an edit knows which of its
words it has from the history, so that those which the client has since removed or redacted are struck out.
What counts as a word is part of the stored format.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from loopbreak.dialects import wire
from loopbreak.dialects.base import SIGNED
from loopbreak.journal.identity import digest, squeezed
from loopbreak.journal.records import Entry
from loopbreak.settings.templates import defaults
from loopbreak_detectors import Message

STRUCK = "…"
_WORD = re.compile(
    r"\\(?:[nrt\\]|u[0-9a-f]{4})|([A-Za-z0-9][A-Za-z0-9_.-]+[A-Za-z0-9]|[^\W\x00-\x7f]{2,})",
)
"""An escape in a call's arguments is passed over. Other scripts may have no space before an ASCII name."""
_CLIPPED = 6
"""From this length on, the start of a word counts as that word, since notes clip what they quote."""
_FIELDS = ("note", "prior_note", "next_note", "before", "rewrite")
_SYNTAX = ("role", "type", "status", "phase", "id", "call_id", "tool_call_id", "tool_use_id", "name")
_FREE_FORM = ("input", "args", "arguments")
"""A call's arguments, in which the keys of `_SYNTAX` hold the model's words like any other."""


class _CannotStrike(Exception):
    """The upstream would refuse the edit without one of its words."""


class ClientHistory:
    """The messages as the client has them now."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages

    def stamp(self, entry: Entry, index: int, reply: Message | None) -> Entry:
        """Returns the entry for a message, with what a replay must check. `reply` is the turn it changes."""
        if not entry.edits:
            return entry
        sources = [*self._messages[: index + 1], *([reply] if reply and index == len(self._messages) else [])]
        known = _Lexicon(text for message in sources for text in _texts(message))
        quotes = [
            at for at, word in enumerate(_words_of(entry)) if word in known and word not in _our_words()
        ]
        forms = [reply.text, reply.reasoning, reply.reasoning + reply.text] if reply else []
        # A client may drop the reasoning that was cut, and keep that of the last attempt.
        forms += [entry.said[1]] if reply and entry.said else []
        return replace(entry, quotes=quotes, source=_content(sources), sent=[*map(_form, forms)])

    def fit(self, entry: Entry, index: int, reply: Message | None) -> Entry:
        """Returns as much of a stored entry as may be replayed."""
        if not entry.edits:
            return entry
        if (entry.sent or entry.said) and not (reply and _is_as_sent(entry, reply)):
            return entry.without_edits()
        if not entry.quotes or entry.source == _content(self._messages[: index + 1]):
            return entry
        quotes = set(entry.quotes)
        gone = {word for at, word in enumerate(_words_of(entry)) if at in quotes and word not in self._words}
        try:
            return replace(entry, **{name: _without(getattr(entry, name), gone) for name in _FIELDS})
        except _CannotStrike:
            return entry.without_edits()

    @functools.cached_property
    def _words(self) -> _Lexicon:
        return _Lexicon(text for message in self._messages for text in (*_texts(message), message.reasoning))


class _Lexicon:
    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted({word for text in texts for word in _WORD.findall(text)})

    def __contains__(self, word: str) -> bool:
        at = bisect_left(self._sorted, word)
        nearest = self._sorted[at] if at < len(self._sorted) else ""
        return nearest == word or (len(word) >= _CLIPPED and nearest.startswith(word))


def _is_as_sent(entry: Entry, reply: Message) -> bool:
    """Most clients drop reasoning, which is no change of it."""
    if entry.sent:
        same_text = _form(reply.text) in (entry.sent[0], entry.sent[2])
        return same_text and (not reply.reasoning or _form(reply.reasoning) in entry.sent)
    # An entry with no stamp shows only what it would put in the reply's place.
    text, reasoning = entry.said or ("", "")
    own = _Lexicon([reply.text, reply.reasoning])
    words = _distinct_words([text, reasoning if reply.reasoning else ""])
    return all(word in own or word in _our_words() for word in words)


def _form(text: str) -> str:
    return digest(squeezed(text))[:10]


def _texts(message: Message) -> list[str]:
    """Reasoning is left out, since clients drop it as a matter of course."""
    return [message.text, *(call.arguments for call in message.calls)]


def _content(messages: Sequence[Message]) -> str:
    for message in messages:
        if _content not in message.memo:
            message.memo[_content] = digest(*_texts(message))
    return digest(*(message.memo[_content] for message in messages))


@functools.cache
def _our_words() -> frozenset[str]:
    return frozenset(["true", "false", "null", *_WORD.findall(" ".join(defaults().values()))])


def _distinct_words(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(word for text in texts for word in _WORD.findall(text) if word))


def _words_of(entry: Entry) -> list[str]:
    """Our own words count too, or a change in their wording would shift the stored positions."""
    return _distinct_words(_strings([getattr(entry, name) for name in _FIELDS]))


def _strings(value: Any, syntax: Collection[str] = _SYNTAX) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from () if name in syntax else _strings(each, () if name in _FREE_FORM else syntax)
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, syntax)
    elif type(value) in (str, int, float):
        yield str(value)


def _without(value: Any, words: Collection[str], syntax: Collection[str] = _SYNTAX) -> Any:
    """Raises _CannotStrike if a word is a number in JSON, or lies in something that is signed."""
    if not any(word in words for text in _strings(value, syntax) for word in _WORD.findall(text)):
        return value
    if isinstance(value, list):
        return [_without(each, words, syntax) for each in value]
    if isinstance(value, dict) and not SIGNED.search(wire.dumps(value)):
        return {
            name: each if name in syntax else _without(each, words, () if name in _FREE_FORM else syntax)
            for name, each in value.items()
        }
    if isinstance(value, str):
        struck = _WORD.sub(lambda match: STRUCK if match[1] in words else match[0], value)
        if wire.is_object(struck) or not wire.is_object(value):
            return struck
    raise _CannotStrike
