"""Reads a labelled corpus, and judges its cases in this process as the proxy would on the wire."""

from __future__ import annotations

import gzip
import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loopbreak.dialects.chat.message import read
from loopbreak.policy.simulate import simulate
from loopbreak_detectors import Config, Message, StreamWatcher

Json = dict[str, Any]
DELTA = 32
"""Characters in each event of a stream."""


def read_cases(path: Path) -> Iterator[Json]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def judge(case: Json, config: Config | None = None) -> Json:
    """The case's outcome, in the form of the rows of `benchmarks.score`."""
    if "text" in case:
        outcome = _judge_stream(case, config or Config())
    else:
        outcome = judge_history(case, [*map(read, case["messages"])], config or Config())
    return {"id": case["id"], "label": case["label"]} | outcome


def _judge_stream(case: Json, config: Config) -> Json:
    """A cut in the last delta stops nothing."""
    text, channel = case["text"], case["channel"]
    context = case.get("context") or [{"role": "user", "content": case["prompt"] or ""}]
    watcher = StreamWatcher(config, conversation=[read(message) for message in context])
    for start in range(0, len(text), 1024):
        if found := watcher.feed(channel, text[start : start + 1024]):
            break
    else:
        found = watcher.finish()
    if not found or not found[0].span:
        return {"stopped": False}
    at = -(-found[0].span.end // DELTA) * DELTA
    if channel == "tool_arguments":
        return {"stopped": True}
    if at >= len(text):
        return {"stopped": False, "advised_at": len(text)}
    return {"stopped": True} | ({"delay": at - case["onset"]} if case.get("onset") else {})


def judge_history(case: Json, messages: Sequence[Message], config: Config) -> Json:
    """The first advice and the first stop, as message indexes."""
    row: Json = {"stopped": False}
    for index, verdict in simulate(messages, config):
        if verdict.action == "advise":
            row.setdefault("advised_at", index)
        elif verdict.action in ("block", "halt"):
            row |= {"stopped": True, "at": index, "rule": verdict.detection.rule} | turns_late(case, index)
            break
    return row


def turns_late(case: Json, index: int) -> Json:
    """The `delay` of a stop at this message, in model turns past the onset, if the history has one."""
    if case.get("onset") is None:
        return {}
    replies = [at for at, message in enumerate(case["messages"]) if message["role"] == "assistant"]
    return {"delay": sum(at <= index for at in replies) - sum(at <= case["onset"] for at in replies)}


def summary(rows: list[Json]) -> dict[str, Json]:
    """The counts for each label. Every case counts under the label that the corpus gave it."""
    result = {}
    for label in dict.fromkeys(row["label"] for row in rows):
        group = [row for row in rows if row["label"] == label]
        result[label] = {
            "cases": len(group),
            "stopped": sum(row["stopped"] for row in group),
            "advised_or_stopped": sum(row["stopped"] or "advised_at" in row for row in group),
        }
        delays = [row["delay"] for row in group if "delay" in row]
        if label == "loop" and delays:
            result[label] |= {"delay_median": statistics.median(delays), "delay_p90": percentile(delays, 90)}
    return result


def percentile(values: Sequence[float], share: int) -> float:
    return sorted(values)[min(len(values) * share // 100, len(values) - 1)]
