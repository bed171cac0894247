"""What makes a message the same one on a later request, however the client has reshaped it.

These digests are in the journal's keys, so they are part of the stored format.
"""

from __future__ import annotations

import hashlib
import json
import re

from loopbreak_detectors import Message

_MIXED_ID = re.compile(r"(?=[A-Za-z0-9]{9})(?:[A-Za-z]+[0-9]|[0-9]+[A-Za-z])")
_THINK_TAG = re.compile(r"</?(?:think|thinking|thought)>")
_RUN = re.compile(r"[A-Za-z0-9]{9,}")
_THREE_KIND_CHANGES = re.compile(r"(?>.*?(?:[a-z](?=[A-Z])|[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z]))){3}")
_WORDS = re.compile(r"[a-z0-9]*[g-z][a-z0-9]*")
_LETTERS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_SAYABLE = re.compile(r"(?!.*[^aeiouy]{4}).{3,}", re.IGNORECASE)
_CLOCKS = re.compile(r":(?<=\d:)\d\d(?::\d\d(?:\.\d+)?)?(?!\d)"), re.compile(r"-(?<=\d{4}-)\d\d-\d\d(?!\d)")
"""These find a time and a date after their first number. A pattern that starts with a sign is far faster."""
_MOST_BRACKETS = 200_000
"""Arguments with more are taken as they are, since parsing them takes thirty times their size."""
Identity = tuple[str, bool]
"""A message's digest, and whether its call ids mix letters and digits, in which case it omits arguments."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:20]


def identity(message: Message) -> Identity:
    found: Identity | None = message.memo.get(identity)
    if found is None:
        found = message.memo[identity] = _identify(message)
    return found


def with_identity(message: Message, known: Identity) -> Message:
    """Let a shortened copy stand for the message that it was made from."""
    message.memo[identity] = known
    return message


def full_identity(message: Message) -> str:
    """Also covers what `identity` leaves out and two people's messages may differ in."""
    found: str | None = message.memo.get(full_identity)
    if found is None:
        found = identity(message)[0]
        if message.calls and not random_ids(message):
            found = digest(
                found, squeezed(message.text), *(_canonical(call.arguments) for call in message.calls)
            )
        elif message.role in ("user", "system") and message.name:
            found = digest(found, message.name)
        message.memo[full_identity] = found
    return found


def opening_identity(message: Message) -> str:
    """Names a message of a conversation's opening. A system prompt's clock changes with every turn."""
    found: str | None = message.memo.get(opening_identity)
    if found is None:
        text = message.text
        for clock in _CLOCKS if message.role == "system" else ():
            *before, rest = clock.split(text)
            text = "".join([*(part.rstrip("0123456789") for part in before), rest])
        found = identity(message)[0] if text == message.text else digest(text)
        message.memo[opening_identity] = found
    return found


def random_ids(message: Message) -> tuple[str, ...]:
    """The ids of a message's calls, if no other conversation can have one of them."""
    found: tuple[str, ...] | None = message.memo.get(random_ids)
    if found is None:
        found = message.memo[random_ids] = _random_ids(message)
    return found


def _random_ids(message: Message) -> tuple[str, ...]:
    ids = []
    for call in message.calls:
        ids.append(id := call_id(call.id))
        # Some servers make an id from the tool's name and a count, as in `functions.base64decode:0`.
        if not looks_random(id.replace(call.name, "_") if len(call.name) > 3 else id):
            return ()
    return tuple(ids)


def looks_random(text: str) -> bool:
    """A count, a time or words with numbers, such as `toolcall12` or `turn3call2`, do not."""
    return any(
        len(set(run)) >= 7
        and _THREE_KIND_CHANGES.match(run)
        and (len(run) >= 16 or not _WORDS.fullmatch(run))
        and not _is_spelled(run)
        for run in _RUN.findall(text.replace("-", ""))
    )


def _is_spelled(run: str) -> bool:
    """Says whether a run has only words between its numbers, as `Turn10ToolCall10` has."""
    words = _LETTERS.findall(run)
    long_enough = sum(len(word) > 3 for word in words) > 1
    return long_enough and bool(_WORDS.search(run)) and all(map(_SAYABLE.fullmatch, words))


def call_id(id: str) -> str:
    """Clients shorten or join ids that another API would refuse."""
    return id.partition("|")[0][:40]


def _identify(message: Message) -> Identity:
    ids = [call_id(call.id) for call in message.calls] if message.calls else [call_id(message.call_id)]
    mixed = all(map(_MIXED_ID.search, ids))
    parts = [message.role, *ids]
    if message.calls:
        # Clients fill in defaults and reformat arguments, so they count only where the ids are weak.
        parts += [call.name if mixed else call.name + _canonical(call.arguments) for call in message.calls]
    elif message.role == "assistant":
        parts.append(squeezed(message.text))
    else:
        parts += [message.text.strip(), *message.media]
    return digest(*parts), mixed


def squeezed(text: str) -> str:
    """Returns a model's text without the white space and think tags that clients reshape."""
    return "".join(_THINK_TAG.sub("", text).split())


def _canonical(arguments: str) -> str:
    if len(arguments) > _MOST_BRACKETS and arguments.count("{") + arguments.count("[") > _MOST_BRACKETS:
        return arguments
    try:
        return json.dumps(json.loads(arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
