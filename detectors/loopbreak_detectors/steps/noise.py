"""What changes in every result, whatever the call, says nothing of progress. It is learned and left out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.pictures import looks_of
from loopbreak_detectors.steps.text import DIGITS, without_digits
from loopbreak_detectors.steps.turns import TurnReader

_EDGE = 400
"""A harness puts its counters at the start or the end of a result."""
_FIRST, _LATEST = 6, 4
_MANY_CALLS = 4
"""Different calls that show a count to be the harness's own, if it does not go up by one at each turn."""
_PHRASE = re.compile(r"[^\n\[\](){}<>,;|]+")


def without_noise(messages: Sequence[Message], first: int, reader: TurnReader) -> Sequence[Message]:
    """The messages, with no counters in the results from `first` on, and one name for like pictures."""
    counters, looks = _counters(messages, reader), looks_of(messages)
    if not (counters or looks):
        return messages
    cleaned = list(messages)
    for index, message in enumerate(cleaned[first:], first):
        if message.role in ("tool", "user") and (counters or index in looks):
            cleaned[index] = _cleaned(message, counters, looks.get(index, message.media))
    return cleaned


def _cleaned(message: Message, counters: frozenset[str], media: tuple[str, ...]) -> Message:
    def blank(phrase: re.Match[str]) -> str:
        form = DIGITS.sub("0", phrase[0])
        return form if form.strip() in counters else phrase[0]

    known: tuple[object, Message] | None = message.memo.get("cleaned")
    if known is None or known[0] != (counters, media):
        head, middle, tail = _edges(message.text)
        text = _PHRASE.sub(blank, head) + middle + _PHRASE.sub(blank, tail) if counters else message.text
        known = message.memo["cleaned"] = (counters, media), replace(message, text=text, media=media)
    return known[1]


def _edges(text: str) -> tuple[str, str, str]:
    return (text, "", "") if len(text) <= 2 * _EDGE else (text[:_EDGE], text[_EDGE:-_EDGE], text[-_EDGE:])


def _numbered(message: Message) -> dict[str, list[int]]:
    """Each phrase near an end that has words and numbers, with those numbers."""
    found: dict[str, list[int]] | None = message.memo.get("numbered")
    if found is None:
        head, _, tail = _edges(message.text)
        found = message.memo["numbered"] = {}
        for phrase in _PHRASE.findall(f"{head}\n{tail}"):
            if (numbers := DIGITS.findall(phrase)) and any(map(str.isalpha, phrase)):
                form = DIGITS.sub("0", phrase).strip()
                # A phrase that comes twice is a row of the output.
                found[form] = [] if form in found else [int(number[:18]) for number in numbers]
    return found


def _counters(messages: Sequence[Message], reader: TurnReader) -> frozenset[str]:
    """The phrases whose numbers move on in each result, though the calls differ."""

    def is_result(index: int) -> bool:
        return messages[index - 1].role == "assistant" != messages[index].role

    latest = list(islice(filter(is_result, range(len(messages) - 1, 0, -1)), _LATEST))[::-1]
    if len(latest) < _LATEST:
        return frozenset()
    shared = set(_numbered(messages[latest[0]])).intersection(*(_numbered(messages[at]) for at in latest[1:]))
    if not shared:
        return frozenset()
    sample = [*islice(filter(is_result, range(1, latest[0])), _FIRST), *latest]
    # With one call alone, only its words can tell the harness's count from the work's.
    named = any(reader.known["countdowns"].has_any(form.lower().split()) for form in shared)
    named = named and "\n" in messages[latest[-1]].text.strip()
    found = {form for form in shared if _is_counter(form, messages, sample, reader, named=named)}
    holders = (at for at in sample if not found.isdisjoint(_numbered(messages[at])))
    # A result that has nothing else is the work's own count.
    rest = (_PHRASE.findall(DIGITS.sub("0", messages[at].text[:_EDGE])) for at in holders)
    wraps = found and any(each.strip() and each.strip() not in found for phrases in rest for each in phrases)
    return frozenset(found if wraps else ())


def _is_counter(
    form: str, messages: Sequence[Message], sample: Sequence[int], reader: TurnReader, *, named: bool
) -> bool:
    """`sample` has the indexes of results. `named` counts as one more call."""
    having = [at for at in sample if _numbered(messages[at]).get(form)]
    if len(having) < max(_LATEST, len(sample) - 1):
        return False
    replies = [messages[at - 1] for at in having]
    calls = [reader.calls(reply) for reply in replies]
    # Calls that differ only in a ref may be one click, and the count what that click does.
    kinds = {
        tuple(call.name + without_digits(call.text) for call in made) or reply.text
        for reply, made in zip(replies, calls, strict=True)
    }
    columns = zip(*(_numbered(messages[at])[form] for at in having), strict=True)
    return any(_counts(column, len(kinds) + named) and not _echoes(column, calls) for column in columns)


def _echoes(values: Sequence[int], calls: Sequence[Sequence[ParsedCall]]) -> bool:
    """Whether the number comes from the call, as that of a page or a record does."""
    pairs = list(zip(values, calls, strict=True))[-_LATEST:]
    return all(any(str(value) in DIGITS.findall(call.text) for call in made) for value, made in pairs)


def _counts(values: Sequence[int], calls: int) -> bool:
    steps = [later - earlier for earlier, later in pairwise(values)]
    if not (min(steps) > 0 or max(steps) < 0):
        return False
    return calls >= _MANY_CALLS or (calls > 1 and set(steps[1 - _LATEST :]) in ({1}, {-1}, {2}))
