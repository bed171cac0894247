"""Plays an answer to a watcher, and releases its text by the proxy's rule. All figures are in characters."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from loopbreak.policy.fit import cut_point
from loopbreak_detectors import Config, Detection, StreamWatcher
from rig.corpus import Json, read_cases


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


def answers(path: Path) -> list[Json]:
    return [case for case in read_cases(path) if case["channel"] == "content"]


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
