"""Rules that count calls in a row, whatever they returned, against a threshold that adapts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from loopbreak_detectors.detection import Detection, Level
from loopbreak_detectors.history.base import Proposal, indexes, is_named, last_tool, name
from loopbreak_detectors.options import option
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.turns import ToolStep

_TOLERANT = ("fetch_url", "read_file", "list_dir", "web_search", "github_api", "analyze_image")


@dataclass(frozen=True, slots=True)
class CallRunOptions:
    limit: int = 0
    tolerant_tools: tuple[str, ...] = option(_TOLERANT, "Tools that are often called many times in a row.")
    bonus: int = option(2, "How much higher the limit is for those.")
    halve_after: int = option(3, "Recent failures at which the limit is halved, down to 2. 0 never halves.")
    window: int = option(30, "The latest calls among which those failures are counted.", ge=1)


@dataclass(frozen=True, slots=True)
class CallRun:
    """A note when the run reaches its limit. If the rule may intervene, a call that extends it is blocked."""

    id: str
    message: str
    summary: str
    belongs: Callable[[ToolStep, ToolStep], bool]
    """Whether a step is part of the run that ends in the second."""
    extends: Callable[[ParsedCall, ToolStep], bool]
    halves_itself: bool = True
    """Whether failures inside the run lower its limit."""

    def review(self, transcript: ParsedTranscript) -> Detection | None:
        return self._find(transcript, "advise")

    def check(self, transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
        steps = transcript.turns[-1].steps
        if not steps or transcript.config.action(self.id, last_tool(transcript)) != "block":
            return None
        goes_on = bool(proposal.calls) and self.extends(proposal.calls[0], steps[-1])
        return self._find(transcript, "block") if goes_on else None

    def _find(self, transcript: ParsedTranscript, level: Level) -> Detection | None:
        tool = last_tool(transcript)
        options: CallRunOptions = transcript.config.options(self.id, tool)
        if not options.limit or not transcript.turns[-1].steps:
            return None
        steps = transcript.steps()
        latest, first = steps[-1][1], len(steps)
        while first and self.belongs(steps[first - 1][1], latest):
            first -= 1
        count = len(steps) - first
        recent = steps[max(0, len(steps) - options.window) : len(steps) if self.halves_itself else first]
        limit = options.limit + options.bonus * is_named(tool, options.tolerant_tools)
        if 0 < options.halve_after <= sum(step.failed for _, step in recent):
            limit = min(limit, max(2, limit // 2))
        if count < limit:
            return None
        return Detection(
            self.id,
            level,
            self.summary.format(tool=name(tool), count=count),
            self.message,
            {
                "count": count,
                "tool": name(tool),
                "call": latest.call.label,
                "result": latest.result.excerpt,
            },
            {"toolName": tool, "count": count, "limit": limit},
            unit=latest.call.label,
            indexes=indexes(transcript, (position for position, _ in steps[first:])),
            tool=tool,
        )


PLACEHOLDERS = ("count", "tool", "call", "result")
