"""What one retry adds beyond its words, less what the model refuses."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from loopbreak.policy import rejections
from loopbreak.policy.asks import Ask
from loopbreak.policy.rejections import PREFILL


class RetryOptions:
    """Finds out which of a retry's fields and sampling values the upstream refuses."""

    def __init__(self, ask: Ask, plain: Ask, refused: Collection[str] = ()) -> None:
        """`plain` is for an upstream that refuses the fields of `ask`. `refused` is known from earlier."""
        self.wanted, self.plain, self._known = ask, plain, set(refused)
        own = [word for word in _names(ask.fields) if word not in set(_names(plain.fields))]
        own += [name for name in plain.fields if ask.fields.get(name) != plain.fields[name]]
        name = PREFILL if ask.method == PREFILL else " ".join(own)
        self._asking = {name: [name, *own, *ask.message_fields]} if ask != plain and name else {}
        self._named: set[str] = set()
        self._guess: set[str] = set()
        self._guesses: Iterator[set[str]] | None = None

    @property
    def ask(self) -> Ask:
        return self.wanted if self.left_out.isdisjoint(self._asking) else self.plain

    @property
    def left_out(self) -> set[str]:
        return self._known | self._named | self._guess

    def learned(self, *, with_guess: bool) -> set[str]:
        """Returns what the model refuses, if it takes the request as it now is."""
        return self._named | self._guess if with_guess else set(self._named)

    def drop(self, sampling: Collection[str], error: bytes) -> bool:
        """Leaves out what this error is about, and returns whether there was any. `sampling` was sent."""
        asking = {name: words for name, words in self._asking.items() if name not in self.left_out}
        if named := rejections.named_options(asking | {name: [name] for name in sampling}, error):
            self._named |= named
            return True
        self._guesses = self._guesses or iter(rejections.guesses(asking, sampling))
        self._guess = next(self._guesses, set())
        return bool(self._guess)


def _names(fields: Any) -> Iterator[str]:
    for name, value in fields.items() if isinstance(fields, dict) else ():
        yield name
        yield from _names(value)
