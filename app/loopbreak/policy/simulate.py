"""A recorded history, judged turn by turn as the proxy would have judged it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from loopbreak.journal.records import Ruling
from loopbreak.policy.decision import Decision
from loopbreak.policy.history import holds_reply, on_reply, on_request
from loopbreak.policy.judge import JudgeHistory, JudgeQuestion
from loopbreak_detectors import Config, Mark, Message, Transcript


@dataclass(frozen=True, slots=True)
class InstantJudge:
    """Stands for a judge that answers at once."""

    ask: Callable[[JudgeQuestion], Ruling]
    turns: int


def simulate(
    messages: Sequence[Message], config: Config, judge: InstantJudge | None = None
) -> Iterator[tuple[int, Decision]]:
    """Yields each decision with its message: the one that gets the note, or the reply that is judged."""
    marks: list[Mark] = []
    rulings: dict[tuple[int, str], Ruling] = {}
    for index, reply in enumerate(messages):
        if reply.role != "assistant" or not index:
            continue
        transcript = Transcript(messages[:index], config, marks=tuple(marks))
        before = on_request(transcript)
        after = on_reply(transcript, reply, held=bool(reply.calls) or holds_reply(transcript, before))
        if judge:
            judged = JudgeHistory(transcript, rulings, judge.turns)
            before += filter(None, [judged.note()])
            if question := judged.of_turns():
                rulings[index - 1, "turns"] = judge.ask(question)
            stop = next((each for each in after if each.action in ("block", "halt")), None)
            if stop and judged.lifts(stop, reply):
                after.remove(stop)
            elif question := judged.of_call(stop, reply):
                ruling = rulings[index - 1, "call"] = judge.ask(question)
                after = [each for each in after if each is not stop]
                after += [Decision(found, "block")] if (found := question.upheld(ruling)) else []
        for at, decisions in ((index - 1, before), (index, after)):
            for decision in decisions:
                found = decision.detection
                marks.append(Mark(at, found.rule, decision.action, 0.0, found.incident, found.state))
                yield at, decision
