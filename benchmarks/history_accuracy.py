"""Score the history rules on a corpus without a proxy, or group the rows of benchmarks/score.py.

    python benchmarks/history_accuracy.py histories.jsonl.gz [--preset NAME] [--rows ROWS.jsonl] [--misses]

The `unread` runs of the field corpus were not read while the rules were tuned. Stream rules do not run here.
"""

from __future__ import annotations

import argparse
import gzip
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopbreak.dialects.chat.message import read
from loopbreak.policy.simulate import simulate
from loopbreak.settings.load import load_settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import Config, Transcript

Json = dict[str, Any]


def read_lines(path: Path, every: int = 1) -> Iterator[Json]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        yield from (json.loads(line) for number, line in enumerate(lines) if number % every == 0)


def judge(case: Json, config: Config) -> Json:
    """The first advice and the first stop, in the form of score.py's rows."""
    messages = [read(message) for message in case["messages"]]
    row: Json = {"id": case["id"], "stopped": False}
    for index, verdict in simulate(messages, config):
        if verdict.action == "advise":
            row.setdefault("advised_at", index)
        elif verdict.action in ("block", "halt"):
            row |= {"stopped": True, "at": index, "rule": verdict.detection.rule}
            if case.get("onset") is not None:
                replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
                row["delay"] = sum(at <= index for at in replies) - sum(at <= case["onset"] for at in replies)
            break
    return row


def is_unread(case: Json) -> bool:
    return bool(case.get("source", "").startswith("sola-st/") and sum(case["id"].encode()) % 2)


def is_due_a_stop(case: Json) -> bool:
    """Whether a loop fails, or runs 12 turns past its onset. A shorter one that succeeds could be a poll."""
    if case["label"] != "loop":
        return False
    later = [read(message) for message in case["messages"][case.get("onset") or 0 :]]
    failed = [step.failed for turn in Transcript(later).turns for step in turn.steps]
    return sum(message.role == "assistant" for message in later) > 12 or 2 * sum(failed) > len(failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--preset", default="")
    parser.add_argument("--rows", type=Path, help="take each case's outcome from this file")
    parser.add_argument(
        "--misses", action="store_true", help="list loops not stopped and healthy runs touched"
    )
    options = parser.parse_args()
    config = Profiles(load_settings({"preset": options.preset}, environ={})).get().config
    given = {row["id"]: row for row in read_lines(options.rows)} if options.rows else {}
    groups: defaultdict[tuple[str, str], list[Json]] = defaultdict(list)
    for case in read_lines(options.corpus):
        row = given[case["id"]] if options.rows else judge(case, config)
        parts = ["unread"] if is_unread(case) else []
        parts += ["fail or long"] if is_due_a_stop(case) else []
        for group in ("all", *parts):
            groups[case["label"], group].append(row)
        wrong = {"loop": not row["stopped"], "healthy": row["stopped"] or "advised_at" in row}
        if options.misses and wrong.get(case["label"]):
            print(case["label"], json.dumps(row))
    print(f"{'':24}cases  stopped  advised or stopped  median delay")
    for (label, group), rows in sorted(groups.items()):
        delays = [row["delay"] for row in rows if "delay" in row]
        stopped = sum(row["stopped"] for row in rows)
        touched = sum(row["stopped"] or "advised_at" in row for row in rows)
        delay = statistics.median(delays) if delays else "-"
        print(f"{label:10}{group:14}{len(rows):5}{stopped:9}{touched:20}{delay:>14}")


if __name__ == "__main__":
    main()
