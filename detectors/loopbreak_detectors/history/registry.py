"""Every history rule, one line each. Where several see one incident, the earliest speaks."""

from loopbreak_detectors.history.rules import (
    caps,
    error_loop,
    failing_calls,
    file_scan_loop,
    identical_calls,
    loop_stop,
    no_action,
    no_progress,
    rederived_reasoning,
    redundant_reread,
    same_tool,
    search_spiral,
    stagnation,
    text_repeat,
    thinking_stall,
    tool_loop,
)
from loopbreak_detectors.rule import Rule

RULES: tuple[Rule, ...] = (
    caps.RULE,
    rederived_reasoning.RULE,
    error_loop.RULE,
    tool_loop.RULE,
    loop_stop.RULE,
    file_scan_loop.RULE,
    redundant_reread.RULE,
    search_spiral.RULE,
    no_progress.RULE,
    no_action.RULE,
    identical_calls.RULE,
    failing_calls.RULE,
    same_tool.RULE,
    stagnation.RULE,
    thinking_stall.RULE,
    text_repeat.RULE,
)
