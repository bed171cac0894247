"""What holding suspect text does: how much of a loop the client sees, and how long healthy text waits.

    python benchmarks/hold.py CORPUS.jsonl.gz [--delta 4 32] [--cost]

The corpus's answers are played to a watcher in this process, and released by the proxy's rule. A loop that no
rule cuts counts in full. All figures are in characters.
"""

from __future__ import annotations

import argparse
import gzip
import json
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopbreak.policy.fit import cut_point
from loopbreak_detectors import Config, Detection, StreamWatcher

Json = dict[str, Any]


@dataclass(frozen=True)
class Played:
    seen: int
    """How much of the text the client gets."""
    wait: int
    """The most that was queued at once."""
    cut: bool


def play(text: str, delta: int, prompt: str = "", config: Config | None = None, hold: bool = True) -> Played:
    """An event waits while its text ends past `suspect`. A cut drops what waits."""
    watcher = StreamWatcher(config, prompt=prompt, suspects=hold)
    sent = wait = 0
    for start in range(0, len(text), delta):
        end = min(start + delta, len(text))
        if found := watcher.feed("content", text[start:end]):
            return Played(delivered(text[:end], sent, found[0]), wait, True)
        suspect = watcher.suspect
        sent = end if suspect is None or suspect >= end else max(sent, suspect - suspect % delta)
        wait = max(wait, end - sent)
    found = watcher.finish()
    return Played(delivered(text, sent, found[0]) if found else len(text), wait, bool(found))


def delivered(text: str, sent: int, loop: Detection) -> int:
    """At a cut the client gets the rest of the good text, or else of the line or sentence that it is in."""
    good = cut_point(text, loop.span.keep) if loop.span else 0
    return good if good >= sent else cut_point(text, sent)


def answers(path: str | Path) -> list[Json]:
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [case for case in map(json.loads, lines) if case["channel"] == "content"]


def prompt_of(case: Json) -> str:
    asked = [message.get("content") for message in case.get("context") or () if message["role"] == "user"]
    return asked[-1] if asked and isinstance(asked[-1], str) else case.get("prompt") or ""


def figures(cases: list[Json], delta: int, label: str, hold: bool = True) -> dict[str, list[int]]:
    """By kind and for "all": the text seen past the onset of each loop, or each healthy longest wait."""
    groups: dict[str, list[int]] = defaultdict(list)
    for case in cases:
        if case["label"] != label or (label == "loop" and case.get("onset") is None):
            continue
        played = play(case["text"], delta, prompt_of(case), hold=hold)
        figure = max(0, played.seen - case["onset"]) if label == "loop" else played.wait
        groups["all"].append(figure)
        groups[case.get("kind") or "other"].append(figure)
        if played.cut and label == "loop":
            groups["all that are cut"].append(figure)
    return groups


def percentile(values: list[int], share: int) -> int:
    return sorted(values)[min(len(values) * share // 100, len(values) - 1)]


def table(title: str, groups: dict[str, list[int]]) -> None:
    print(f"\n| {title} | Answers | Median | 75th | 90th | 99th |\n|---|---|---|---|---|---|")
    for name, values in sorted(groups.items(), key=lambda group: (group[0][:3] != "all", group[0])):
        cells = " | ".join(f"{percentile(values, share):,}" for share in (50, 75, 90, 99))
        print(f"| {name} | {len(values)} | {cells} |", flush=True)


def cost(cases: list[Json]) -> None:
    """CPU for each 4-character delta of the healthy answers: the best of three, taken in turns."""
    totals, count = [0.0, 0.0], 0
    for case in cases:
        if case["label"] == "healthy":
            deltas = [case["text"][at : at + 4] for at in range(0, len(case["text"]), 4)]
            runs = [[_time(deltas, prompt_of(case), hold) for hold in (False, True)] for _ in range(3)]
            totals = [total + min(times) for total, *times in zip(totals, *runs, strict=True)]
            count += len(deltas)
    without, held = (total / max(count, 1) * 1e6 for total in totals)
    print(f"\n{without:.2f} µs a delta without suspects, and {held - without:.2f} more with them.")


def _time(deltas: list[str], prompt: str, hold: bool) -> float:
    began = time.process_time()
    watcher = StreamWatcher(prompt=prompt, suspects=hold)
    for delta in deltas:
        watcher.feed("content", delta)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--delta", type=int, nargs="*", default=[4, 32], help="characters in each event")
    parser.add_argument("--cost", action="store_true", help="also measure the CPU that it adds")
    options = parser.parse_args()
    cases = answers(options.corpus)
    for delta in options.delta:
        unheld = figures(cases, delta, "loop", hold=False)["all"]
        seen = figures(cases, delta, "loop") | ({"all, with no holding": unheld} if unheld else {})
        table(f"Seen past the onset, deltas of {delta}", seen)
        table(f"Longest healthy wait, deltas of {delta}", figures(cases, delta, "healthy"))
    if options.cost:
        cost(cases)


if __name__ == "__main__":
    main()
