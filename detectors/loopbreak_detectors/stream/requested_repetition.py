"""How much repetition a conversation asks for.

Most numbers in a prompt are ports, ids and amounts. One counts only if its own sentence asks for that many.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from loopbreak_detectors.message import Message
from loopbreak_detectors.vocabulary import Vocabulary

_ENDS = 4000
"""Instructions stand at the start or the end of a long prompt."""
_EARLIER = 1500
"""The same for the system prompt and earlier prompts. A result that is no longer may be a ticket."""
_RECENT = 4
_LOOK_BACK = 64
_MATERIAL = 65_536
_LINE = 12
_COUNTS = range(2, 100_000)
_MOST_MENTIONED = 10_000
_MOST_CELLS = 40_000
_YEARS = frozenset(range(1900, 2048)) - {2000}
_NEAR = 120
_VERB_REACH = 5
"""Words between a verb and the count of its object, as in "make a CSV file with 300 rows"."""
STEM = 4

_SENTENCE = re.compile(r"[.!?]\s|[。！？]|\n\n")
_NUMBER = re.compile(r"(?<![\d.,#])(\d{1,3}(?:[,. ]\d{3})|\d{1,5})(?!\d|[.,]\d)")
_FROM_ONE = re.compile(r"(?<![\d.,])[01] ?(?:[-–~〜]|\.\.+|から|부터|(\w+)) ?\Z")
_BY = re.compile(r" ?(?:[x×*]|by|\w+ (?:of|and|by|with)(?= \d+ col)) ?(\d{1,5})(?!\d)")
_TIMES_SIGN = re.compile(r"(?:(?<![\w])(?<!\d )[x×] ?\0)|\0[x×](?!\w| ?[-+=\d])")
_RANGE_END = re.compile(
    r"(?<![\d.,#])(?:(\d{1,3}(?:[,. _]\d{3}){1,4}|\d{1,15})(?!\d) ?|\b(?=[mb]illion))"
    r"(k\b|million|billion|万)?"
)
_SCALES = {"k": 10**3, "万": 10**4, "million": 10**6, "billion": 10**9}
_QUOTES = tuple("'\"”’»」』`")


@dataclass(slots=True)
class Asked:
    """Generous readings: they only ever delay a cut."""

    text: str = ""
    """The instructions, in lower case."""
    repetitive: bool = False
    """They speak of repeating, or of a form with a refrain."""
    copies: int = 0
    """The most times that something is to be written."""
    times: int = 0
    """The most times that anything is done."""
    items: int = 0
    """The most rows, tests or members of a range that are to be written."""
    range_end: int = 0
    """The largest end of a range, however large. It explains a bare count, and nothing else."""
    named: dict[str, int] = field(default_factory=dict)
    """Other counts in a request, by the stem of what they count. They hold for rows that have that word."""
    mentioned: int = 0
    """The largest number that may be a count, in words that we do not know."""
    cells: int = 0
    """The size of the largest grid."""
    echo: int = 0
    """The most characters that the copies of one of the prompt's own lines fill."""


def read(conversation: Sequence[Message], vocabulary: Vocabulary) -> Asked:
    prompts = [each.text for each in conversation if each.role == "user"] or [""]
    # Text to be translated, edited or labelled sets the size of the answer.
    material = prompts[-1][-_MATERIAL:].split("\n")
    lines = Counter(line for line in material if len(line.strip()) >= _LINE)
    asked = Asked(
        text="\n\n".join(_instructions(conversation, prompts)).lower(),
        repetitive=any(vocabulary["refrains"].occur_in(_ends(each, _ENDS).lower()) for each in prompts[-2:]),
        items=sum(
            line[:1].isdecimal() and line.lstrip("0123456789")[:1] in tuple(".:)") for line in material
        ),
        echo=max((count * len(line) for line, count in lines.items() if count > 2), default=0),
    )
    for sentence in _SENTENCE.split(vocabulary.in_digits(asked.text)):
        asked.range_end = max([asked.range_end, *_range_ends(sentence, vocabulary)])
        for number in _NUMBER.finditer(sentence):
            count = int("".join(filter(str.isdecimal, number[0])))
            if count in _COUNTS and count not in _YEARS:
                before = sentence[max(0, number.start() - _NEAR) : number.start()]
                _weigh(asked, count, before, sentence[number.end() :][:_NEAR], vocabulary)
    asked.items = max(asked.items, asked.copies)
    return asked


