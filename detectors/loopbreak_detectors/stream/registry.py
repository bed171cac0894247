"""Every stream rule, one line each."""

from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.rules import (
    argument_loop,
    chunk_loop,
    counter_loop,
    drift_loop,
    near_copy_loop,
    output_loop,
    output_phrase_loop,
    output_semantic_loop,
    reasoning_budget,
    reordered_loop,
    repeated_calls,
    run_on_loop,
    semantic_loop,
    server_stop,
    thinking_loop,
    thinking_phrase_loop,
    unfinished_reasoning,
    whitespace_loop,
)

RULES: tuple[Rule, ...] = (
    whitespace_loop.RULE,
    thinking_loop.RULE,
    output_loop.RULE,
    argument_loop.RULE,
    chunk_loop.RULE,
    counter_loop.RULE,
    thinking_phrase_loop.RULE,
    output_phrase_loop.RULE,
    semantic_loop.RULE,
    output_semantic_loop.RULE,
    near_copy_loop.RULE,
    drift_loop.RULE,
    reordered_loop.RULE,
    run_on_loop.RULE,
    repeated_calls.RULE,
    reasoning_budget.RULE,
    unfinished_reasoning.RULE,
    server_stop.RULE,
)
