"""One request's detections and costs: reported as events, kept for the journal, and told to the client."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence

from loopbreak.dialects.base import Closing, Reply, Usage
from loopbreak.events.hub import Hub
from loopbreak.events.record import Incident, Outcome, RequestInfo
from loopbreak.exchange.entries import Record
from loopbreak_detectors import Detection, Message

_BYTES_A_TOKEN = 4


class Ledger:
    def __init__(self, call: RequestInfo, hub: Hub, clock: Callable[[], float]) -> None:
        self._call, self._hub, self._clock = call, hub, clock
        self.open: list[Incident] = []
        """Interventions whose outcome is not yet known."""
        self.latest: Record | None = None
        """The last intervention."""
        self._costs: list[tuple[int, int, bool]] = []
        self._guessed_input = 0

    def record(self, detection: Detection, action: str, would: str = "") -> Record:
        event = "" if action == "remember" else uuid.uuid4().hex[:16]
        return Record(
            detection.rule, action, self._clock(), detection.incident, dict(detection.state), event, would
        )

    def report(
        self,
        detection: Detection,
        record: Record,
        note: str = "",
        reply: Message | None = None,
        consecutive: int = 0,
        escalated: bool = False,
    ) -> None:
        if not record.event:
            return
        incident = Incident(
            record.event, record.time, self._call, detection, record.action, record.would, note, reply
        )
        incident.consecutive, incident.escalated = consecutive, escalated
        self._hub.detected(incident)
        if record.action == "observe":
            self._hub.resolved(incident)
        else:
            self.open.append(incident)
            self.latest = record

    def amend(self, action: str) -> None:
        """The last intervention turned out to be another."""
        assert self.latest
        self.latest.action = self.open[-1].action = action

    def escalate(self, record: Record, would: str) -> None:
        self._hub.escalated(record.event, would)

    def resolve(self, outcome: Outcome | Callable[[Incident], Outcome]) -> None:
        incidents, self.open = self.open, []
        for incident in incidents:
            incident.outcome = outcome(incident) if callable(outcome) else outcome
            self._hub.resolved(incident)

    def charge(self, usage: Usage | None, replies: Sequence[Reply], body: bytes) -> None:
        """Count an attempt. Where a cut hid the usage, it is estimated from the length of the text."""
        usage = usage or Usage()
        if not usage.input:
            # An image's bytes say nothing of its tokens.
            media = any(message.media for message in self._call.messages)
            size = sum(map(_size, self._call.messages)) if media else len(body)
            self._guessed_input = _tokens(size)
        guess = _tokens(sum(_size(reply.message) for reply in replies))
        self._costs.append((usage.input, usage.output or guess, not (usage.input and usage.output)))

    def closing(self) -> Closing:
        """Agents read input tokens as their context size, so `usage` has only the last attempt's."""
        assert self.latest
        known = max((cost[0] for cost in self._costs), default=0) or self._guessed_input
        inputs = [cost[0] or known for cost in self._costs] or [0]
        output = sum(cost[1] for cost in self._costs)
        usage = {"input_tokens": sum(inputs), "output_tokens": output}
        info = {
            "rule": self.latest.rule,
            "action": self.latest.action,
            "event_id": self.latest.event,
            "attempts": len(self._costs),
            "usage": usage | {"estimated": any(cost[2] for cost in self._costs)},
        }
        return Closing(info, Usage(inputs[-1], output))


def _size(message: Message) -> int:
    texts = (message.text, message.reasoning, *(call.arguments for call in message.calls))
    return sum(len(text.encode(errors="replace")) for text in texts)


def _tokens(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)