def _instructions(conversation: Sequence[Message], prompts: list[str]) -> Iterator[str]:
    yield _ends(prompts[-1], _ENDS)
    system = [each.text for each in conversation[:_RECENT] if each.role == "system"]
    for text in dict.fromkeys([*system, *prompts[:-1][:1], *prompts[-_RECENT:-1]]):
        yield _ends(text, _EARLIER)
    results = [each.text for each in conversation[-_LOOK_BACK:] if each.role == "tool"]
    yield from (text for text in results[-_RECENT:] if len(text) <= _EARLIER)


def _ends(text: str, size: int) -> str:
    return f"{text[:size]}\n\n{text[-size:]}" if len(text) > 2 * size else text


def _range_ends(sentence: str, words: Vocabulary) -> Iterator[int]:
    """Yields numbers such as those in "count to a million" and "between 1 and 2,500"."""
    for number in _RANGE_END.finditer(sentence):
        before = sentence[max(0, number.start() - 32) : number.start()]
        leads = before.rstrip(), before.rstrip().rpartition(" ")[0]
        if any(map(words["up_to"].end, leads)) or _FROM_ONE.search(before):
            yield int("".join(filter(str.isdecimal, number[1] or "1"))) * _SCALES.get(number[2], 1)


def _weigh(asked: Asked, count: int, before: str, after: str, words: Vocabulary) -> None:
    """Adds what one number asks for, given its sentence on either side."""
    lead, rest = before[-32:].rstrip(), after.lstrip(" -")
    if words["measures"].begin(rest):
        return
    repeats = words["refrains"].occur_in(f"{before} {after}")
    requests = repeats or words["requests"].occur_in(f"{before} {after}")
    limit = words["limits"].end(lead)
    if words["times"].begin(rest) or _TIMES_SIGN.search(f"{before[-4:]}\0{after[:4]}"):
        asked.times = max(asked.times, count)
        if not limit and (requests or lead.rstrip("x× ").endswith(_QUOTES)):
            asked.copies = max(asked.copies, count)
        return
    if (size := _BY.match(after)) and (cells := count * int(size[1])) <= _MOST_CELLS and requests:
        asked.cells, asked.items = max(asked.cells, cells), max(asked.items, count, int(size[1]))
    nouns = rest.split()[:3] if rest[:1].isalpha() else []
    rows = any(map(words["rows"].begin, nouns))
    plural = any(len(noun := each.rstrip(".,:;")) > STEM and noun.endswith("s") for each in nouns[:2])
    first = _FROM_ONE.search(before[-16:])
    if (first and (not first[1] or first[1] in words["up_to"])) or (
        requests and words["up_to"].end(lead) and not (rows or plural)
    ):
        asked.items = max(asked.items, count)
    if not nouns or limit:
        return
    if count <= _MOST_MENTIONED:
        asked.mentioned = max(asked.mentioned, count)
    if not requests:
        return
    between = before[max((verb.end() for verb in words["requests"].pattern.finditer(before)), default=0) :]
    follows = between != before and len(between) <= 5
    if rows or (plural and between != before and len(between.split()) <= _VERB_REACH):
        asked.items = max(asked.items, count)
    if repeats and (rows or plural or nouns[0] == "of"):
        asked.copies = max(asked.copies, count)
    if follows or len(nouns[0]) > STEM:
        # At most a pronoun after the verb, it is the verb's object, whatever words the rows have.
        stem = "" if follows else nouns[0][:STEM]
        asked.named[stem] = max(asked.named.get(stem, 0), count)
