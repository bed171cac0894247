"""How well "this was not a loop" lets one repetition through, and no other.

    python -m benchmarks.false_alarms CORPUS...

Each case that a rule would stop is taken for a false alarm at its first stop. It is then judged again with
that allowance, and so are the ten stopped cases after it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.history_accuracy import read_lines
from loopbreak.dialects.chat.message import read
from loopbreak_detectors import Config, StreamWatcher, Transcript, check
from loopbreak_detectors.repetition import Repetition

CONFIG, OTHERS = Config(), 10


def stops(case: dict[str, Any], allowed: Repetition | None = None) -> Iterator[Repetition]:
    if "messages" in case:
        messages = [*map(read, case["messages"])]
        for at in (at for at, each in enumerate(messages) if at and each.role == "assistant"):
            before, reply = messages[:at], messages[at]
            for found in check(Transcript(before, CONFIG), reply):
                blocks = found.level in ("block", "halt") and CONFIG.action(found.rule, found.tool) == "block"
                if blocks and not (allowed and allowed.covers_steps(found, before, reply)):
                    yield Repetition.of_steps(found, before, reply)
        return
    watcher = StreamWatcher(
        CONFIG, prompt=case.get("prompt") or "", excuse=allowed.covers_passage if allowed else None
    )
    for found in (*watcher.feed(case["channel"], case["text"]), *watcher.finish()):
        if found.span and CONFIG.action(found.rule) == "block":
            yield Repetition.of_passage(found, case["text"][found.span.start : found.span.end])


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        stopped = [(case, first) for case in read_lines(path) if (first := next(stops(case), None))]
        again = [case["id"] for case, own in stopped if any(stops(case, own))]
        pairs = [
            (own, other) for at, (_, own) in enumerate(stopped) for other, _ in stopped[at + 1 :][:OTHERS]
        ]
        guarded = sum(any(stops(other, own)) for own, other in pairs)
        print(f"{path.name}: {len(stopped) - len(again)} of {len(stopped)} pass to their end;", end=" ")
        print(f"{guarded} of {len(pairs)} other loops are still stopped")
        print("  stopped again:", *again[:12], "..." * (len(again) > 12))


if __name__ == "__main__":
    main()
