"""Keeps credentials out of the journal, without changing a word that a model reads again.

A secret is stored as a placeholder with its length and a digest. The request that the edit is replayed on
has the secret too, as a credential or in its messages, and so can fill it in again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cache, cached_property

from loopbreak.dialects.base import Request
from loopbreak.journal.identity import digest, looks_random
from loopbreak.store.redact import KEY_SHAPE, find_known, find_secrets, replace_stretches
from loopbreak_detectors import Message

PLACEHOLDER = re.compile(r"\[redacted\]<([0-9]{1,6}):([0-9a-f]{20})>")
_MOST_SECRETS = 2000
"""The latest of a history's secrets that are looked for. Each line of a private key is one."""


class Placeholders:
    """Works on JSON text, so that it misses no field: not signed thinking, and not a call's arguments."""

    def __init__(self, tenant: str, credentials: Sequence[str], request: Request) -> None:
        self._tenant, self._request = tenant, request
        self._credentials = [json.dumps(each, ensure_ascii=False)[1:-1] for each in credentials]

    def hide(self, text: str, replies: Sequence[Message] = (), *, chain: bool = False) -> str:
        """`replies` will come back in later requests.

        What looks like a secret and is in no message was made up by the model. It is nobody's, and stays.
        A chain's messages never come back, so what is hidden there is lost.
        """
        if chain or self._request.previous:
            found = [each for each in find_secrets(text) if _is_worth_losing(text, *each)]
            found += find_known(text, self._credentials)
        else:
            returning = [secret for reply in replies for secret in _secrets_in(reply)]
            found = list(find_known(text, {*self._known, *returning[:_MOST_SECRETS]}))
        return replace_stretches(text, found, self._placeholder)

    def fill(self, text: str) -> str:
        """A placeholder whose secret the request lacks stays as it is."""

        @cache
        def starts(length: int) -> dict[str, str]:
            return {
                self._placeholder(each[:length]): each[:length] for each in self._known if len(each) >= length
            }

        return PLACEHOLDER.sub(lambda match: starts(int(match[1])).get(match[0], match[0]), text)

    def _placeholder(self, secret: str) -> str:
        return f"[redacted]<{len(secret)}:{digest(self._tenant, secret)}>"

    @cached_property
    def _known(self) -> list[str]:
        quoted = dict.fromkeys(
            each for message in reversed(self._request.messages) for each in _secrets_in(message)
        )
        return [*self._credentials, *list(quoted)[:_MOST_SECRETS]]


def _is_worth_losing(text: str, start: int, end: int) -> bool:
    """A name may have a key's shape. After a dash it is a stretch of some encrypted field."""
    found = text[start:end]
    return not KEY_SHAPE.fullmatch(found) or (looks_random(found) and text[start - 1] not in "-_")


def _secrets_in(message: Message) -> list[str]:
    found: list[str] | None = message.memo.get(_secrets_in)
    if found is None:
        texts = (message.text, message.reasoning, *(call.arguments for call in message.calls))
        found = message.memo[_secrets_in] = [text[a:b] for text in texts for a, b in find_secrets(text)]
    return found
