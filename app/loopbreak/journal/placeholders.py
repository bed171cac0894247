"""Keeps API keys out of the journal, without changing a word that a model reads again.

A key is stored as a placeholder with its length and a digest. The request that the edit is replayed on has
the key too, as a credential or in its messages, and so can fill it in again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from os.path import commonprefix

from loopbreak.dialects.base import Request
from loopbreak.journal.identity import digest, looks_random
from loopbreak.store.redact import KEY_SHAPE
from loopbreak_detectors import Message

PLACEHOLDER = re.compile(r"\[redacted\]<([0-9]{1,6}):([0-9a-f]{20})>")
_START = 16
"""From this many characters on, the start of a key counts as the key, since a cut can fall inside one."""


class Placeholders:
    """Works on JSON text, so that it misses no field: not signed thinking, and not a call's arguments."""

    def __init__(self, tenant: str, credentials: Sequence[str], request: Request) -> None:
        """`credentials` come longest first."""
        self._tenant, self._request = tenant, request
        self._credentials = [json.dumps(each, ensure_ascii=False)[1:-1] for each in credentials]

    def hide(self, text: str, replies: Sequence[Message] = (), *, chain: bool = False) -> str:
        """`replies` will come back in later requests.

        What has a key's shape and is in no message was made up by the model. It is nobody's key, and stays.
        A chain's messages never come back, so there only what is really random is hidden, and is lost.
        """
        for credential in self._credentials:
            text = self._hide_credential(text, credential)
        returning = [key for reply in replies for key in _keys_in(reply)]

        def hidden(match: re.Match[str]) -> str:
            key = match[0]
            if chain or self._request.previous:
                # After a dash it is a stretch of some encrypted field, which must stay whole.
                is_key = looks_random(key) and text[match.start() - 1] not in "-_"
            else:
                is_key = any(each.startswith(key) for each in (*returning, *self._quoted))
            return self._placeholder(key) if is_key else key

        return KEY_SHAPE.sub(hidden, text)

    def fill(self, text: str) -> str:
        """A placeholder whose key the request lacks stays as it is."""

        def filled(match: re.Match[str]) -> str:
            starts = (key[: int(match[1])] for key in self._known())
            return next((start for start in starts if self._placeholder(start) == match[0]), match[0])

        return PLACEHOLDER.sub(filled, text)

    def _hide_credential(self, text: str, credential: str) -> str:
        start = credential[:_START]
        first, *others = text.split(start)
        parts = [first]
        for other in others:
            rest = commonprefix([credential[_START:], other])  # noqa: RUF071
            parts += [self._placeholder(start + rest), other[len(rest) :]]
        return "".join(parts)

    def _placeholder(self, key: str) -> str:
        return f"[redacted]<{len(key)}:{digest(self._tenant, key)}>"

    def _known(self) -> Iterator[str]:
        yield from self._credentials
        yield from self._quoted

    @cached_property
    def _quoted(self) -> set[str]:
        return {key for message in self._request.messages for key in _keys_in(message)}


def _keys_in(message: Message) -> list[str]:
    found: list[str] | None = message.memo.get(_keys_in)
    if found is None:
        texts = (message.text, message.reasoning, *(call.arguments for call in message.calls))
        found = message.memo[_keys_in] = [key for text in texts for key in KEY_SHAPE.findall(text)]
    return found
