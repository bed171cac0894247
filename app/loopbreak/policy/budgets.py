"""When a budget earns a note or a halt, and the words for it."""

from __future__ import annotations

from loopbreak.budget.accounts import BUDGET, Budgets, Share
from loopbreak.journal.identity import digest
from loopbreak_detectors import Detection

NOTE_AT = 0.8
_OWNERS = {"budget": "this conversation", "daily_budget": "today, this tenant", "run_budget": "this run"}


def running_low(budgets: Budgets) -> Share | None:
    return max(
        (share for share in budgets.shares() if share.part >= NOTE_AT), key=lambda s: s.part, default=None
    )


def can_spare_a_call(budgets: Budgets) -> bool:
    """Tells whether a question leaves enough for the agent's own call, on which the last is better spent."""
    last_call = any(each.measure == "requests" and each.limit - each.used < 2 for each in budgets.shares())
    return not (last_call or running_low(budgets))


def detection(share: Share, budgets: Budgets, *, spent: bool) -> Detection:
    """Its incident is new once a limit of that budget is changed, or the account begins again."""
    estimated = share.measure in ("tokens", "cost") and share.account.total("estimated") >= 1
    used, limit = (_amount(share.measure, each) for each in (share.used, share.limit))
    unit = "" if share.measure == "cost" else f" {share.measure}"
    summary = f"{_OWNERS[share.section]} has used {'about ' * estimated}{used} of {limit}{unit}"
    setting = f"{share.section}.{share.measure}"
    limits = (str(each.limit) for each in budgets.shares() if each.section == share.section)
    return Detection(
        BUDGET,
        "halt" if spent else "advise",
        summary,
        "MSG_BUDGET_SPENT" if spent else "MSG_BUDGET_LOW",
        {"summary": summary, "setting": setting},
        {"setting": setting, "used": round(share.used, 6), "limit": share.limit, "estimated": estimated},
        incident=digest(share.section, share.account.key, *limits),
    )


def _amount(measure: str, value: float) -> str:
    if measure == "cost":
        return f"${value:,.2f}" if value >= 1 else f"${value:.6f}".rstrip("0").ljust(5, "0")
    return f"{value:,.1f}".removesuffix(".0")
