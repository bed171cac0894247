"""Every format of log that `analyze` knows: those that it reads, and those that it refuses by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from loopbreak.cli.offline.logs import atif, claude_code, codex, dsh, gemini_cli, opencode, pi, swe_agent
from loopbreak.cli.offline.logs.base import Log
from loopbreak.cli.offline.logs.messages import MessageList
from loopbreak.dialects.base import Json
from loopbreak.dialects.wire import as_object, objects, string


@dataclass(frozen=True, slots=True, eq=False)
class LogFormat:
    name: str
    fits: Callable[[Json], bool]
    """Tells whether one JSON object is of this format."""
    reader: Callable[[], Log] | None = None
    """A format with no reader is refused."""
    printed: bool = False
    """It comes from standard output, so banners and warnings may stand among its lines."""


def _has(*alternatives: str) -> Callable[[Json], bool]:
    """Returns a test for an object that has all the keys of one alternative."""
    shapes = [set(keys.split()) for keys in alternatives]
    return lambda entry: any(entry.keys() >= shape for shape in shapes)


def _or_its_items(fits: Callable[[Json], bool], key: str) -> Callable[[Json], bool]:
    """Returns a test that also looks at the first item of a list in the object."""
    return lambda entry: fits(entry) or any(map(fits, objects(entry.get(key))[:1]))


def _is_cursor(entry: Json) -> bool:
    is_message = entry.keys() >= {"role", "message"} and "content" in as_object(entry["message"])
    return is_message or entry.keys() >= {"tool_call", "subtype", "call_id"}


def _is_copilot(entry: Json) -> bool:
    kinds = ("session.start", "user.message", "assistant.message", "tool.execution_")
    return string(entry.get("type")).startswith(kinds) and "data" in entry


_OPENHANDS = _has(
    *("source action args", "source observation extras", "source kind llm_message"),
    *("source kind tool_call_id", "source kind system_prompt"),
)
_SPANS = _has(
    *("resourceSpans", "resourceLogs", "resource instrumentationLibrarySpans", "resource scopeSpans"),
    *("traceID spans", "traceId spanId attributes", "context attributes start_time"),
)
_LANGFUSE = _has("trace observations", "htmlPath observations", "traceId startTime type")

MESSAGES = LogFormat("a list of messages", _has("role"), MessageList)
FORMATS = (
    LogFormat("a Claude Code session", claude_code.is_entry, claude_code.ClaudeCode),
    LogFormat("a dsh session", dsh.is_entry, dsh.Dsh),
    LogFormat("a pi session", pi.is_entry, pi.Pi, printed=True),
    LogFormat("a Codex rollout", codex.is_rollout_entry, codex.Rollout),
    LogFormat("the output of `codex exec --json`", codex.is_exec_event, codex.ExecEvents, printed=True),
    LogFormat("a Gemini CLI session", gemini_cli.is_entry, gemini_cli.GeminiCli),
    LogFormat("an opencode export", opencode.is_entry, opencode.Opencode, printed=True),
    LogFormat("an ATIF trajectory", atif.is_entry, atif.Atif),
    LogFormat("a mini-swe-agent trajectory", swe_agent.is_mini_trajectory, swe_agent.MiniSweAgent),
    LogFormat("a SWE-agent trajectory", swe_agent.is_trajectory, swe_agent.SweAgent),
    LogFormat("a Cursor transcript", _is_cursor),
    LogFormat("a Copilot CLI session", _is_copilot),
    LogFormat("an OpenHands log", _or_its_items(_OPENHANDS, "history")),
    LogFormat("an Inspect log", _has("version eval status", "version eval plan", "epoch target messages")),
    LogFormat("an OpenTelemetry trace", _or_its_items(_or_its_items(_SPANS, "batches"), "data")),
    LogFormat("a Langfuse trace", _or_its_items(_LANGFUSE, "data")),
    LogFormat(
        "a LangSmith run", _or_its_items(_has("run_type inputs", "run_type id", "dotted_order"), "runs")
    ),
    LogFormat("a ShareGPT data set", _or_its_items(_has("from value"), "conversations")),
    MESSAGES,
)
"""The first that fits is taken."""


def format_of(entry: Json) -> LogFormat | None:
    return next((each for each in FORMATS if each.fits(entry)), None)
