"""How much repetition a prompt asks for."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

_ENDS = 4000
"""Instructions stand at the start or the end of a long prompt."""
_MATERIAL = 65_536
_LINE = 12
_MOST = 10_000
_NEARBY = 80
"""A count this close to a word such as "repeat" is a count of copies."""
_YEARS = range(1900, 2048)

_NUMBER_WORDS = {
    **dict(zip(("ten", "twenty", "thirty", "forty", "fifty"), range(10, 60, 10), strict=True)),
    **dict(zip(("sixty", "seventy", "eighty", "ninety"), range(60, 100, 10), strict=True)),
    **dict.fromkeys(("dozen", "twelve"), 12),
    "fifteen": 15,
    **dict.fromkeys(("hundred", "hundert", "cien", "cent", "сто"), 100),
    **dict.fromkeys(("thousand", "tausend", "mil", "mille", "тысячу"), 1000),
}
_DIGIT_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine")
_MULTIPLIERS = dict(zip(_DIGIT_WORDS, range(2, 10), strict=True))
_MULTIPLIERS |= dict(zip("二三四五六七八九", range(2, 10), strict=True)) | {"两": 2}
_CJK_NUMBERS = {"十": 10, "百": 100, "千": 1000, "백": 100, "천": 1000}
_SPELLED = re.compile(
    rf"\b(?:({'|'.join(_DIGIT_WORDS)}) )?({'|'.join(_NUMBER_WORDS)})\b|([二两三四五六七八九])?([十百千백천])"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NUMBER = r"(?<![\d.,])(\d{1,5})(?!\d|[.,]\d)"
_TIMES = re.compile(
    _NUMBER + r"(?:[ -]?(?:more )?(?:times|copies|repetitions|repeats|identical|veces|vezes|fois|mal|volte"
    r"|keer|razy|kez|раза?|lần)\b|x(?! ?[-+=\d])\b| ?[回次遍번회](?![目째]))"
)
_LENGTH_UNITS = r"words?|char|tokens?|слов|символ|знак|字|文字|个字|词|자|단어|[年년月万円元원]"
_ITEMS = re.compile(
    _NUMBER
    + rf"(?![ -]?(?:{_LENGTH_UNITS}))(?=[ -]?[^\W\d])"
    + r"|(?:\b(?:to|through|until|до|bis|hasta) |\d ?[-–~到至] ?|\.\.)"
    + _NUMBER
)
_MULTIPLIED = re.compile(r"(?<!\w)(?<!\d )[x×] ?" + _NUMBER)
_ORDINAL = re.compile(r"\n\d{1,4}[.:)]")
_SIZE = re.compile(_NUMBER + r" ?(?:[x×*]|by|rows? (?:of|and|by|with)) ?" + _NUMBER)
_INVITES = re.compile(
    r"\b(?:repeat|repetit|over and over|verbatim|chorus|refrain|lyric|songs?\b|chant|mantra|litany|lullaby"
    r"|wiederhol|répét|répèt|repit|canci[oó]n|повтор|припев|песн)|繰り返|歌詞|歌词|重复|重複|副歌|반복|가사|후렴"
)


@dataclass(frozen=True, slots=True)
class Asked:
    """Generous readings: they only ever delay a cut."""

    copies: int
    """The largest count of times that something is to be said or done."""
    items: int
    """The largest count of anything: rows, tests, the end of a range."""
    cells: int
    """The size of the largest grid."""
    echo: int
    """The most characters that the copies of one of its own lines fill."""
    text: str
    """The instructions, in lower case."""
    repetitive: bool
    """It speaks of repeating, or of a form with a refrain."""


def read(prompt: str) -> Asked:
    # Text to be translated, edited or labelled sets the size of the answer.
    material = prompt[-_MATERIAL:]
    lines = Counter(line for line in material.split("\n") if len(line.strip()) >= _LINE)
    echo = max((count * len(line) for line, count in lines.items() if count > 2), default=0)
    numbered = len(_ORDINAL.findall(material))
    if len(prompt) > 2 * _ENDS:
        prompt = f"{prompt[:_ENDS]}\n{prompt[-_ENDS:]}"
    text = _SPELLED.sub(_in_digits, _THOUSANDS.sub("", prompt.lower()))
    invitations = [match.start() for match in _INVITES.finditer(text)]
    sizes = [(int(rows), int(columns)) for rows, columns in _SIZE.findall(text)]
    items = _items(text) + [side for size in sizes for side in size] + [numbered]
    copies = [int(count) for count in _TIMES.findall(text) + _MULTIPLIED.findall(text)]
    for at in invitations[:8]:
        copies += _items(text[max(0, at - _NEARBY) : at + _NEARBY])
    cells = max((rows * columns for rows, columns in sizes), default=0)
    return Asked(_largest(copies), _largest(copies + items), cells, echo, text, bool(invitations))


def _items(text: str) -> list[int]:
    numbers = (int(before or after) for before, after in _ITEMS.findall(text))
    return [number for number in numbers if number not in _YEARS or number == 2000]


def _largest(numbers: list[int]) -> int:
    return max((number for number in numbers if number <= _MOST), default=0)


def _in_digits(match: re.Match[str]) -> str:
    value = _NUMBER_WORDS[match[2]] if match[2] else _CJK_NUMBERS[match[4]]
    return str(value * _MULTIPLIERS.get(match[1] or match[3], 1))
