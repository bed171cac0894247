"""unfinished_reasoning: long reasoning uses up the token limit, and leaves no answer."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.message import Message
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.base import TapeFinding


@dataclass(frozen=True, slots=True)
class UnfinishedReasoningOptions:
    allowance: int = option(
        2048, "Tokens for the extra call, and never more than half the request's limit.", ge=1
    )
    min_reasoning: int = option(1000, "Characters of reasoning that there must be.", ge=1)
    min_limit: int = option(256, "A request with a lower token limit is left alone.")


def judge(options: UnfinishedReasoningOptions, reply: Message, token_limit: int | None) -> Detection | None:
    """For a reply that the upstream stopped at the token limit."""
    length = len(reply.reasoning)
    if reply.calls or reply.text.strip() or length < options.min_reasoning:
        return None
    if token_limit and 0 < token_limit < options.min_limit:
        return None
    did = f"reached the token limit after {length:,} characters, with no answer"
    finding = TapeFinding("token_limit", did, "", length, length, {"length": length})
    return finding.detection(RULE.id, "reasoning", length)


RULE = Rule(
    id="unfinished_reasoning",
    kind="stream",
    action="block",
    doc="""Long reasoning reaches the token limit, with no answer and no call.

The client would get nothing, so one extra call of at most `allowance` tokens gives the model its reasoning
back and asks for the answer. It counts toward `retry.budget`. If it fails, the reply ends as it did.

A request with a tiny limit, such as a health check, is left alone. So is reasoning that the model hides.""",
    options=UnfinishedReasoningOptions,
    detector=judge,
    messages={"MSG_UNFINISHED_REASONING": ("length",)},
)
