"""Which cases go to the judge, and what follows from its verdicts."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopbreak.journal.identity import digest
from loopbreak.journal.records import Ruling
from loopbreak.policy.decision import JUDGE, Decision
from loopbreak.policy.digest import Digest
from loopbreak.policy.notes import ADVICE
from loopbreak.policy.questions import for_judge
from loopbreak_detectors import Detection, Message, Span, Transcript
from loopbreak_detectors.detection import Channel, Level
from loopbreak_detectors.history import doubt
from loopbreak_detectors.stream.doubt import WINDOW, Circling

_AFTER_A_NOTE = 4
"""Turns that the model gets to heed the judge's note."""
_FRESH = 2
"""Turns for which a verdict holds whatever they brought."""
_FIXED_LIMITS = "caps"


@dataclass(frozen=True, slots=True, eq=False)
class JudgeQuestion:
    """Holds one question to the judge, and what to do if the answer is `stuck`."""

    kind: str
    """It is about the history's `turns`, a `call` that would be stopped, or the channel being written."""
    prompt: str
    subject: str
    """This is equal for one request's questions that need only one answer."""
    detection: Detection
    """We act on this if the model is stuck."""
    tools: Sequence[str] = ()

    def ruling(self, verdict: str = "", advice: str = "") -> Ruling:
        """Returns the answer, with what later turns must know of the question."""
        span = self.detection.span
        return Ruling(verdict, advice, list(self.tools), span.end if span else 0)

    def upheld(self, ruling: Ruling) -> Detection | None:
        """Only `progressing` lifts a rule's stop, and only `stuck` makes one of the judge's own."""
        found = self.detection
        if ruling.verdict == "stuck":
            return _advised(found, ruling)
        return None if ruling.verdict == "progressing" or found.rule == JUDGE else found


def doubts_about(channel: Channel, earlier: Sequence[Ruling]) -> Circling:
    """`earlier` are the standing rulings on reasoning, oldest first.

    Some models reason at length in every turn, and would otherwise cost a question each time.
    """
    stands = channel == "reasoning" and earlier and earlier[-1].verdict != "stuck"
    return Circling(reasoning=channel == "reasoning", cleared=earlier[-1].length if stands else 0)


class _Ruled(NamedTuple):
    at: int
    kind: str
    ruling: Ruling


class JudgeHistory:
    """Knows what the judge has said of a conversation since its latest instruction, and what to ask next."""

    def __init__(
        self,
        transcript: Transcript,
        rulings: Mapping[tuple[int, str], Ruling],
        turns: int,
        secrets: Sequence[str] = (),
    ) -> None:
        """A verdict stands for this many `turns`."""
        self._transcript, self._secrets = transcript, secrets
        standing = (_Ruled(*place, each) for place, each in rulings.items() if self._age(place[0]) < turns)
        self._rulings = sorted(
            (each for each in standing if each.at >= transcript.start and each.kind != "reasoning"),
            key=lambda each: (each.at, each.kind == "call"),
        )
        notes = [each.index for each in transcript.marks if (each.rule, each.action) == (JUDGE, "advise")]
        cleared = max((each.at for each in self._rulings if each.ruling.verdict == "progressing"), default=-1)
        self._noted = max((at for at in notes if at > cleared and self._age(at) < turns), default=-1)

    @property
    def is_warned(self) -> bool:
        """The model was found stuck again after its note, so its next step is blocked if it still is."""
        latest = next((each for each in reversed(self._rulings) if each.ruling.verdict), None)
        return bool(latest and latest.ruling.verdict == "stuck" and 0 <= self._noted <= latest.at)

    def note(self) -> Decision | None:
        """Returns the note for a verdict that has come in since an earlier request."""
        if not self._rulings or self._noted >= 0:
            return None
        at, kind, ruling = self._rulings[-1]
        if (kind, ruling.verdict) != ("turns", "stuck") or not (age := self._age(at)):
            return None
        current = age <= _FRESH or doubt.has_little_new(self._transcript)
        return Decision(_advised(self._stuck("advise"), ruling), "advise") if current else None

    def of_turns(self) -> JudgeQuestion | None:
        if self._noted >= 0:
            due = self._age(self._noted) >= _AFTER_A_NOTE and all(
                each.at < self._noted for each in self._rulings
            )
        else:  # Where the journal is never found again, this still halves the questions.
            due = not self._rulings and len(self._transcript.turns) % 2 == 0
        if not (due and doubt.has_little_new(self._transcript)):
            return None
        return JudgeQuestion("turns", self._question("turns", None), "", self._stuck("advise"))

    def lifts(self, stop: Decision, reply: Message) -> bool:
        earlier = self._about(self._tools(stop, reply))
        return bool(earlier and earlier.ruling.verdict == "progressing")

    def of_call(self, stop: Decision | None, reply: Message) -> JudgeQuestion | None:
        """Returns the question about a reply that a rule would `stop`, or that follows a warning."""
        calls = self._transcript.proposed(reply)
        if stop:
            tools, found = self._tools(stop, reply), stop.detection
            if not tools or ((earlier := self._about(tools)) and self._age(earlier.at)):
                return None
        elif calls and self.is_warned:
            tools, found = [], self._stuck("block")
        else:
            return None
        subject = digest(found.rule, *(call.key for call in calls))
        return JudgeQuestion("call", self._question("call", reply), subject, found, tools)

    def of_text(self, reply: Message, channel: Channel, length: int) -> JudgeQuestion:
        """Returns the question about a text that is doubtful at this length."""
        name, text = ("reasoning", reply.reasoning) if channel == "reasoning" else ("answer", reply.text)
        written = (
            Message("assistant", reasoning=text) if channel == "reasoning" else Message("assistant", text)
        )
        start = max(length - WINDOW, text.find("\n", length - WINDOW, length) + 1)
        summary = f"the judge found that the {name} goes in circles"
        found = Detection(JUDGE, "block", summary, "MSG_JUDGE", span=Span(channel, start, start, length))
        return JudgeQuestion(channel, self._question("text", written), digest(channel, text[:length]), found)

    def _tools(self, stop: Decision, reply: Message) -> list[str]:
        """Returns the tools of a stopped reply that might be intended. Reading a file again cannot be."""
        calls = self._transcript.proposed(reply)
        fixed = stop.action != "block" or stop.detection.rule == _FIXED_LIMITS
        return (
            [] if fixed or all(call.only_looks for call in calls) else sorted({c.name[:100] for c in calls})
        )

    def _about(self, tools: Sequence[str]) -> _Ruled | None:
        return next((e for e in reversed(self._rulings) if tools and set(tools) <= set(e.ruling.tools)), None)

    def _age(self, index: int) -> int:
        """Counts the turns since the request that ended with this message."""
        return len(self._transcript.indexes) - bisect_right(self._transcript.indexes, index)

    def _stuck(self, level: Level) -> Detection:
        indexes = tuple(self._transcript.indexes[-doubt.WINDOW :])
        return Detection(
            JUDGE, level, "the judge found that the agent is stuck", "MSG_JUDGE", indexes=indexes
        )

    def _question(self, kind: str, reply: Message | None) -> str:
        return for_judge(
            Digest(self._transcript.messages, self._transcript.start, self._secrets), kind, reply
        )


def _advised(found: Detection, ruling: Ruling) -> Detection:
    values, details = {**found.values, ADVICE: ruling.advice}, {**found.details, "verdict": ruling.verdict}
    return replace(found, values=values, details=details)
