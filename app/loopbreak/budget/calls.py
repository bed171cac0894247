"""The record of what one upstream call used, and the sum of many. All figures of spend follow from it."""

from __future__ import annotations

from collections import Counter
from typing import Literal

import msgspec
from msgspec.structs import replace

from loopbreak.budget.prices import cached_tokens, priced_kinds
from loopbreak.dialects.base import Usage

Use = Literal["loops", "retries", "judge", "advisor", "other"]
"""A use names what a call's tokens went on."""


class UpstreamCall(msgspec.Struct):
    """An upstream call is recorded with what it used, once the upstream has taken it."""

    upstream: str
    model: str
    use: Use
    usage: Usage
    estimated: int = 0
    """This many of its tokens are estimates."""
    looped: int = 0
    """This many of its output tokens went on a loop, although `use` names something else."""
    is_call: bool = True
    """This is False for work that the provider did inside another call."""

    def billed(self) -> list[UpstreamCall]:
        """Returns a record for each part of the call that has its own counts, under the model that did it."""
        usage = self.usage
        if not (usage.model or usage.beside):
            return [self]
        own = replace(self, model=usage.model) if usage.model else self
        beside = (replace(each, tier=each.tier or usage.tier) for each in usage.beside)
        return [
            own,
            *(
                UpstreamCall(self.upstream, each.model or own.model, self.use, each, is_call=False)
                for each in beside
            ),
        ]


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
    kinds: dict[str, int] = {}
    """These are the sums of `Usage.kinds`."""

    @classmethod
    def of(cls, call: UpstreamCall) -> CallTotals:
        usage = call.usage
        counts = usage.all_input, usage.output, *cached_tokens(usage)
        return cls(int(call.is_call), *counts, call.looped, call.estimated, priced_kinds(usage))

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def by_use(self, use: Use) -> list[tuple[Use, CallTotals]]:
        """Splits the totals of calls that have this use into what went on that and what went on loops."""
        if not self.looped:
            return [(use, self)]
        rest = replace(self, output=self.output - self.looped, looped=0)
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
            dict(Counter(self.kinds) + Counter(other.kinds)) if other.kinds else self.kinds,
        )
