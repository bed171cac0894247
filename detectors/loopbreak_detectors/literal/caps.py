"""Hard limits on the work that one instruction may cause."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Detection
from loopbreak_detectors.history.base import HistoryDetector, Proposal, indexes
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.text import digest

ID = "caps"


@dataclass(frozen=True, slots=True)
class CapsOptions:
    calls: int = option(100, "Tool calls that may run. 0 means no cap.")
    failures: int = option(25, "Failed calls after which no more may run. 0 means no cap.")
    steps: int = option(50, "Turns after which no more calls may run. 0 means no cap.")


def _check(transcript: ParsedTranscript, proposal: Proposal) -> Detection | None:
    if not proposal.calls:
        return None
    call, steps = proposal.calls[0], transcript.steps()
    options: CapsOptions = transcript.config.options(ID, call.name)
    for cap, noun, limit, needed in (
        ("calls", "tool calls", options.calls, len(steps) + len(proposal.calls)),
        ("failures", "failed calls", options.failures, sum(step.failed for _, step in steps) + 1),
        ("steps", "steps", options.steps, len(transcript.turns) + 1),
    ):
        if 0 < limit < needed:
            return Detection(
                ID,
                "halt",
                f"the cap of {limit} {noun} for one instruction was reached",
                "MSG_CAP",
                {"limit": limit, "what": noun},
                {"toolName": call.name, "cap": cap, "limit": limit},
                unit=call.label,
                indexes=indexes(transcript, range(len(transcript.turns))[-1:]),
                incident=digest(ID, cap),
                tool=call.name,
            )
    return None


RULE = Rule(
    ID,
    "history",
    "off",
    """Hard limits on calls, failed calls and steps since the last instruction.

If it may intervene, a reply whose calls would pass a cap is halted without a retry. A final answer always
gets through. It is off by default because healthy runs can take hundreds of steps.""",
    CapsOptions,
    HistoryDetector(check=_check, from_start=True),
    {"MSG_CAP": ("limit", "what")},
)
