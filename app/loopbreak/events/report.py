"""What a period cost, which loops it had, and which conversations did not get through it."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, get_args

from loopbreak.budget.calls import CallTotals
from loopbreak.budget.prices import Prices
from loopbreak.dialects.base import Json
from loopbreak.events.excerpt import task_in
from loopbreak.events.hub import Hub
from loopbreak.events.payload import timestamp
from loopbreak.events.record import Outcome
from loopbreak.events.stalls import StallOutcome, stalls_in
from loopbreak.events.tally import Pricer, Tally, add_row, row_key, size_class

_CONTEXTS_AT_ONCE = 50


async def report(hub: Hub, prices: Prices, since: float, *, halted: bool = True, stalls: int = 0) -> Json:
    """Returns the report on the period from `since` on, with that many latest stalls. Raises StoreError."""
    counted_from, tally = await hub.periods.since(since)
    events, complete = await hub.archive.since(since)
    stories = await asyncio.to_thread(stalls_in, events)
    figures = await asyncio.to_thread(_figures, Pricer(prices), tally, events, stories)
    period = {"since": timestamp(since), "until": timestamp(time.time())}
    found = period | {"spend_since": timestamp(counted_from), "events_complete": complete} | figures
    if stalls:
        latest = stories[::-1][:stalls]
        names = await hub.conversations.names({each["conversation"] for each in latest})
        found["latest_stalls"] = [each | {"name": names[each["conversation"]]} for each in latest]
    return found | {"halted": await _halted(hub, events)} if halted else found


def estimated_tally(calls: Iterable[tuple[str, str, int, int]]) -> Tally:
    """Returns a tally of tokens that no upstream reported, from each upstream, model, input and output."""
    tally: Tally = {}
    for upstream, model, input, output in calls:
        totals = CallTotals(input=input, output=output, estimated=input + output)
        add_row(tally, row_key("", upstream, model, "other", size_class(0)), totals)
    return tally


def _figures(pricer: Pricer, tally: Tally, events: Sequence[Json], stalls: Sequence[Json]) -> Json:
    loops = [event for event in events if event["kind"] == "loop" and not event["falseAlarm"]]

    def by(name: Callable[[Json], Any], among: Sequence[Json] = loops) -> dict[str, int]:
        return dict(Counter(filter(None, map(name, among))).most_common())

    def cost(tokens: Callable[[Json], tuple[int, int]]) -> float | None:
        calls = ((each["model"]["provider"], each["model"]["id"], *tokens(each)) for each in loops)
        dollars: float | None = pricer.figures(estimated_tally(calls))["cost"]
        return dollars

    acted = [event for event in loops if event["action"] != "observe"]
    return pricer.figures(tally) | {
        "by_model": pricer.figures_by("model", tally),
        "by_tenant": pricer.figures_by("tenant", tally),
        "tokens_saved": sum(event["tokensSaved"] for event in loops),
        "cost_saved": cost(lambda event: (0, event["tokensSaved"])),
        "cost_after_cut": cost(lambda event: itemgetter("input", "output")(event["tokensAfterCut"])),
        "tokens_after_cut": {
            kind: sum(event["tokensAfterCut"][kind] for event in loops) for kind in ("input", "output")
        },
        "loops": {
            "total": len(loops),
            "by_rule": by(lambda event: event["rule"]),
            "by_model": by(lambda event: event["model"]["id"] or "unknown"),
            "by_tenant": by(lambda event: event["tenant"]),
            "by_action": by(lambda event: event["action"]),
            "by_would": by(lambda event: event["would"]),
            "outcomes": dict.fromkeys(get_args(Outcome), 0) | by(lambda event: event["outcome"], acted),
            # A stored event may lack the field, and is then counted where its stall ended.
            "stalls": sum(event.get("opensStall", event["outcome"] != "looped_again") for event in acted),
            "stall_outcomes": dict.fromkeys(get_args(StallOutcome), 0) | by(itemgetter("outcome"), stalls),
            "false_alarms": sum(event["falseAlarm"] for event in events),
        },
    }


async def _halted(hub: Hub, events: Sequence[Json]) -> list[Json]:
    """Lists each halted conversation once, with its last halt, the latest first."""
    halts = [event for event in events if event["outcome"] == "halted" or event["would"] == "halt"]
    latest = {event["conversation"]: event for event in halts}
    counts = Counter(event["conversation"] for event in halts)
    summaries = await hub.conversations.find(latest) if latest else {}
    names = await hub.conversations.names(summaries)
    tasks = {id: names[id] or each.title for id, each in summaries.items() if each.title}
    untitled = [event for id, event in latest.items() if id not in tasks]
    for start in range(0, len(untitled), _CONTEXTS_AT_ONCE):
        some = untitled[start : start + _CONTEXTS_AT_ONCE]
        for event, context in zip(some, await hub.archive.contexts(some), strict=True):
            tasks[event["conversation"]] = task_in(context)
    return [
        {
            "conversation": id,
            "task": tasks[id],
            "session": "" if event["sessionId"] == id else event["sessionId"],
            "tenant": event["tenant"],
            "model": event["model"]["id"],
            "timestamp": event["timestamp"],
            "rule": event["rule"],
            "reason": event["evidence"]["summary"],
            "event": event["id"],
            "halts": counts[id],
            "only_watched": bool(event["would"]),
            "false_alarm": event["falseAlarm"],
            "went_on": id in summaries and summaries[id].state == "ok",
        }
        for id, event in sorted(latest.items(), key=lambda each: each[1]["timestamp"], reverse=True)
    ]
