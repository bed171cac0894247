"""How many records a request explains, since a program often wants one for each thing that it sends."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.text import DIGITS

_ITEM_END = re.compile(r"[,;、，；。！？]|[.!?] ")
_WORD = re.compile(r"\w")
LONG_LIST = 16


class RequestSize(NamedTuple):
    items: int
    """This counts the lines of each message, or the items of its longest line if there are more of those."""
    longest: int
    """This counts them in the longest prompt, or in the last message if that has more."""
    lines: int
    """The latest prompt has this many lines, if they are enough to be a long list."""
    alike: int
    """This many of its lines begin alike, or are objects."""
    has_equal_lines: bool
    has_media: bool
    """An image or a file may hold any number of records."""

    @property
    def listed(self) -> int:
        """Counts the lines that are alike, if they are enough to be a long list."""
        return _if_long(self.alike)


def measure(conversation: Sequence[Message]) -> RequestSize:
    prompts = [each for each in conversation if each.role == "user"]
    prompt = prompts[-1].text if prompts else ""
    lines = [line.strip() for line in prompt.split("\n") if line.strip()]
    openings = Counter(DIGITS.sub("0", line[:8])[:2] for line in lines)
    return RequestSize(
        items=sum(map(_items_in, conversation)),
        longest=max(map(_items_in, [*prompts, *conversation[-1:]]), default=0),
        lines=_if_long(len(lines)),
        alike=max([prompt.count("},"), *openings.values()]),
        has_equal_lines=any(count > 1 and _WORD.search(line) for line, count in Counter(lines).items()),
        has_media=any(message.media for message in conversation),
    )


def _if_long(count: int) -> int:
    return count if count >= LONG_LIST else 0


def _items_in(message: Message) -> int:
    if __name__ not in message.memo:
        texts = message.text, *(call.arguments.replace("\\n", "\n") for call in message.calls)
        message.memo[__name__] = sum(map(_items, filter(None, texts)))
    count: int = message.memo[__name__]
    return count


def _items(text: str) -> int:
    lines = text.split("\n")
    longest = max(lines, key=len)
    # A result that is JSON has its lines inside a string.
    inside = longest.count("\\n"), longest.count("},") or len(_ITEM_END.findall(longest))
    return max(len(lines), *(count + 1 for count in inside))
