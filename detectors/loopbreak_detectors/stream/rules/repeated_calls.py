"""repeated_calls: one reply makes the same call, or batch of calls, over and over."""

from __future__ import annotations

import json
from collections import deque
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.options import Copies, option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.base import UNIT_LENGTH
from loopbreak_detectors.stream.prompt_context import PromptContext

_MAX_BATCH = 64


@dataclass(frozen=True, slots=True)
class RepeatedCallsOptions:
    copies: Copies = option(4, "Copies of the call or batch in a row. 0 turns the rule off.", safe=5, eager=3)
    min_calls: int = option(10, "Calls in all the copies together.", safe=16, eager=6)
    context: bool = option(True, "Allow as many copies as the prompt asks for.")


class CallCycle:
    def __init__(self, context: PromptContext) -> None:
        self._context = context
        self._keys: deque[int] = deque(maxlen=_MAX_BATCH)
        self._runs = [0] * _MAX_BATCH
        """For each batch size, less one: how many calls in a row equalled the call that far before."""

    def add(self, name: str, arguments: str) -> None:
        key = hash((name, _canonical(arguments)))
        for index, earlier in enumerate(self._keys):
            self._runs[index] = self._runs[index] + 1 if earlier == key else 0
        self._keys.appendleft(key)

    def judge(self, name: str, arguments: str, options: RepeatedCallsOptions) -> Detection | None:
        """For the call that was added last."""
        for size, run in enumerate(self._runs, 1):
            count = run // size + 1
            if count < options.copies or run + size < options.min_calls:
                continue
            if options.context and count <= self._context.asked.times:
                return None
            what = f"the same {name} call" if size == 1 else f"the same batch of {size} calls"
            counts = {"count": count, "calls": size}
            return Detection(
                rule=RULE.id,
                level="block",
                summary=f"one reply made {what} {count:,} times",
                message="MSG_REPEATED_CALLS",
                values={"tool": name, **counts},
                details={"stream": "tool_arguments", "kind": "calls", "toolName": name, **counts},
                unit=f"{name} {arguments[:UNIT_LENGTH]}"[:UNIT_LENGTH],
                tool=name,
            )
        return None


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments.strip()


RULE = Rule(
    id="repeated_calls",
    kind="stream",
    action="block",
    doc="""One reply makes the same tool call, or the same batch of calls, over and over.

Fires when the reply's calls end in `copies` equal batches of up to 64 calls, and those hold at least
`min_calls` calls. The order of keys and the spacing of the arguments are ignored.

Parallel calls with different arguments pass, as do a few equal ones, such as key presses, and as many as the
prompt asks for.""",
    options=RepeatedCallsOptions,
    detector=CallCycle,
    messages={"MSG_REPEATED_CALLS": ("tool", "count", "calls")},
)
