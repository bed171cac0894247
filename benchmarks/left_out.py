"""How the history rules do on a source of runs that their limits were not fitted on.

    python -m benchmarks.left_out SCORED_CORPUS [OTHER_CORPUS...] [--proxy]

Each source of the first corpus is left out in turn. The limits that stop the most loops of all other
sources, and none of their healthy runs, are then scored on it.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable
from pathlib import Path

from benchmarks.accuracy import outcomes
from loopbreak.dialects.chat.message import read
from loopbreak_detectors import Config
from rig.corpus import Json, judge_history, read_cases, summary

CHOICES = {"no_progress": (6, 5, 4), "old_ground": (11, 9, 7), "same_failure": (8, 7, 6, 5)}
"""These values of each rule's `block_after` are tried, the most patient first."""
Limits = tuple[int, ...]


def source_of(case: Json) -> str:
    return "/".join(case["source"].replace("@", "/").replace(":", "/").split("/")[:2]).split()[0]


def under_each_choice(case: Json, configs: dict[Limits, Config]) -> dict[Limits, Json]:
    messages, label = [*map(read, case["messages"])], {"label": case["label"]}
    eager = judge_history(case, messages, configs[min(configs)])
    # What the most eager limits do not stop, no others do.
    return {
        limits: label | (judge_history(case, messages, config) if eager["stopped"] else eager)
        for limits, config in configs.items()
    }


def fit(results: Iterable[dict[Limits, Json]]) -> Limits:
    """Returns the limits that stop the most loops and no healthy run. Of equals, the most patient wins."""
    rows = list(results)

    def merit(limits: Limits) -> tuple[int, int]:
        stopped = [each[limits]["label"] for each in rows if each[limits]["stopped"]]
        return -stopped.count("healthy"), stopped.count("loop")

    return max(rows[0], key=merit)


def show(name: str, limits: object, rows: list[Json]) -> None:
    counts = summary(rows)
    loops, healthy = counts["loop"], counts["healthy"]
    cells = (
        f"{loops['advised_or_stopped']} of {loops['cases']}",
        loops["stopped"],
        loops.get("delay_median", ""),
        f"{healthy['stopped']} of {healthy['cases']}",
        healthy["advised_or_stopped"],
    )
    print(f"| {name} | {limits} | {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--proxy", action="store_true", help="score on the wire, through a real proxy")
    options = parser.parse_args()
    configs = {
        limits: Config({rule: {"block_after": limit} for rule, limit in zip(CHOICES, limits, strict=True)})
        for limits in itertools.product(*CHOICES.values())
    }
    results = [
        (source_of(case), under_each_choice(case, configs))
        for path in options.corpus
        for case in read_cases(path)
    ]
    scored, every = list(read_cases(options.corpus[0])), []
    print("| Left out | Limits | Loops noted or stopped | Stopped | Median delay | Healthy stopped | Noted |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for source in sorted(set(map(source_of, scored))):
        limits = fit(each for other, each in results if other != source)
        settings = {
            f"rules.{rule}.block_after": str(limit) for rule, limit in zip(CHOICES, limits, strict=True)
        }
        rows = [
            *outcomes(
                [case for case in scored if source_of(case) == source], settings, options.proxy
            ).values()
        ]
        show(source, limits, rows)
        every += rows
    show("All", "", every)
    print("\nFitted on every source:", dict(zip(CHOICES, fit(each for _, each in results), strict=True)))


if __name__ == "__main__":
    main()
