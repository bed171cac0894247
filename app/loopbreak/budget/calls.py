"""The record of what one upstream call used, and the sum of many. All figures of spend follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import msgspec

from loopbreak.budget.prices import cached_tokens
from loopbreak.dialects.base import Usage

Use = Literal["loops", "retries", "judge", "advisor", "other"]
"""A use names what a call's tokens went on."""


@dataclass(slots=True)
class UpstreamCall:
    """An upstream call is recorded with what it used, once the upstream has taken it."""

    upstream: str
    model: str
    use: Use
    usage: Usage
    estimated: int = 0
    """This many of its tokens are estimates."""
    looped: int = 0
    """This many of its output tokens went on a loop, although `use` names something else."""


class CallTotals(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """These totals add up the usage of calls. They are stored by position, so the fields keep their order."""

    calls: int = 0
    input: int = 0
    """Cached tokens are a part of the input."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    looped: int = 0
    estimated: int = 0

    @classmethod
    def of(cls, call: UpstreamCall) -> CallTotals:
        usage = call.usage
        return cls(1, usage.all_input, usage.output, *cached_tokens(usage), call.looped, call.estimated)

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def by_use(self, use: Use) -> list[tuple[Use, CallTotals]]:
        """Splits the totals of calls that have this use into what went on that and what went on loops."""
        if not self.looped:
            return [(use, self)]
        rest = msgspec.structs.replace(self, output=self.output - self.looped, looped=0)
        return [(use, rest), ("loops", CallTotals(output=self.looped))]

    def __add__(self, other: CallTotals) -> CallTotals:
        return CallTotals(
            self.calls + other.calls,
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.looped + other.looped,
            self.estimated + other.estimated,
        )
