"""Each turn resends the whole history, so a message is parsed and analysed once and then reused."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from loopbreak.dialects.wire import stable_digest

T = TypeVar("T")
_OVERHEAD = 1024  # Objects and analysis that a message costs beyond its text.


class MessageCache:
    """Parsed messages by their JSON bytes, in two generations: what a whole generation never used goes."""

    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._used = 0
        self._young: dict[Any, Any] = {}
        self._old: dict[Any, Any] = {}
        self._lock = threading.Lock()  # Large requests are read in threads.

    def parse(self, raws: Iterable[Any], parser: Callable[[bytes], T]) -> list[T]:
        """`parser(raw)` for each. The parser is a module-level function whose results are never changed."""
        return self.parse_telling(raws, parser, int)

    def parse_telling(
        self, raws: Iterable[Any], parser: Callable[[bytes], T], new: Callable[[int], object]
    ) -> list[T]:
        """The same. `new` gets the size of each one that must really be parsed, beforehand."""
        found = []
        for raw in raws:
            key = (parser, bytes(raw))
            value = self._young.get(key)
            found.append(self._load(key, new) if value is None else value)
        return found

    def digest(self, raws: Iterable[Any]) -> str:
        """One digest of these JSON values, for `Request.context`."""
        return "".join(self.parse(raws, stable_digest))

    def _load(self, key: tuple[Callable[[bytes], Any], bytes], new: Callable[[int], object]) -> Any:
        parser, raw = key
        if key not in self._old:
            new(len(raw))
        value = self._old.get(key) or parser(raw)
        cost = 2 * len(raw) + _OVERHEAD
        if cost <= self._half // 4:
            with self._lock:
                if self._used + cost > self._half:
                    self._young, self._old, self._used = {}, self._young, 0
                self._young[key] = value
                self._used += cost
        return value


class TooMuchIsNew(Exception):
    """What was parsed until then is in the cache."""


class RationedCache(MessageCache):
    """A view of a cache, for work that must be short. Raises TooMuchIsNew past this many new bytes."""

    def __init__(self, cache: MessageCache, ration: int) -> None:
        self._cache, self._left = cache, ration

    def parse(self, raws: Iterable[Any], parser: Callable[[bytes], T]) -> list[T]:
        return self._cache.parse_telling(raws, parser, self._take)

    def _take(self, size: int) -> None:
        self._left -= size + _OVERHEAD // 2
        if self._left < 0:
            raise TooMuchIsNew
