"""A recorded history, judged turn by turn as the proxy would have judged it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loopbreak.policy.history import Verdict, holds_reply, on_reply, on_request
from loopbreak_detectors import Config, Mark, Message, Transcript


def simulate(messages: Sequence[Message], config: Config) -> Iterator[tuple[int, Verdict]]:
    """Each verdict with its message: the one that gets the note, or the reply that is judged."""
    marks: list[Mark] = []
    for index, reply in enumerate(messages):
        if reply.role != "assistant" or not index:
            continue
        transcript = Transcript(messages[:index], config, marks=tuple(marks))
        before = on_request(transcript)
        after = on_reply(transcript, reply, held=bool(reply.calls) or holds_reply(transcript, before))
        for at, verdicts in ((index - 1, before), (index, after)):
            for verdict in verdicts:
                found = verdict.detection
                marks.append(Mark(at, found.rule, verdict.action, 0.0, found.incident, found.state))
                yield at, verdict
