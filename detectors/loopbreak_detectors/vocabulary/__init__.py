"""The word lists that the rules use. They are the TOML files beside this one, plus the user's own words."""

from __future__ import annotations

import functools
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

_LETTER = r"[^\W\d_\u2e80-\ud7af]"
"""Of a script that puts spaces between its words."""
_SHARED = 5
_LONGEST_REMEMBERED = 100
BUILT_IN: dict[str, list[str]] = {
    name: words
    for file in resources.files(__name__).iterdir()
    if file.name.endswith(".toml")
    for name, words in tomllib.loads(file.read_text(encoding="utf-8")).items()
}


class Words:
    """One list, for text in lower case. An entry is a word or a phrase, and a last `*` is any ending."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = dict.fromkeys(entries)

    def __contains__(self, word: str) -> bool:
        return word in self.entries or word.startswith(self._stems)

    def has_any(self, words: Iterable[str]) -> bool:
        return (
            any(map(self.__contains__, words)) if self._stems else not self.entries.keys().isdisjoint(words)
        )

    @functools.cached_property
    def _stems(self) -> tuple[str, ...]:
        return tuple(entry[:-1] for entry in self.entries if entry.endswith("*"))

    @functools.cached_property
    def _literals(self) -> list[str]:
        """Each entry starts with one of these. Phrases that start alike are searched for only once."""
        groups: dict[str, list[str]] = {}
        for literal in (entry.removesuffix("*") for entry in self.entries):
            groups.setdefault(literal[:_SHARED], []).append(literal)
        return [start if len(group) > 1 else group[0] for start, group in groups.items()]

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches an entry. Each kind shares its boundaries, which are slow to compile."""
        kinds: dict[tuple[str, str], list[str]] = {}
        for entry in sorted(self.entries, key=lambda entry: (-len(entry), entry)):
            start = f"(?<!{_LETTER})" * _is_letter(entry[0])
            end = f"{_LETTER}*" if entry.endswith("*") else f"(?!{_LETTER})" * _is_letter(entry[-1])
            kinds.setdefault((start, end), []).append(re.escape(entry.removesuffix("*")))
        return re.compile(
            "|".join(f"{start}(?:{'|'.join(words)}){end}" for (start, end), words in kinds.items())
        )

    def may_occur_in(self, text: str) -> bool:
        """Most texts have none of the words, and a search for a literal is many times cheaper."""
        return has_any_part(text, self._literals)

    def occur_in(self, text: str) -> bool:
        return has_any_part(text, self._literals) and self.pattern.search(text) is not None

    def begin(self, text: str) -> bool:
        return self.pattern.match(text) is not None

    def end(self, text: str) -> bool:
        return any(found.end() == len(text) for found in self.pattern.finditer(text))


class Vocabulary:
    """Every list by name. It is also the key under which work that depends on it is remembered."""

    def __init__(self, added: Mapping[str, Sequence[str]]) -> None:
        self.key = repr(sorted(added.items()))
        self._lists = {name: Words([*words, *added.get(name, ())]) for name, words in BUILT_IN.items()}
        self._stems = tuple(stem for words in self._lists.values() for stem in words._stems)

    def __getitem__(self, name: str) -> Words:
        return self._lists[name]

    def lists_with(self, word: str) -> frozenset[str]:
        """The names of the lists that have this word. For words that come again, such as programs."""
        look_up = _remembered_lists_with if len(word) <= _LONGEST_REMEMBERED else _lists_with
        return look_up(self, word)

    def in_digits(self, text: str) -> str:
        """The text with digits in place of numbers in words."""
        spelled, values = self._numbers
        return spelled.sub(
            lambda found: str(math.prod(values[word] for word in found.groups() if word)), text
        )

    @functools.cached_property
    def _numbers(self) -> tuple[re.Pattern[str], dict[str, int]]:
        entries = (entry.partition("=") for entry in self["numbers"].entries)
        values = {word: int(value) for word, _, value in entries}
        word = Words(values).pattern.pattern
        return re.compile(f"({word})(?: ?({word}))?"), values


def _lists_with(known: Vocabulary, word: str) -> frozenset[str]:
    if not word.startswith(known._stems):
        return frozenset(name for name, words in known._lists.items() if word in words.entries)
    return frozenset(name for name, words in known._lists.items() if word in words)


_remembered_lists_with = functools.lru_cache(maxsize=2048)(_lists_with)


def has_any_part(text: str, parts: Iterable[str]) -> bool:
    for part in parts:  # noqa: SIM110 (this is hot, and `any` takes twice as long)
        if part in text:
            return True
    return False


def _is_letter(character: str) -> bool:
    return re.match(_LETTER, character) is not None


DEFAULT = Vocabulary({})
