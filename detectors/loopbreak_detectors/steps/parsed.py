"""A conversation, read as the turns since its last instruction."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loopbreak_detectors.detection import Mark
from loopbreak_detectors.message import Message
from loopbreak_detectors.rulebook import Rulebook
from loopbreak_detectors.session_memory import SessionMemory
from loopbreak_detectors.steps import sameness
from loopbreak_detectors.steps.calls.classify import ParsedCall
from loopbreak_detectors.steps.noise import without_noise
from loopbreak_detectors.steps.programs import without_programs
from loopbreak_detectors.steps.scratchpad import unfolded
from loopbreak_detectors.steps.turns import AgentTurn, ToolStep, TurnReader
from loopbreak_detectors.steps.user_messages import Prompt, prompt_of


class ParsedTranscript:
    """A conversation with its settings, the marks of earlier detections, and the time in seconds.

    A *position* counts the turns since the last instruction or reset, and an *index* counts all messages.
    """

    def __init__(
        self,
        messages: Sequence[Message],
        config: Rulebook,
        *,
        marks: Sequence[Mark] = (),
        now: float = 0.0,
        session: SessionMemory | None = None,
    ) -> None:
        self.session, self._marks = session, marks
        native = any(message.calls for message in messages)
        self.messages = messages = without_programs(messages)
        self.config = config
        self.now = now
        self.memo: dict[str, Any] = {}
        self.reader: TurnReader = self.config.memo.get(("reader", native)) or self.config.memo.setdefault(
            ("reader", native), TurnReader(self.config.tool_classes, native, config.vocabulary)
        )
        reset = self.reset_at = max((mark.index for mark in marks if mark.action == "reset"), default=-1)
        self.lasting_marks = _after_reset(marks, reset)
        """Every mark that a reset has not cleared."""
        self.start = self._last_instruction(reset)
        """The index of the last instruction or reset."""
        self.marks = [mark for mark in self.lasting_marks if mark.index >= self.start]
        self.indexes: list[int] = []
        """The index of each turn's reply."""
        self.turns: list[AgentTurn] = []
        self.read: Sequence[Message] = messages
        """The messages as the turns were read from them, with no noise and with a scratchpad unfolded."""
        self.places = self.indexes
        """Where each turn's reply is among those."""
        self._read_turns(reset)

    def prompt(self, message: Message) -> Prompt:
        return prompt_of(message, self.config.vocabulary)

    def is_instruction(self, index: int) -> bool:
        """Whether this is a new instruction, and not a nudge, a compaction or a text agent's result."""
        message = self.messages[index]
        if message.role != "user":
            return False
        index %= len(self.messages)
        prompt = self.prompt(message)
        before = index - 1
        while before >= 0 and self.messages[before].role == "system":
            before -= 1
        if before < 0 or prompt.personal:
            return True
        if prompt.nudge:
            return False
        previous = self.messages[before]
        if previous.role == "assistant" and not previous.calls:
            return self._follows_reply(index, prompt, previous)
        # It arrived while the agent was at work.
        return not prompt.attachment and (prompt.scheduled or self._first_alike(prompt) == index)

    def _follows_reply(self, index: int, prompt: Prompt, reply: Message) -> bool:
        if not self.reader.native:
            if prompt.output or self.reader.is_certain(reply):
                return False
            if not prompt.asks and self._answered_alike(index, prompt, reply):
                return False
            if self._has_protocol() and not prompt.asks:
                if self.reader.calls(reply):
                    return False
                if not prompt.scheduled and self._first_alike(prompt) < index:
                    return False
        if prompt.scheduled:
            return True
        if self._first(prompt.key) == index:  # Its second use shows that the first was a nudge too.
            later = (each for each in self.messages[index + 1 :] if each.role == "user")
            return not (prompt.urges and any(self.prompt(each).key == prompt.key for each in later))
        # The same words again: a nudge, unless the work that they asked for last time was done.
        idle = self.reader.native and index > 1 and self.messages[index - 2].role == "user"
        return not (prompt.urges or (idle and not prompt.remark))

    def _answered_alike(self, index: int, prompt: Prompt, reply: Message) -> bool:
        """Whether the same code got the same words before, as from a program and not from a person."""
        calls, first = self.reader.calls(reply), self._first_alike(prompt)
        if not calls or not 0 < first < index or self.messages[first - 1].role != "assistant":
            return False
        return [call.key for call in self.reader.calls(self.messages[first - 1])] == [
            call.key for call in calls
        ]

    def acts_in_text(self) -> bool:
        """Whether the replies are an agent's actions, written as text."""
        if self.reader.native:
            return False
        replies = [each for each in self.messages[-8:] if each.role == "assistant"]
        answered = any(each.role == "user" and self.prompt(each).output for each in self.messages[-8:])
        return (
            any(map(self.reader.is_certain, replies)) or (bool(replies) and answered) or self._has_protocol()
        )

    def _has_protocol(self) -> bool:
        if "protocol" not in self.memo:
            opening = (each for each in self.messages[:3] if each.role in ("system", "user"))
            self.memo["protocol"] = any(self.prompt(each).protocol for each in opening)
        return bool(self.memo["protocol"])

    def _first(self, key: str) -> int:
        """The index of the first user message with this key or gist."""
        firsts: dict[str, int] | None = self.memo.get("firsts")
        if firsts is None:
            firsts = self.memo["firsts"] = {}
            for index, message in enumerate(self.messages):
                if message.role == "user":
                    prompt = self.prompt(message)
                    firsts.setdefault(prompt.key, index)
                    firsts.setdefault(prompt.gist, index)
        return firsts[key]

    def _first_alike(self, prompt: Prompt) -> int:
        """`_first` for a gist. Keys cost much more than gists, and are left out where none can match."""
        if prompt.like_a_key:
            return self._first(prompt.gist)
        firsts: dict[str, int] | None = self.memo.get("gists")
        if firsts is None:
            firsts = self.memo["gists"] = {}
            for index, message in enumerate(self.messages):
                if message.role == "user":
                    firsts.setdefault(self.prompt(message).gist, index)
        return firsts[prompt.gist]

    def _last_instruction(self, reset: int) -> int:
        messages = self.messages
        replied = next((at for at, message in enumerate(messages) if message.role == "assistant"), None)
        for index in range(len(messages) - 1, reset, -1):
            if messages[index].role == "user" and (
                replied is None or index < replied or self.is_instruction(index)
            ):
                return index
        return reset

    def _read_turns(self, reset: int) -> None:
        inner = () if self.reader.native or reset >= len(self.messages) - 1 else unfolded(self.messages)
        first, key = 0 if inner else self.start + 1, self.reader.memo_key
        messages = self.read = without_noise(inner or self.messages, first, self.reader)
        recent = messages[first:]
        indexes = [at for at, message in enumerate(recent, first) if message.role == "assistant"]
        stops = [*indexes[1:], len(messages)]
        if indexes and indexes[-1] == len(messages) - 1:
            indexes.pop()  # A prefill, or a reply that nothing has answered yet.
        tokens = [message.memo.get("token") for message in recent]
        for index, stop in zip(indexes, stops, strict=False):
            turn = messages[index].memo.get(key)
            if turn is None or turn.answers != tokens[index + 1 - first : stop - first]:
                turn = self.reader.turn(messages[index], messages[index + 1 : stop])
            self.turns.append(turn)
        self.places = indexes
        self.indexes = [len(self.messages) - 1] * len(indexes) if inner else indexes
        self.turns = sameness.aligned(self.turns)

    def instruction(self) -> Prompt | None:
        """The instruction that the turns follow."""
        known = 0 <= self.start < len(self.messages) and self.messages[self.start].role == "user"
        return self.prompt(self.messages[self.start]) if known else None

    def before(self) -> ParsedTranscript | None:
        """Returns the conversation before the last instruction, if it had a turn since any reset."""
        if "before" not in self.memo:
            earlier = self.messages[: max(0, self.start)]
            has_turn = self.start > self.reset_at and any(each.role == "assistant" for each in earlier[-2:])
            self.memo["before"] = (
                ParsedTranscript(earlier, self.config, marks=self._marks) if has_turn else None
            )
        found: ParsedTranscript | None = self.memo["before"]
        return found

    def acts(self, position: int) -> bool:
        """Tells whether the turn made a call of any kind, with a result or not."""
        reply = self.reply(position)
        return bool(self.turns[position].steps or reply.calls or reply.provider_calls)

    def ends_in_result(self) -> bool:
        """Tells whether the last message is a result of the latest turn."""
        steps = self.turns[-1].steps if self.turns else ()
        return any(self.places[-1] + step.offset == len(self.read) - 1 for step in steps)

    def reply(self, position: int) -> Message:
        return self.read[self.places[position]]

    def answer(self, position: int, step: ToolStep) -> Message:
        """The message that holds this step's result."""
        return self.read[self.places[position] + step.offset]

    def position(self, index: int) -> int:
        """The turn that this message belongs to: -1 before the first, and one past the last for the next."""
        return len(self.turns) if index >= len(self.messages) else bisect_right(self.indexes, index) - 1

    def steps(self) -> list[tuple[int, ToolStep]]:
        """Every step with its turn's position, oldest first."""
        found: list[tuple[int, ToolStep]] | None = self.memo.get("steps")
        if found is None:
            found = [(position, step) for position, turn in enumerate(self.turns) for step in turn.steps]
            self.memo["steps"] = found
        return found

    def steps_by_path(self) -> dict[str, list[tuple[int, ToolStep]]]:
        """Returns the edits of each file, and its reads that ran, oldest first."""
        found: dict[str, list[tuple[int, ToolStep]]] | None = self.memo.get("paths")
        if found is None:
            found = self.memo["paths"] = {}
            for position, step in self.steps():
                if step.edits or (step.call.kind == "read" and not step.failed):
                    for path in step.call.paths:
                        found.setdefault(path, []).append((position, step))
        return found

    def proposed(self, reply: Message) -> tuple[ParsedCall, ...]:
        """The calls of a reply that would come next. It is taken to be the last speaker's."""
        if self.turns and not reply.name and (name := self.reply(-1).name):
            reply = replace(reply, name=name)
        if reply.calls:
            return tuple(sameness.near_click(call, self.turns) for call in self.reader.calls(reply))
        acts_in_text = not self.reader.native and any(turn.steps for turn in self.turns[-3:])
        if not acts_in_text:
            return ()
        unmarked = self.turns[-1].steps and not self.reader.calls(self.reply(-1))
        return self.reader.calls(reply) or (self.reader.bare(reply) if unmarked else ())


def _after_reset(marks: Sequence[Mark], reset: int) -> list[Mark]:
    """The marks that lie after the last reset, in place and in time."""
    time = max((mark.time for mark in marks if mark.action == "reset"), default=None)
    if time is None:
        return list(marks)
    return [mark for mark in marks if mark.index > reset and mark.time >= time and mark.action != "reset"]
