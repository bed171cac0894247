"""A stall is the story of one loop: the events from its first detection to what came of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from loopbreak.dialects.base import Json

StallOutcome = Literal["recovered", "halted", "open", "watched", "false_alarm"]
"""A stall is `open` while no later step has shown how it went, and `watched` if nothing was done about it."""


def stalls_in(events: Iterable[Json]) -> list[Json]:
    """Returns the stalls that these events tell of, oldest first."""
    stories: list[list[Json]] = []
    acted_on: dict[str, list[list[Json]]] = {}
    for event in sorted((each for each in events if each["kind"] == "loop"), key=lambda e: e["timestamp"]):
        earlier = [] if event["action"] == "observe" else acted_on.setdefault(event["conversation"], [])
        if story := _continued(event, earlier[-20:]):
            story.append(event)
        else:
            stories.append([event])
            earlier.append(stories[-1])
    return [_summary(story) for story in stories]


def _continued(event: Json, earlier: Sequence[list[Json]]) -> list[Json] | None:
    """Returns the story that an event carries on. A session's sub-agents may have several under way."""
    # An event that an earlier release stored does not say whether it opens a stall.
    if not earlier or event.get("opensStall", earlier[-1][-1]["outcome"] != "looped_again"):
        return None
    return max(
        reversed(earlier),
        key=lambda story: (story[-1]["request"] == event["request"], story[-1]["rule"] == event["rule"]),
    )


def _summary(story: Sequence[Json]) -> Json:
    first, last = story[0], story[-1]
    return {
        "id": first["id"],
        "conversation": first["conversation"],
        "timestamp": first["timestamp"],
        "model": first["model"]["id"],
        "rule": last["rule"],
        "reason": last["evidence"]["summary"],
        "outcome": _outcome(story),
        "events": [event["id"] for event in story],
    }


def _outcome(story: Sequence[Json]) -> StallOutcome:
    last = story[-1]
    if any(event["falseAlarm"] for event in story):
        return "false_alarm"
    if last["action"] == "observe":
        return "watched"
    outcome: StallOutcome = last["outcome"] if last["outcome"] in ("recovered", "halted") else "open"
    return outcome
