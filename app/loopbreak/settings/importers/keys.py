"""Each key of the other tools, and where its value goes. The tables in docs/migrating.md come from here."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopbreak.settings.model import Retry
from loopbreak_detectors.spelling import spelled

TITLES = {
    "pi": "pi-loop-police",
    "tota": "tota's Loop Guard",
    "dsh": "dsh-loop-guard",
    "rabadon": "rabadon",
    "linter": "linter-loop-escalation",
}


@dataclass(frozen=True, slots=True)
class Each:
    """One value for each of a key's targets, where None leaves the preset's, and what was left behind."""

    values: tuple[Any, ...]
    rest: str = ""


def loose(word: str) -> str:
    """What `maxFires`, `max_fires` and `MAX-FIRES` have in common."""
    return re.sub(r"[\s_-]", "", word).lower()


def _number(value: Any) -> int | float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < 2**53:
        raise ValueError("expected a number, such as 3 or 0.85")
    return int(number) if number.is_integer() else number


def _flag(value: Any) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else ""
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("expected true or false")
    return word in ("true", "yes", "on", "1")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a string")
    return value


def _list(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _names(value: Any) -> list[str]:
    return [name.strip() for item in _list(value) for name in item.split(",") if name.strip()]


def _at_least_1(value: Any) -> int | float:
    return max(1, _number(value))


def _positive(value: Any) -> int | float | None:
    return _number(value) if _number(value) > 0 else None


@dataclass(frozen=True, slots=True)
class ImportedKey:
    targets: tuple[str, ...]
    """Our dotted keys. With none, the note says why the value has no place."""
    convert: Callable[[Any], Any] = _number
    note: str = ""

    def carry(self, value: Any) -> tuple[dict[str, Any], str]:
        """Our keys with their values, and what could not be carried over. Raises ValueError."""
        if not self.targets:
            return {}, self.note
        result = self.convert(value)
        each = result if isinstance(result, Each) else Each((result,) * len(self.targets))
        pairs = zip(self.targets, each.values, strict=True)
        return {target: item for target, item in pairs if item is not None}, each.rest


def _option(rules: str, name: str, convert: Callable[[Any], Any] = _number, note: str = "") -> ImportedKey:
    """A key that sets one option of some rules."""
    return ImportedKey(tuple(f"rules.{rule}.{name}" for rule in rules.split()), convert, note)


_CYCLES = "thinking_loop output_loop"
_PARAGRAPHS = "semantic_loop output_semantic_loop"
_PI_MESSAGES = (
    "THINKING_LOOP OUTPUT_LOOP SEMANTIC_LOOP OUTPUT_SEMANTIC_LOOP CONSECUTIVE_LOOP STAGNATION "
    "FILE_SCAN_LOOP SEARCH_SPIRAL TOOL_LOOP REDERIVED STUCK REREAD SUFFIX"
)
_PI = {
    "THINKING_WINDOW": _option("thinking_loop", "min_period"),
    "OUTPUT_WINDOW": _option("output_loop", "min_period"),
    "MAX_WINDOW": _option(_CYCLES, "max_period"),
    "STRIDE": _option(f"{_CYCLES} {_PARAGRAPHS}", "stride", _at_least_1),
    "PARA_MIN_LEN": _option(_PARAGRAPHS, "min_length"),
    "FINGERPRINT_LEN": _option(_PARAGRAPHS, "fingerprint_length"),
    "SEMANTIC_THRESHOLD": _option(_PARAGRAPHS, "threshold", note="1 is refused."),
    "STAGNATION_WINDOW": _option("stagnation", "window"),
    "STAGNATION_THRESHOLD": _option("stagnation", "threshold"),
    "FILE_SCAN_LIMIT": _option("file_scan_loop", "limit"),
    "SEARCH_EXPAND_LIMIT": _option("search_spiral", "limit"),
    "REREAD_WINDOW": _option("redundant_reread", "window"),
    "REREAD_RATIO": _option("redundant_reread", "ratio"),
    "REDERIVE_THRESHOLD": _option("rederived_reasoning", "threshold"),
    "TOOL_LOOP_BAN": _option("tool_loop", "ban"),
    "TOOL_LOOP_EXEMPT": _option("tool_loop", "exempt", _names),
    "CONSECUTIVE_LOOP_LIMIT": ImportedKey(("retry.consecutive_limit",)),
    "HOOK_CMD": ImportedKey(("hook_cmd",), lambda value: _text(value) or None, "Runs where the proxy runs."),
    "HOOK_TIMEOUT_MS": ImportedKey(("hook_timeout_ms",), _positive),
    "HOOK_LOG": ImportedKey(
        ("hook_log",), lambda value: _text(value) or None, "A relative path starts at the settings file."
    ),
    **{f"MSG_{name}": ImportedKey((f"messages.MSG_{name}",), _text) for name in _PI_MESSAGES.split()},
}

_TOTA = {
    "LOOP_ABSOLUTE_MAX": _option("caps", "calls"),
    "LOOP_FAILED_ABSOLUTE_MAX": _option("caps", "failures"),
    "LOOP_MAX_STEPS": _option("caps", "steps"),
    "LOOP_NO_ACTION_MAX": ImportedKey(("rules.no_action.advise_after", "rules.no_action.block_after")),
    "LOOP_IDENTICAL_THRESHOLD": _option("identical_calls", "limit"),
    "LOOP_SIMILAR_THRESHOLD": _option("failing_calls", "limit"),
    "LOOP_SAME_TOOL_THRESHOLD": _option("same_tool", "limit"),
    "LOOP_TEXT_REPEAT_THRESHOLD": _option("text_repeat", "limit"),
}


def _escalate(value: Any) -> str:
    actions = {"warn": "observe", "steer": "advise", "cancel": "block"}
    word = spelled(_text(value), actions)
    if word is None:
        raise ValueError("expected warn, steer or cancel")
    return actions[word]


_DSH = {
    "maxRepeatedText": ImportedKey(
        ("rules.chunk_loop.copies", "rules.whitespace_loop.min_span"),
        lambda value: Each((_number(value), 4 * _number(value))),
        "The span is four characters for each chunk.",
    ),
    "maxRepeatedCycleChars": _option("output_loop", "max_period"),
    "minRepeatedCycleChars": _option("output_loop", "min_span", _at_least_1),
    "maxRepeatedReasoningCycleChars": _option("thinking_loop", "max_period"),
    "minRepeatedReasoningCycleChars": _option("thinking_loop", "min_span", _at_least_1),
    "maxRepeatedTextLineChars": _option("output_phrase_loop", "min_repeated"),
    "minRepeatedTextLineCoverage": _option("output_phrase_loop", "coverage"),
    "minRepeatedTextLineConcentration": _option("output_phrase_loop", "concentration"),
    "maxRepeatedReasoningLineChars": _option("thinking_phrase_loop", "min_repeated"),
    "minRepeatedReasoningLineCoverage": _option("thinking_phrase_loop", "coverage"),
    "minRepeatedReasoningLineConcentration": _option("thinking_phrase_loop", "concentration"),
    "maxThinkingSteps": _option("thinking_stall", "limit"),
    "minReasoningChars": _option("thinking_stall", "min_reasoning", _at_least_1),
    "similarityThreshold": _option("thinking_stall", "similarity"),
    "maxFires": _option("thinking_stall", "max_fires"),
    "escalate": _option(
        "thinking_stall",
        "action",
        _escalate,
        "`warn` is `observe`, `steer` is `advise`, `cancel` is `block`.",
    ),
    "resumeAfterBreak": ImportedKey(
        ("retry.budget",), lambda value: Retry().budget if _flag(value) else 0, "On gives our default budget."
    ),
    "breakCorrection": ImportedKey(("retry.note",), _flag),
    "disabled": ImportedKey(
        ("mode",), lambda value: "off" if _flag(value) else None, "Of the plugin's entry."
    ),
    "breakCode": ImportedKey((), note="The rule's id is the label in logs and events."),
    "cancelCause": ImportedKey((), note="The rule's id is the cause."),
}


def _disabled(value: Any) -> Each:
    names = _names(value)
    others = [name for name in names if loose(name) != "loopstop"]
    rest = f"loopbreak has no rule like {', '.join(others)}" if others else ""
    return Each(("off" if len(others) < len(names) else None,), rest)


_RABADON = {
    "disabled": _option("loop-stop", "action", _disabled, "`off` if the list has `loop-stop`."),
    "codePaths": _option("loop-stop", "code_paths", _list),
}


def _unless_0(value: Any) -> int | float | None:
    return _number(value) or None


def _hard_threshold(value: Any) -> Each | None:
    count = _number(value)
    return Each((count, count, count + 1)) if count else None


_LINTER = {
    "OMA_SOFT_THRESHOLD": _option("error_loop", "nudge", _unless_0),
    "OMA_HARD_THRESHOLD": ImportedKey(
        tuple(f"rules.error_loop.{name}" for name in ("redirect", "block_edits", "switch")),
        _hard_threshold,
        "`switch` is one higher.",
    ),
    "OMA_NUCLEAR_THRESHOLD": _option("error_loop", "consult", _unless_0),
    "OMA_STALE_MINUTES": _option("error_loop", "stale_minutes", _unless_0),
    "OMA_COOLDOWN_MINUTES": _option("error_loop", "cooldown_minutes", _unless_0),
    "OMA_COOLDOWN_NUCLEAR_MINUTES": _option("error_loop", "consult_cooldown_minutes", _unless_0),
    "OMA_PINGPONG_THRESHOLD": _option("error_loop", "ping_pong", _unless_0),
    "OMA_PINGPONG_WINDOW": _option("error_loop", "ping_pong_window", _unless_0),
    "OMA_HOOK_DEBUG": ImportedKey(("log_level",), lambda value: "debug" if _flag(value) else None),
}

KEYS = {"pi": _PI, "tota": _TOTA, "dsh": _DSH, "rabadon": _RABADON, "linter": _LINTER}
"""By the name of each tool's preset."""
