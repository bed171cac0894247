"""What to do when the upstream rejects a request that we changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from loopbreak.journal.history import History

PREFILL, STREAM, USAGE = "prefill", "stream", "usage"
"""These name two options of a retry. The others are named by their request fields."""
_BAD_SHAPE = (400, 422, 500)
"""llama.cpp answers 500 when its chat template refuses a history."""
_PASSING = (401, 402, 408, 429)
"""Errors under 500 that have nothing to do with what a request says."""
_OVERFLOW = re.compile(
    rb"context[ _](?:length|size|window|limit)|(?:prompt|input) is too long|maximum number of tokens",
    re.IGNORECASE,
)
_BASIC_SAMPLING = ("temperature", "seed")


def blames_streaming(status: int, error: bytes, *, retry: bool) -> bool:
    """Tells whether to send it again with no stream. A retry has other changes to suspect."""
    return (status in _BAD_SHAPE and b"stream" in error.lower()) or (status in (400, 422) and not retry)


def blames_usage(status: int, error: bytes, *, retry: bool) -> bool:
    """Tells whether to send a stream again without our request for its usage."""
    return blames_streaming(status, error, retry=retry) and not overflows(status, error)


def blames_options(status: int) -> bool:
    """Tells whether to send it again without some of our sampling, prefill and other fields."""
    return status in _BAD_SHAPE


def named_options(options: Mapping[str, Sequence[str]], error: bytes) -> set[str]:
    """Returns the options that an error names, by one of their words or by its end, as in "penalty"."""
    text = error.decode(errors="replace")

    def occurs(word: str) -> bool:
        pattern = "[_ ]?".join(map(re.escape, word.split("_")))
        return bool(re.search(rf"(?<![a-z]){pattern}(?![a-z])", text, re.IGNORECASE))

    named = {name for name, words in options.items() if any(map(occurs, words))}
    if len(named) == len(options) > 2:
        return set()  # It quotes the request.
    return named or {name for name in options if name.endswith("_penalty") and occurs("penalty")}


def guesses(asking: Collection[str], sampling: Collection[str]) -> list[set[str]]:
    """Returns what to leave out in turn if an error names nothing: each kind of option, and then all."""
    kinds = [
        set(asking),
        set(sampling).difference(_BASIC_SAMPLING),
        set(sampling).intersection(_BASIC_SAMPLING),
    ]
    kinds = [kind for kind in kinds if kind]
    return [*kinds, {*asking, *sampling}] if len(kinds) > 1 else kinds


def overflows(status: int, error: bytes) -> bool:
    """Tells whether the request does not fit the model's context."""
    return is_about_the_request(status) and bool(_OVERFLOW.search(error))


def shorter_limit(limit: int, added_bytes: int) -> int:
    """A token limit that leaves room for what a retry adds. No token is shorter than a byte."""
    return max(limit - added_bytes, limit // 4, 1)


def blames_lost_edit(status: int, mode: str) -> bool:
    """Without the journal's edits, signed thinking can be invalid. The dialect may know a way past."""
    return status in (400, 404) and mode != "off"


def blamed_edits(status: int, history: History, *, again: bool) -> list[int]:
    """Returns the messages whose edits to leave out of one more try: first the newest, and then all."""
    edited = history.edited() if status in (*_BAD_SHAPE, 413) else []
    return edited if again or not edited or may_be_chance(status, history, edited[-1]) else edited[-1:]


def may_be_chance(status: int, history: History, index: int) -> bool:
    """A 500 is most often a passing fault, so one alone counts only against an edit of the latest step."""
    return status == 500 and index < history.reply_before(len(history.messages))


def is_about_the_request(status: int) -> bool:
    """Otherwise it is a rate limit or an outage, after which the client knows best whether to try again."""
    return 400 <= status <= 500 and status not in _PASSING
