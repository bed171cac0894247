"""What happened during a run, and the exit status that follows from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from loopbreak.events.stats import Key, stats_of

NOTHING_INSPECTED = 121
HALTED = 122
BUDGET_SPENT = 123


@dataclass(frozen=True, slots=True)
class Summary:
    """A summary says what happened during a run. Its fields are those of the JSON form."""

    status: int
    agent_status: int
    halted: bool
    requests: int
    uninspected: int
    detections: int
    by_rule: dict[str, int]
    by_action: dict[str, int]
    recoveries: int
    retries: int
    tokens_saved: int
    tokens_spent: dict[str, int]
    tokens_estimated: int
    budget_spent: bool

    def text(self) -> str:
        rules, actions = (
            ", ".join(f"{name} {count}" for name, count in counts.items())
            for counts in (self.by_rule, self.by_action)
        )
        lines = [f"{_count(self.requests, 'request')} inspected, {_count(self.detections, 'loop')} detected"]
        if not (self.requests or any(self.tokens_spent.values())):
            lines = [
                "no request was inspected, so nothing was guarded. The agent must take its base URL from "
                "a variable such as OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or be Codex or opencode."
            ]
        if self.detections:
            lines.append(f"rules: {rules}; actions: {actions}")
            lines.append(f"{self.recoveries} recovered, with {_count(self.retries, 'extra upstream call')}")
        if self.uninspected:
            lines.append(f"{_count(self.uninspected, 'request')} passed without inspection")
        if self.budget_spent:
            spent = f"{'about ' * bool(self.tokens_estimated)}{sum(self.tokens_spent.values()):,} tokens"
            lines.append(f"a budget was spent, with {spent} used, so the task is probably not done")
        elif self.halted:
            lines.append("the agent was halted, so its task is probably not done")
        return "\n".join(f"loopbreak: {line}" for line in lines)


def summarise(counts: Mapping[Key, int], returncode: int, ended: str) -> Summary:
    """Sums up a run from this process's `counts`. `returncode` is negative if a signal ended the agent.

    `ended` is the state of the last halted conversation, unless the agent went on from there.
    """
    stats = stats_of(counts)
    status = own = returncode if returncode >= 0 else 128 - returncode
    spent, halted = ended == "budget_spent", ended in ("halted", "stopped")
    if (spent or halted) and returncode >= 0:
        status = BUDGET_SPENT if spent else HALTED
    elif not (own or stats["requests"] or stats["uninspected"].get("off")):
        status = NOTHING_INSPECTED
    return Summary(
        status=status,
        agent_status=own,
        halted=halted,
        requests=stats["requests"],
        uninspected=sum(stats["uninspected"].values()),
        detections=stats["detections"]["total"],
        by_rule=stats["detections"]["by_rule"],
        by_action=stats["detections"]["by_action"],
        recoveries=stats["recoveries"],
        retries=stats["retries"],
        tokens_saved=stats["tokens_saved"],
        tokens_spent=stats["tokens_spent"],
        tokens_estimated=stats["tokens_estimated"],
        budget_spent=spent,
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
