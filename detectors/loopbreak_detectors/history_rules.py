"""Every history rule, one line each. Where several see one incident, the earliest speaks."""

from loopbreak_detectors.history import reasons
from loopbreak_detectors.literal import (
    call_sequence,
    caps,
    error_loop,
    failing_calls,
    file_scan_loop,
    identical_calls,
    idle_replies,
    loop_stop,
    rederived_reasoning,
    redundant_reread,
    same_tool,
    search_spiral,
    stagnation,
    text_repeat,
    thinking_stall,
)
from loopbreak_detectors.rule import Rule

RULES: tuple[Rule, ...] = (
    caps.RULE,
    rederived_reasoning.RULE,
    error_loop.RULE,
    call_sequence.RULE,
    loop_stop.RULE,
    file_scan_loop.RULE,
    redundant_reread.RULE,
    search_spiral.RULE,
    reasons.RULES[reasons.NO_PROGRESS],
    idle_replies.RULE,
    reasons.RULES[reasons.SAME_FAILURE],
    reasons.RULES[reasons.OLD_GROUND],
    reasons.RULES[reasons.BUSYWORK],
    reasons.RULES[reasons.SMALL_TALK],
    identical_calls.RULE,
    failing_calls.RULE,
    same_tool.RULE,
    stagnation.RULE,
    thinking_stall.RULE,
    text_repeat.RULE,
)
