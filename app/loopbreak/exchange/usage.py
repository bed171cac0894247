"""What a request's attempts cost, as the client is told after an intervention."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects.base import Closing, Json, Reply, Usage
from loopbreak.journal.records import Record
from loopbreak_detectors import Message

_BYTES_A_TOKEN = 4


class Costs:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._attempts: list[Usage] = []
        self._guessed_input = 0
        self._estimated = False

    def charge(self, usage: Usage | None, replies: Sequence[Reply], body: bytes) -> None:
        """Count an attempt. Where a cut hid the usage, it is estimated from the length of the text."""
        usage = usage or Usage()
        if not usage.input:
            # An image's bytes say nothing of its tokens.
            media = any(message.media for message in self._messages)
            self._guessed_input = _tokens(sum(map(_size, self._messages)) if media else len(body))
        guess = _tokens(sum(_size(reply.message) for reply in replies))
        self._attempts.append(Usage(usage.input, usage.output or guess))
        self._estimated = self._estimated or not (usage.input and usage.output)

    def closing(self, latest: Record, changed: Json) -> Closing:
        """Agents read input tokens as their context size, so `usage` has only the last attempt's."""
        known = max((each.input for each in self._attempts), default=0) or self._guessed_input
        inputs = [each.input or known for each in self._attempts] or [0]
        output = sum(each.output for each in self._attempts)
        info = {
            "rule": latest.rule,
            "action": latest.action,
            "event_id": latest.event,
            "attempts": len(self._attempts),
            "usage": {"input_tokens": sum(inputs), "output_tokens": output, "estimated": self._estimated},
        }
        return Closing(info | changed, Usage(inputs[-1], output))


def _size(message: Message) -> int:
    texts = (message.text, message.reasoning, *(call.arguments for call in message.calls))
    return sum(len(text.encode(errors="replace")) for text in texts)


def _tokens(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)
